/* The lengths and weights of an order's rows. A host language may lend its own arrays, and may
 * interrupt long work on them. */
#ifndef HR_ORDER_ROW_ARRAYS_H
#define HR_ORDER_ROW_ARRAYS_H

#include <headrace/loader.h>

#include "base/error.h"

#include <stdbool.h>

/* A zeroed one never interrupts, so the public functions do not return HR_INTERRUPTED. */
typedef struct hr_interrupt {
    bool (*is_wanted)(void *context);
    void *context;
} hr_interrupt;

enum {
    HR_ROWS_BETWEEN_CHECKS = 1 << 17,
};

/* For a loop that has just done `count` rows after `before` others. Now and then it asks the host,
 * and may return HR_INTERRUPTED. */
static inline hr_status hr_check_interrupt(hr_interrupt interrupt, int64_t before, int64_t count,
                                           hr_error *err) {
    bool is_due =
        (uint64_t)before % HR_ROWS_BETWEEN_CHECKS + (uint64_t)count >= HR_ROWS_BETWEEN_CHECKS;
    if (!is_due || !interrupt.is_wanted || !interrupt.is_wanted(interrupt.context)) return HR_OK;
    return hr_fail(err, HR_INTERRUPTED, "interrupted by a signal");
}

typedef struct hr_row_arrays {
    const int32_t *lengths;   /* each 0 or more; or NULL */
    const double *cumulative; /* the sum of the weights up to and including each row; or NULL */
    hr_interrupt interrupt;
    void *owner;                  /* of both arrays */
    void (*release)(void *owner); /* any thread may call it; or NULL */
} hr_row_arrays;

/* Checks and copies the options' lengths and weights. out: to be released, even on failure. */
hr_status hr_row_arrays_copy(int64_t rows, const hr_loader_options *options, hr_row_arrays *out,
                             hr_error *err);

/* Gives the digest of each array that it has. Fails if no row could be drawn by the weights. */
hr_status hr_row_arrays_digest(const hr_row_arrays *values, int64_t rows, uint64_t *lengths,
                               uint64_t *weights, hr_error *err);

void hr_row_arrays_release(const hr_row_arrays *values);

#endif
