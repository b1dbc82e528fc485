/* Cutting a window of items into batches, each of items that are alike in length. */
#ifndef HR_ORDER_BUCKET_H
#define HR_ORDER_BUCKET_H

#include "base/bytes.h"
#include "order/order.h"

/* A batch, as a range of the items. */
typedef struct hr_cut {
    int64_t first;
    int64_t count;
} hr_cut;

/* Sorts the items by their lengths, with noise, and appends the batches to `cuts`, counting items
 * from `first`. With rules->shuffle the batches are in a random order, but a short one stays last.
 * lengths: of the items as they were given, each from 0 to INT32_MAX. */
hr_status hr_bucket(const hr_order_options *rules, uint64_t key, int64_t *items,
                    const int64_t *lengths, size_t n, int64_t first, hr_bytes *cuts, hr_error *err);

#endif
