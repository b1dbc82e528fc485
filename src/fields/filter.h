/* A filter: for each pixel along one axis of the batch, the weights of the decoded ones.
 *
 * It is a triangle, which widens as the image shrinks: Pillow's antialiased "bilinear". */
#ifndef HR_FIELDS_FILTER_H
#define HR_FIELDS_FILTER_H

#include "fields/framing.h"

enum {
    HR_WEIGHT_BITS = 14, /* a pixel's weights add up to exactly 1 << this, or to 0 */
    HR_GROUP = 8,        /* pixels whose weights are interleaved */
};

/* A zeroed one is ready, and its memory is reused. */
typedef struct hr_filter {
    int32_t start; /* of the decoded pixels that it uses */
    int32_t length;
    bool is_identity;

    size_t size;    /* of the output. The arrays go on, with no weight, to a whole group. */
    size_t pairs;   /* of weights, for every pixel */
    int32_t *first; /* the decoded pixel that has the first weight, counted from `start` */
    int16_t *weights;
    hr_bytes memory;
} hr_filter;

/* Two weights of one pixel. Those of the next in its group follow. */
static inline int16_t *hr_filter_pair(const hr_filter *filter, size_t pixel, size_t pair) {
    return filter->weights +
           2 * ((pixel / HR_GROUP * filter->pairs + pair) * HR_GROUP + pixel % HR_GROUP);
}

hr_status hr_filter_make(hr_filter *filter, const hr_axis *axis, int reduction, hr_error *err);

#endif
