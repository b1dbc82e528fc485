/* The batches of a pass whose rows are grouped by length. A bucket is sorted when one of its
 * batches is read, so only one sorted bucket is in memory, and a rank sorts only its own. */
#ifndef HR_ORDER_BUCKETS_H
#define HR_ORDER_BUCKETS_H

#include "order/bucket_sort.h"
#include "order/ranges.h"
#include "order/sequence.h"

/* The caller sets the first five members. After hr_buckets_add_batches it is immutable. */
typedef struct hr_buckets {
    const hr_order *order;    /* borrowed */
    hr_order_options options; /* the order's, with the batching of this part of the pass */
    uint64_t seed;
    int64_t pass;
    const hr_bytes *positions; /* ranges; borrowed */

    uint64_t serial; /* unique in the process */
    int64_t n_batches;
    hr_bytes first_batches; /* of int64_t: with max_tokens, the number of each bucket's first */
    hr_bytes last_batches;  /* of hr_slice: those that hr_buckets_add_batches has looked at */
} hr_buckets;

/* The bucket that a reader has sorted last. A zeroed one is empty. */
typedef struct hr_sorted_bucket {
    uint64_t serial; /* of its hr_buckets */
    hr_sequence sequence;
    int64_t first;      /* the offset of its first position, or -1 */
    hr_bytes positions; /* of int64_t */
    hr_bytes batches;   /* of hr_slice */
} hr_sorted_bucket;

/* Sets n_batches. With max_tokens it must sort every bucket for that. */
hr_status hr_buckets_count(hr_buckets *self, hr_error *err);

/* Splits the last batches in two until there are `wanted`, which must not exceed the positions. */
hr_status hr_buckets_add_batches(hr_buckets *self, int64_t wanted, hr_error *err);

/* Finds a batch, and makes `sorted` the bucket that has it. */
hr_status hr_buckets_find(const hr_buckets *self, int64_t batch, hr_sorted_bucket *sorted,
                          hr_slice *out, hr_error *err);

/* The positions of a slice that hr_buckets_find has just given. */
const int64_t *hr_sorted_bucket_at(const hr_sorted_bucket *sorted, hr_slice slice);

void hr_sorted_bucket_free(hr_sorted_bucket *sorted);
void hr_buckets_free(hr_buckets *self);

#endif
