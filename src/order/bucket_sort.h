/* Splitting a bucket of items into batches whose items have similar lengths. */
#ifndef HR_ORDER_BUCKET_SORT_H
#define HR_ORDER_BUCKET_SORT_H

#include "base/bytes.h"
#include "order/order.h"

/* A range of items, such as those of one batch. */
typedef struct hr_slice {
    int64_t first;
    int64_t count;
} hr_slice;

/* Sorts the items by length, with noise, and appends an hr_slice for each batch to `slices`. The
 * slices number the items from `first`. With options->shuffle the batches are in random order,
 * except that a short batch stays last.
 * lengths: of the items in their original order, each from 0 to INT32_MAX. */
hr_status hr_bucket_sort(const hr_order_options *options, uint64_t key, int64_t *items,
                         const int32_t *lengths, size_t n, int64_t first, hr_interrupt interrupt,
                         hr_bytes *slices, hr_error *err);

#endif
