#include "host/order.h"

#include "order/permutation.h"

#include <math.h>
#include <stdlib.h>

enum {
    LONGEST_BITS = 30,
};

static void count_up(int64_t *items, int64_t count) {
    for (int64_t i = 0; i < count; i++) items[i] = i;
}

void hr_host_shuffle(int64_t *items, int64_t count, uint64_t key) {
    hr_permutation permutation;
    count_up(items, count);
    hr_permutation_init(&permutation, count, key);
    hr_permutation_apply(&permutation, items, (size_t)count);
}

int64_t hr_host_whole_lengths(const double *lengths, int64_t count, double budget, int64_t *out) {
    double longest = 0;
    bool has_fraction = false;
    for (int64_t i = 0; i < count; i++) {
        longest = fmax(longest, lengths[i]);
        has_fraction |= lengths[i] != floor(lengths[i]);
    }
    int exponent;
    (void)frexp(longest, &exponent);
    int shift = has_fraction ? LONGEST_BITS - exponent : 0;
    for (int64_t i = 0; i < count; i++) out[i] = (int64_t)ceil(ldexp(lengths[i], shift));
    return budget > 0 ? (int64_t)fmin(fmax(ldexp(budget, shift), 1), (double)HR_MAX_TOKENS) : 0;
}

static hr_status cut_evenly(int64_t count, int64_t batch_size, hr_bytes *cuts, hr_error *err) {
    for (hr_slice cut = {0}; cut.first < count; cut.first += cut.count) {
        cut.count = count - cut.first < batch_size ? count - cut.first : batch_size;
        HR_TRY(hr_bytes_append(cuts, &cut, sizeof cut, err));
    }
    return HR_OK;
}

hr_status hr_host_cut_window(const hr_order_options *options, uint64_t key, int64_t count,
                             const double *lengths, double budget, hr_window_batches *out,
                             hr_error *err) {
    *out = (hr_window_batches){.order = calloc((size_t)count + 1, 3 * sizeof(int64_t))};
    if (!out->order) return hr_fail_memory(err, "a window of samples");
    if (options->shuffle)
        hr_host_shuffle(out->order, count, hr_random(key, HR_FOR_SHUFFLE));
    else
        count_up(out->order, count);

    int64_t rest = options->last_batch == HR_KEEP_LAST ? 0 : count % options->batch_size;
    int64_t batched = count - rest;
    out->rolled_over = (hr_slice){batched, options->last_batch == HR_ROLL_OVER ? rest : 0};
    if (!options->lengths) return cut_evenly(batched, options->batch_size, &out->cuts, err);
    int64_t *whole = out->order + count;
    int64_t *in_order = whole + count;
    hr_order_options in_units = *options;
    in_units.max_tokens = hr_host_whole_lengths(lengths, count, budget, whole);
    for (int64_t i = 0; i < count; i++) in_order[i] = whole[out->order[i]];
    return hr_bucket(&in_units, hr_random(key, HR_FOR_BUCKETS), out->order, in_order,
                     (size_t)batched, 0, &out->cuts, err);
}

void hr_window_batches_free(hr_window_batches *batches) {
    free(batches->order);
    hr_bytes_free(&batches->cuts);
}
