#include "base/cpu.h"
#include "images/loops.h"

#include <string.h>

enum {
    HALF = 1 << (HR_WEIGHT_BITS - 1),
    STRETCH = 256, /* bytes at a time, in a loop that compilers can vectorise */
};

static void resize_across(const hr_pixels *to, const hr_pixels *from, const hr_filter *filter) {
    for (int32_t y = 0; y < to->height; y++) {
        uint8_t *out = hr_row_bytes(to, y);
        for (size_t x = 0; x < filter->size; x++) {
            const uint8_t *levels = hr_row_bytes(from, y) + (size_t)filter->first[x] * HR_PIXEL;
            int32_t sums[HR_PIXEL] = {HALF, HALF, HALF, HALF};
            for (size_t tap = 0; tap < 2 * filter->pairs; tap++, levels += HR_PIXEL) {
                int32_t weight = hr_filter_weight(filter, x, tap);
                for (size_t i = 0; i < HR_PIXEL; i++) sums[i] += levels[i] * weight;
            }
            for (size_t i = 0; i < HR_PIXEL; i++)
                *out++ = (uint8_t)hr_clamp(sums[i] >> HR_WEIGHT_BITS, 255);
        }
    }
}

static void resize_down(const hr_pixels *to, const hr_pixels *from, const hr_filter *filter) {
    size_t size = (size_t)to->width * HR_PIXEL;
    for (int32_t y = 0; y < to->height; y++) {
        for (size_t at = 0; at < size; at += STRETCH) {
            size_t count = size - at < STRETCH ? size - at : STRETCH;
            int32_t sums[STRETCH] = {0};
            for (size_t tap = 0; tap < 2 * filter->pairs; tap++) {
                int32_t weight = hr_filter_weight(filter, (size_t)y, tap);
                if (weight == 0) continue; /* and there may be no such row */
                const uint8_t *levels = hr_row_bytes(from, filter->first[y] + (int32_t)tap) + at;
                for (size_t i = 0; i < count; i++) sums[i] += levels[i] * weight;
            }
            uint8_t *out = hr_row_bytes(to, y) + at;
            for (size_t i = 0; i < count; i++)
                out[i] = (uint8_t)hr_clamp((sums[i] + HALF) >> HR_WEIGHT_BITS, 255);
        }
    }
}

/* Along one axis, where a point lies among the pixels. */
typedef struct between {
    int32_t before; /* the last pixel whose centre is not past the point; it may be -1 */
    double fraction;
} between;

/* False if the point lies outside. */
static bool locate(double at, int32_t length, between *out) {
    if (!(at >= 0 && at < length)) return false;
    at -= 0.5;
    out->before = (int32_t)at - (at < 0);
    out->fraction = at - out->before;
    return true;
}

/* Where the centre of a pixel of the result comes from. */
static bool map_pixel(const hr_pixels *from, const double map[6], int32_t x, int32_t y,
                      between *across, between *down) {
    return locate(map[0] * (x + 0.5) + map[1] * (y + 0.5) + map[2], from->width, across) &&
           locate(map[3] * (x + 0.5) + map[4] * (y + 0.5) + map[5], from->height, down);
}

static uint8_t sample(const hr_pixels *from, between across, between down, int channel,
                      bool is_cubic) {
    double rows[4] = {0};
    for (int32_t y = !is_cubic; y < 3 + is_cubic; y++) {
        const uint32_t *row = hr_row_of(from, hr_clamp(down.before - 1 + y, from->height - 1));
        double levels[4];
        for (int32_t x = 0; x < 4; x++)
            levels[x] = hr_level(row[hr_clamp(across.before - 1 + x, from->width - 1)], channel);
        rows[y] = hr_interpolate(levels, across.fraction, is_cubic);
    }
    return (uint8_t)hr_clamp((int32_t)hr_interpolate(rows, down.fraction, is_cubic), 255);
}

