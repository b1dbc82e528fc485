/* The operations that Pillow has only for 8 bits, on grey of 16 bits. Their parameters still count
 * levels from 0 to 255. */
#include "images/loops.h"
#include "images/work.h"

#include <math.h>
#include <string.h>

enum {
    LEVELS = UINT16_MAX + 1,
    PER_8_BITS = UINT16_MAX / UINT8_MAX,
};

static uint32_t rounded(double level) {
    return level <= 0 ? 0 : (uint32_t)(fmin(level, UINT16_MAX) + 0.5);
}

typedef struct histogram {
    int32_t *at_most; /* for each level, how many pixels have that one or a lower one */
    int32_t total;
    uint32_t lowest;
    uint32_t highest;
    double mean;
} histogram;

static hr_status count_levels(hr_work *work, histogram *found, hr_error *err) {
    const hr_pixels *pixels = &work->pixels;
    int32_t *counts = hr_work_columns(work, LEVELS);
    if (!counts) return hr_fail_memory(err, "counting an image's levels");
    memset(counts, 0, LEVELS * sizeof *counts);
    for (int32_t y = 0; y < pixels->height; y++)
        for (int32_t x = 0; x < pixels->width; x++) counts[hr_row_of(pixels, y)[x]]++;
    *found = (histogram){.at_most = counts};
    double sum = 0;
    for (uint32_t level = 0; level < LEVELS; level++) {
        if (found->total == 0) found->lowest = level;
        if (counts[level]) found->highest = level;
        sum += (double)level * counts[level];
        counts[level] = found->total += counts[level];
    }
    found->mean = sum / found->total;
    return HR_OK;
}

/* Pillow's SMOOTH filter, which leaves the border alone. */
static double smoothed(const hr_pixels *from, int32_t y, int32_t x) {
    double centre = hr_row_of(from, y)[x];
    if (y == 0 || x == 0 || y == from->height - 1 || x == from->width - 1) return centre;
    double sum = 4 * centre;
    for (int32_t row = y - 1; row <= y + 1; row++)
        for (int32_t column = x - 1; column <= x + 1; column++) sum += hr_row_of(from, row)[column];
    return sum / 13;
}

/* From 0 at `lowest` to white at `highest`. */
static double stretched(uint32_t level, double value, double lowest, double highest) {
    return lowest == highest ? level : (value - lowest) / (highest - lowest) * UINT16_MAX;
}

static double new_level(hr_image_op_kind kind, const double *values, const histogram *found,
                        const hr_pixels *from, int32_t y, int32_t x) {
    uint32_t level = hr_row_of(from, y)[x];
    double value = values[0];
    switch (kind) {
    case HR_OP_BRIGHTNESS: return level * value;
    case HR_OP_CONTRAST: return HR_LINEAR(found->mean, level, value);
    case HR_OP_SHARPNESS: return level + (level - smoothed(from, y, x)) * (value - 1);
    case HR_OP_POSTERIZE: return value == 8 ? level : level & 0xffff0000 >> (int)value;
    case HR_OP_SOLARIZE: return level >> 8 < value ? level : UINT16_MAX - level;
    case HR_OP_ADD: return level >> 8 < values[1] ? level + value * PER_8_BITS : level;
    case HR_OP_AUTOCONTRAST: return stretched(level, level, found->lowest, found->highest);
    case HR_OP_EQUALIZE:
        return stretched(level, found->at_most[level], found->at_most[found->lowest], found->total);
    default: return level;
    }
}

hr_status hr_op_change_grey_16(hr_work *work, const hr_op_stage *stage, hr_error *err) {
    const hr_image_op *op = &stage->op;
    hr_image_op_kind kind = op->kind;
    if (kind == HR_OP_GREY && (op->flags & HR_OP_ONE_CHANNEL)) work->channels = 1;
    if (kind == HR_OP_GREY || kind == HR_OP_SATURATION || kind == HR_OP_HUE) return HR_OK;
    histogram found = {0};
    if (kind == HR_OP_CONTRAST || kind == HR_OP_AUTOCONTRAST || kind == HR_OP_EQUALIZE)
        HR_TRY(count_levels(work, &found, err));
    hr_pixels from;
    HR_TRY(hr_work_pass_in_size(work, &from, err));
    for (int32_t y = 0; y < from.height; y++)
        for (int32_t x = 0; x < from.width; x++)
            hr_row_of(&work->pixels, y)[x] =
                rounded(new_level(kind, op->values, &found, &from, y, x));
    return HR_OK;
}

/* x and y count from the centre of the first pixel. */
static double sample(const hr_pixels *from, double x, double y, bool is_cubic) {
    int32_t left = (int32_t)floor(x);
    int32_t top = (int32_t)floor(y);
    double rows[4];
    for (int32_t i = 0; i < 4; i++) {
        const uint32_t *row = hr_row_of(from, hr_clamp(top - 1 + i, from->height - 1));
        double four[4];
        for (int32_t k = 0; k < 4; k++) four[k] = row[hr_clamp(left - 1 + k, from->width - 1)];
        rows[i] = hr_interpolate(four, x - left, is_cubic);
    }
    return hr_interpolate(rows, y - top, is_cubic);
}

void hr_warp_grey_16(const hr_pixels *to, const hr_pixels *from, const double map[6],
                     bool is_cubic) {
    for (int32_t y = 0; y < to->height; y++) {
        for (int32_t x = 0; x < to->width; x++) {
            double across = map[0] * (x + 0.5) + map[1] * (y + 0.5) + map[2];
            double down = map[3] * (x + 0.5) + map[4] * (y + 0.5) + map[5];
            if (across >= 0 && across < from->width && down >= 0 && down < from->height)
                hr_row_of(to, y)[x] = rounded(sample(from, across - 0.5, down - 0.5, is_cubic));
        }
    }
}
