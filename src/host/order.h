/* Ordering items that only the host language holds, such as the samples of a stream. */
#ifndef HR_HOST_ORDER_H
#define HR_HOST_ORDER_H

#include "order/bucket.h"

/* Writes the numbers from 0 to count - 1, in a random order that depends only on the key. */
void hr_host_shuffle(int64_t *items, int64_t count, uint64_t key);

/* A window of samples, as batches. */
typedef struct hr_window_batches {
    int64_t *order;       /* the samples' indices: first those in batches, then the rest */
    int64_t *lengths;     /* with buckets, lengths[i] is that of order[i] if it rolls over */
    hr_bytes cuts;        /* of hr_slice: each batch, as a range of `order` */
    hr_slice rolled_over; /* the samples that stay for the next window */
} hr_window_batches;

/* Shuffles and buckets `count` samples, and cuts them into batches, as the options say.
 * lengths: of the samples, if the options bucket them.
 * out:     to be freed, even on failure. */
hr_status hr_host_cut_window(const hr_order_options *options, uint64_t key, int64_t count,
                             const int64_t *lengths, hr_window_batches *out, hr_error *err);

void hr_window_batches_free(hr_window_batches *batches);

#endif
