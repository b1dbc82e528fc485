/* The loops over pixels, a row at a time. Every set of them gives exactly the same bytes.
 *
 * Pillow resizes across first, and rounds between the passes. These kernels resize down first,
 * which leaves fewer rows for the slower pass, and keep a fraction between the passes. The results
 * differ by at most one level.
 *
 * A kernel may read HR_OVERREAD bytes past its input. All but `normalise` may also write as many
 * past their output. */
#ifndef HR_FIELDS_PIXEL_KERNELS_H
#define HR_FIELDS_PIXEL_KERNELS_H

#include "fields/filter.h"

enum {
    HR_FRACTION_BITS = 7, /* of a level, between the passes */
    HR_DOWN_SHIFT = HR_WEIGHT_BITS - HR_FRACTION_BITS,
    HR_ACROSS_SHIFT = HR_WEIGHT_BITS + HR_FRACTION_BITS,
    /* With no more than this many pairs of weights, each product is shifted down before it is
     * added, so that the sum fits in 16 bits. A bias makes up for the bits that they lose. */
    HR_FEW_PAIRS = 8,
};

/* What the levels of each channel become: (level / 255 - mean) / std, in float32, then rounded. */
typedef struct hr_levels {
    hr_type type; /* of floats */
    float mean[HR_PIXEL];
    float std[HR_PIXEL];
    char table[HR_PIXEL][256 * sizeof(float)];
} hr_levels;

/* Bytes whose channels repeat with a period of 1 to 4. The first belongs to `channel`. */
typedef struct hr_samples {
    const uint8_t *data;
    size_t count;
    size_t channel;
    size_t period;
} hr_samples;

typedef struct hr_pixel_kernels {
    /* Makes one of the filter's rows, as wide as `from`. */
    void (*resize_down)(int16_t *to, const hr_pixels *from, const hr_filter *filter, size_t row);

    /* from: with 2 * filter->pairs more pixels, which may hold anything. */
    void (*resize_across)(uint8_t *to, const int16_t *from, const hr_filter *filter);

    /* To four planes, `stride` bytes apart. */
    void (*split)(uint8_t *to, size_t stride, const uint8_t *pixels, size_t count);

    /* To the first `channels` bytes of each pixel. */
    void (*squeeze)(uint8_t *to, size_t channels, const uint8_t *pixels, size_t count);

    /* streams: it may use stores that bypass the cache. */
    void (*normalise)(char *to, hr_samples from, const hr_levels *levels, bool streams);
} hr_pixel_kernels;

extern const hr_pixel_kernels hr_pixel_kernels_scalar;
#ifdef __x86_64__
extern const hr_pixel_kernels hr_pixel_kernels_avx2;
#endif

/* The fastest set on this CPU. */
const hr_pixel_kernels *hr_pixel_kernels_best(void);

#endif
