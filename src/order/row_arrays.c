#include "order/row_arrays.h"

#include "base/random.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static hr_status copy_lengths(const int64_t *lengths, int64_t rows, int32_t *out, hr_error *err) {
    for (int64_t row = 0; row < rows; row++) {
        if (lengths[row] < 0 || lengths[row] > INT32_MAX)
            return hr_fail(err, HR_INVALID,
                           "the bucket length of row %" PRId64 " is %" PRId64
                           ", and must be from 0 to %d",
                           row, lengths[row], INT32_MAX);
        out[row] = (int32_t)lengths[row];
    }
    return HR_OK;
}

static hr_status sum_weights(const double *weights, int64_t rows, double *out, hr_error *err) {
    double sum = 0;
    for (int64_t row = 0; row < rows; row++) {
        if (!isfinite(weights[row]) || weights[row] < 0)
            return hr_fail(err, HR_INVALID,
                           "weights has %g for row %" PRId64 "; each must be finite, and 0 or more",
                           weights[row], row);
        out[row] = sum += weights[row];
    }
    return HR_OK;
}

hr_status hr_row_arrays_copy(int64_t rows, const hr_loader_options *options, hr_row_arrays *out,
                             hr_error *err) {
    *out = (hr_row_arrays){0};
    size_t size =
        (options->weights ? sizeof(double) : 0) + (options->lengths ? sizeof(int32_t) : 0);
    if (size == 0) return HR_OK;
    double *cumulative = calloc((size_t)rows + 1, size);
    if (!cumulative) return hr_fail_memory(err, options->weights ? "the weights" : "the lengths");
    int32_t *lengths = (int32_t *)(cumulative + (options->weights ? rows : 0));
    *out = (hr_row_arrays){.lengths = options->lengths ? lengths : NULL,
                           .cumulative = options->weights ? cumulative : NULL,
                           .owner = cumulative,
                           .release = free};
    if (options->lengths) HR_TRY(copy_lengths(options->lengths, rows, lengths, err));
    return options->weights ? sum_weights(options->weights, rows, cumulative, err) : HR_OK;
}

hr_status hr_row_arrays_digest(const hr_row_arrays *values, int64_t rows, uint64_t *lengths,
                               uint64_t *weights, hr_error *err) {
    uint64_t digest = 0;
    for (int64_t row = 0; values->lengths && row < rows; row++) {
        digest = hr_random(digest, (uint64_t)values->lengths[row]);
        HR_TRY(hr_check_interrupt(values->interrupt, row, 1, err));
    }
    *lengths = digest;
    digest = 0;
    for (int64_t row = 0; values->cumulative && row < rows; row++) {
        uint64_t bits;
        memcpy(&bits, &values->cumulative[row], sizeof bits);
        digest = hr_random(digest, bits);
        HR_TRY(hr_check_interrupt(values->interrupt, row, 1, err));
    }
    *weights = digest;
    if (!values->cumulative || rows == 0 || isnormal(values->cumulative[rows - 1])) return HR_OK;
    return hr_fail(err, HR_INVALID, "the sum of weights is %g, so no row can be drawn",
                   values->cumulative[rows - 1]);
}

void hr_row_arrays_release(const hr_row_arrays *values) {
    if (values->release) values->release(values->owner);
}
