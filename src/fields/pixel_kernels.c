#include "fields/pixel_kernels.h"

#include "base/cpu.h"

#include <string.h>

enum {
    STRETCH = 256, /* samples at a time, in loops that compilers can vectorise */
};

static void resize_down(int16_t *to, const hr_pixels *from, const hr_filter *filter, size_t row) {
    int early = filter->pairs <= HR_FEW_PAIRS ? HR_DOWN_SHIFT : 0;
    int32_t bias = early ? (int32_t)filter->pairs - 1 : 0;
    size_t size = (size_t)from->width * HR_PIXEL;
    for (size_t at = 0; at < size; at += STRETCH) {
        size_t count = size - at < STRETCH ? size - at : STRETCH;
        int32_t sums[STRETCH] = {0};
        for (size_t tap = 0; tap < 2 * filter->pairs; tap++) {
            int16_t weight = hr_filter_pair(filter, row, tap / 2)[tap % 2];
            if (weight == 0) continue; /* and there may be no such row */
            const uint8_t *levels =
                from->data + ((size_t)filter->first[row] + tap) * from->stride + at;
            for (size_t i = 0; i < count; i++) sums[i] += levels[i] * weight >> early;
        }
        for (size_t i = 0; i < count; i++)
            to[at + i] = (int16_t)((sums[i] + bias) >> (HR_DOWN_SHIFT - early));
    }
}

static void resize_across(uint8_t *to, const int16_t *from, const hr_filter *filter) {
    for (size_t x = 0; x < filter->size; x++) {
        int32_t sums[HR_PIXEL] = {0};
        for (size_t pair = 0; pair < filter->pairs; pair++) {
            const int16_t *weights = hr_filter_pair(filter, x, pair);
            const int16_t *two = from + ((size_t)filter->first[x] + 2 * pair) * HR_PIXEL;
            for (size_t i = 0; i < HR_PIXEL; i++)
                sums[i] += two[i] * weights[0] + two[HR_PIXEL + i] * weights[1];
        }
        for (size_t i = 0; i < HR_PIXEL; i++)
            *to++ = (uint8_t)((sums[i] + (1 << (HR_ACROSS_SHIFT - 1))) >> HR_ACROSS_SHIFT);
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

const hr_pixel_kernels hr_pixel_kernels_scalar = {resize_down, resize_across, split, squeeze,
                                                  normalise};

const hr_pixel_kernels *hr_pixel_kernels_best(void) {
#ifdef __x86_64__
    if (hr_cpu_has_avx2()) return &hr_pixel_kernels_avx2;
#endif
    return &hr_pixel_kernels_scalar;
}
