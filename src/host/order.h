/* Ordering items that only the host language holds, such as the samples of a stream. */
#ifndef HR_HOST_ORDER_H
#define HR_HOST_ORDER_H

#include "order/bucket.h"

/* Writes the numbers from 0 to count - 1, in a random order that depends only on the key. */
void hr_host_shuffle(int64_t *items, int64_t count, uint64_t key);

/* Turns lengths into the whole numbers that buckets take. If any has a fraction, the unit is a
 * power of two that depends only on the longest. Lengths round up and the budget down, so that no
 * batch exceeds the budget. lengths: each from 0 to INT32_MAX. budget:  0 for none. Returns the
 * budget in that unit. */
int64_t hr_host_whole_lengths(const double *lengths, int64_t count, double budget, int64_t *out);

/* A window of samples, as batches. */
typedef struct hr_window_batches {
    int64_t *order;       /* the samples' indices: first those in batches, then the rest */
    hr_bytes cuts;        /* of hr_slice: each batch, as a range of `order` */
    hr_slice rolled_over; /* the samples that stay for the next window */
} hr_window_batches;

/* Shuffles and buckets `count` samples, and cuts them into batches, as the options say.
 * lengths: of the samples, if the options bucket them.
 * budget:  replaces the options' max_tokens.
 * out:     to be freed, even on failure. */
hr_status hr_host_cut_window(const hr_order_options *options, uint64_t key, int64_t count,
                             const double *lengths, double budget, hr_window_batches *out,
                             hr_error *err);

void hr_window_batches_free(hr_window_batches *batches);

#endif
