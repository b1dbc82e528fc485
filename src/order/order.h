/* An order: the options that decide which rows form each batch on each rank. It is immutable, so
 * any thread may use it.
 *
 * A pass goes over the rows once. It is also an epoch, unless batches_per_epoch divides the passes
 * into epochs of another length. A position is an index into a pass. In a step, every rank takes
 * one batch.
 *
 * The order of a mixture has no passes of its own. It draws on an inner order for each source.
 *
 * The rows that these options produce are a stored format, and must never change. */
#ifndef HR_ORDER_ORDER_H
#define HR_ORDER_ORDER_H

#include <headrace/loader.h>

#include "base/error.h"
#include "base/random.h"
#include "base/refs.h"
#include "order/mixture.h"
#include "order/row_arrays.h"

enum {
    HR_KEEP_LAST,
    HR_DROP_LAST_BATCH,
    HR_ROLL_OVER,
};

enum {
    HR_NOISE_ONE = 1 << 16,
};

/* A saved state must have the same options, except for those in hr_batching. Each member is an
 * int64_t, and is zero if it does not apply. */
typedef struct hr_order_options {
    int64_t rows;
    int64_t batch_size; /* 0 with max_tokens */
    int64_t shuffle;
    int64_t block_rows;
    int64_t window_rows;
    int64_t last_batch;
    int64_t batches_per_epoch;
    int64_t max_tokens;
    int64_t bucket_rows;
    int64_t bucket_noise; /* in units of 1 / HR_NOISE_ONE */
    int64_t lengths;      /* a digest */
    int64_t weights;      /* a digest */
    int64_t blocks;       /* a digest of their starts, if they are uneven */
} hr_order_options;

/* The options that only group positions into batches. A resume may change them, even within a
 * pass. */
typedef struct hr_batching {
    int64_t batch_size;
    int64_t max_tokens;
    int64_t bucket_rows;
} hr_batching;

typedef struct hr_order {
    hr_refs refs;
    hr_order_options options;
    int64_t rank;
    int64_t world;
    bool is_sharded; /* world_size was given, even if it is 1 */
    hr_row_arrays values;
    int64_t *block_starts; /* of uneven blocks, followed by the number of rows; or NULL */
    int64_t n_blocks;
    struct hr_order *owner; /* of the values and the blocks, if this order only borrows them */
    /* These options are defaults that depend on a table, so a loaded state replaces them. */
    bool has_default_window;
    bool has_default_bucket_rows;
    hr_mixture *mixture;     /* or NULL. With a mixture, options.rows is the length of an epoch */
    struct hr_order **inner; /* for each of its sources */
} hr_order;

/* The uses of random numbers in a pass. Each has its own key. */
typedef enum hr_purpose {
    HR_FOR_SHUFFLE,
    HR_FOR_SHORT_BLOCK,
    HR_FOR_WINDOWS,
    HR_FOR_DRAWS,
    HR_FOR_BUCKETS,
    HR_FOR_ROWS,
    HR_FOR_BATCHES,
} hr_purpose;

static inline uint64_t hr_pass_key(uint64_t seed, int64_t pass, hr_purpose purpose) {
    return hr_random(hr_random(seed, (uint64_t)pass), purpose);
}

/* The result is never zero, and is small enough for any JSON reader. */
static inline int64_t hr_finish_digest(uint64_t digest) {
    return (int64_t)(digest >> 12 | 1);
}

hr_batching hr_order_options_batching(const hr_order_options *options);
hr_order_options hr_order_options_with_batching(const hr_order_options *options,
                                                hr_batching batching);
bool hr_batching_equals(hr_batching one, hr_batching other);

/* Checks and reads the options that concern the order, all but the seed. */
hr_status hr_order_new(int64_t rows, const hr_loader_options *options, hr_order **out,
                       hr_error *err);

/* The same with these values, in place of the options' lengths and weights.
 * values: taken, even on failure. */
hr_status hr_order_with_values(int64_t rows, const hr_loader_options *options, hr_row_arrays values,
                               hr_order **out, hr_error *err);

/* Makes the same order with `window_rows` in place of its default windows.
 * window_rows: from 1 to HR_MAX_ROWS.
 * out:         on HR_OK returned owned. */
hr_status hr_order_with_window(hr_order *order, int64_t window_rows, hr_order **out, hr_error *err);

/* Makes the order of a mixture, with the options, rank and world size of `outer`. The caller must
 * then set each of its inner orders, which it will own.
 * out: on HR_OK returned owned. */
hr_status hr_order_of_mixture(const hr_order *outer, hr_mixture *mixture, hr_order **out,
                              hr_error *err);

hr_order *hr_order_retain(hr_order *order);
void hr_order_release(hr_order *order); /* accepts NULL */

#endif
