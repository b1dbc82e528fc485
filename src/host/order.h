/* Ordering items that only the host language holds, such as the samples of a stream. */
#ifndef HR_HOST_ORDER_H
#define HR_HOST_ORDER_H

#include "order/bucket_sort.h"

/* Writes `n` elements, from `first` on, of a random order of the numbers from 0 to count - 1. The
 * order depends only on the key. */
void hr_host_shuffle(int64_t *items, int64_t first, int64_t n, int64_t count, uint64_t key);

/* What decides the unit of some lengths. Buckets take whole numbers, so if any length has a
 * fraction, the unit is a power of two that depends only on the longest. Lengths round up and a
 * budget down, so that no batch exceeds the budget. */
typedef struct hr_length_unit {
    double longest;
    int has_fraction;
} hr_length_unit;

/* Appends lengths, each from 0 to INT32_MAX, to the `done` that are in `whole`. If they change the
 * unit, it converts the earlier ones too. unit: zeroed at first. */
void hr_host_add_lengths(hr_length_unit *unit, const double *lengths, int64_t count, int32_t *whole,
                         int64_t done);

/* Returns a budget of tokens in that unit. 0 means none. */
int64_t hr_host_whole_budget(hr_length_unit unit, double budget);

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