static void warp(const hr_pixels *to, const hr_pixels *from, const double map[6], bool is_cubic) {
    for (int32_t y = 0; y < to->height; y++) {
        uint8_t *out = hr_row_bytes(to, y);
        for (int32_t x = 0; x < to->width; x++, out += HR_PIXEL) {
            between across;
            between down;
            if (!map_pixel(from, map, x, y, &across, &down)) continue;
            for (int i = 0; i < HR_PIXEL; i++) out[i] = sample(from, across, down, i, is_cubic);
        }
    }
}

/* From 0 to 255, for a full turn. */
static int32_t hue_of(const int32_t levels[3], int32_t value, int32_t range) {
    if (range == 0) return 0;
    int top = levels[0] == value ? 0 : 1 + (levels[1] != value);
    float before = (float)(value - levels[(top + 2) % 3]) / (float)range;
    float after = (float)(value - levels[(top + 1) % 3]) / (float)range;
    double turn = (float)(2.0 * top + before - after) / 6.0 + 1;
    return (int32_t)((float)(turn - (int32_t)turn) * 255.0);
}

/* Through hue, saturation and value of 8 bits each, so that even a shift of 0 changes colours. */
static void shift_hue(uint32_t *to, const uint32_t *from, size_t count, int32_t shift) {
    for (size_t i = 0; i < count; i++) {
        int32_t levels[] = {hr_level(from[i], 0), hr_level(from[i], 1), hr_level(from[i], 2)};
        int32_t value = hr_most(levels[0], hr_most(levels[1], levels[2]));
        int32_t range = value - hr_least(levels[0], hr_least(levels[1], levels[2]));
        int32_t hue = (hue_of(levels, value, range) + shift) & 255;
        int32_t saturation = range ? (int32_t)((float)range / (float)value * 255.0) : 0;

        int32_t sector = hue * 6 / 255;
        float within = (float)(hue * 6 % 255) / 255;
        float depth = (float)saturation / 255;
        int32_t low = (value * (255 - saturation) + 127) / 255;
        int32_t falling = (int32_t)(value * (1.0 - depth * within) + 0.5);
        int32_t rising = (int32_t)(value * (1 - depth * (1.0 - within)) + 0.5);
        /* Green runs two sectors behind red, and blue four. */
        const int32_t by_sector[] = {value, falling, low, low, rising, value};
        to[i] = hr_with_colour(from[i], by_sector[sector % 6], by_sector[(sector + 4) % 6],
                               by_sector[(sector + 2) % 6]);
    }
}

static void split(uint8_t *to, size_t stride, const uint8_t *pixels, size_t count) {
    for (size_t i = 0; i < HR_PIXEL; i++)
        for (size_t x = 0; x < count; x++) to[i * stride + x] = pixels[x * HR_PIXEL + i];
}

static void squeeze(uint8_t *to, size_t channels, const uint8_t *pixels, size_t count) {
    for (size_t x = 0; x < count; x++) memcpy(to + x * channels, pixels + x * HR_PIXEL, HR_PIXEL);
}

static inline void look_up(char *to, size_t size, hr_samples from, const hr_levels *levels) {
    for (size_t phase = 0; phase < from.period; phase++) {
        const char *table = levels->table[from.channel + phase];
        for (size_t i = phase; i < from.count; i += from.period)
            memcpy(to + i * size, table + from.data[i] * size, size);
    }
}

static void normalise(char *to, hr_samples from, const hr_levels *levels, bool streams) {
    (void)streams;
    if (levels->type == HR_FLOAT32)
        look_up(to, sizeof(float), from, levels);
    else
        look_up(to, sizeof(uint16_t), from, levels);
}

const hr_pixel_kernels hr_pixel_kernels_scalar = {
    .resize_across = resize_across,
    .resize_down = resize_down,
    .warp = warp,
    .mirror = hr_loop_mirror,
    .grey = hr_loop_grey,
    .shift_hue = shift_hue,
    .blend = hr_loop_blend,
    .smooth = hr_loop_smooth,
    .split = split,
    .squeeze = squeeze,
    .normalise = normalise,
};

const hr_pixel_kernels *hr_pixel_kernels_best(void) {
#ifdef __x86_64__
    if (hr_cpu_has_avx2()) return &hr_pixel_kernels_avx2;
#endif
    return &hr_pixel_kernels_scalar;
}
