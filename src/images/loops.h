/* Kernels, and parts of kernels, that are written once. Each set of kernels inlines them, and the
 * compiler vectorises them for that set. The arithmetic rounds as Pillow's does. */
#ifndef HR_IMAGES_LOOPS_H
#define HR_IMAGES_LOOPS_H

#include "images/kernels.h"

#define HR_LOOP __attribute__((always_inline)) static inline

HR_LOOP int32_t hr_least(int32_t a, int32_t b) {
    return a < b ? a : b;
}

HR_LOOP int32_t hr_most(int32_t a, int32_t b) {
    return a > b ? a : b;
}

HR_LOOP int32_t hr_clamp(int32_t value, int32_t most) {
    return hr_least(hr_most(value, 0), most);
}

HR_LOOP void hr_loop_mirror(uint32_t *restrict to, const uint32_t *from, size_t count) {
    for (size_t i = 0; i < count; i++) to[i] = from[count - 1 - i];
}

/* The weights of ITU-R BT.601, over 65536. */
HR_LOOP void hr_loop_grey(uint32_t *restrict to, const uint32_t *from, size_t count) {
    for (size_t i = 0; i < count; i++) {
        uint32_t pixel = from[i];
        int32_t sum =
            hr_level(pixel, 0) * 19595 + hr_level(pixel, 1) * 38470 + hr_level(pixel, 2) * 7471;
        int32_t grey = (sum + 32768) >> 16;
        to[i] = hr_with_colour(pixel, grey, grey, grey);
    }
}

HR_LOOP int32_t hr_blended(uint32_t base, uint32_t pixel, int channel, float factor) {
    int32_t from = hr_level(base, channel);
    return hr_clamp((int32_t)((float)from + factor * (float)(hr_level(pixel, channel) - from)),
                    255);
}

HR_LOOP void hr_loop_blend(uint32_t *restrict to, const uint32_t *from, size_t count,
                           float factor) {
    for (size_t i = 0; i < count; i++)
        to[i] = hr_with_colour(from[i], hr_blended(to[i], from[i], 0, factor),
                               hr_blended(to[i], from[i], 1, factor),
                               hr_blended(to[i], from[i], 2, factor));
}

/* The pixel itself counts five times. */
HR_LOOP void hr_loop_smooth(uint8_t *restrict to, const uint8_t *from, size_t stride,
                            size_t count) {
    const uint8_t *above = from - stride - HR_PIXEL;
    const uint8_t *level = from - HR_PIXEL;
    const uint8_t *below = from + stride - HR_PIXEL;
    for (size_t i = 0; i < count * HR_PIXEL; i++) {
        uint16_t sum = (uint16_t)(4 * from[i] + 6);
        for (size_t k = 0; k < 3; k++)
            sum += above[i + k * HR_PIXEL] + level[i + k * HR_PIXEL] + below[i + k * HR_PIXEL];
        to[i] = (uint8_t)(sum / 13);
    }
}

/* These serve numbers and vectors alike. The cubic goes from b at t = 0 to c at t = 1. */
#define HR_LINEAR(a, b, t) ((a) + ((b) - (a)) * (t))
#define HR_CUBIC(a, b, c, d, t)                                                                    \
    ((b) + (t) * ((c) - (a) + (t) * (2 * ((a) - (b)) + (c) - (d) + (t) * ((b) - (a) - (c) + (d)))))

static inline double hr_interpolate(const double four[4], double fraction, bool is_cubic) {
    return is_cubic ? HR_CUBIC(four[0], four[1], four[2], four[3], fraction)
                    : HR_LINEAR(four[1], four[2], fraction);
}

#endif
