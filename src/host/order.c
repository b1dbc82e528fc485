#include "host/order.h"

#include "order/permutation.h"

#include <math.h>
#include <stdlib.h>

enum {
    LONGEST_BITS = 30,
};

static void count_up(int64_t *items, int64_t first, int64_t n) {
    for (int64_t i = 0; i < n; i++) items[i] = first + i;
}

void hr_host_shuffle(int64_t *items, int64_t first, int64_t n, int64_t count, uint64_t key) {
    hr_permutation permutation;
    count_up(items, first, n);
    hr_permutation_init(&permutation, count, key);
    hr_permutation_apply(&permutation, items, (size_t)n);
}

static int shift_of(hr_length_unit unit) {
    int exponent;
    (void)frexp(unit.longest, &exponent);
    return unit.has_fraction ? LONGEST_BITS - exponent : 0;
}

/* Rounding up twice gives the same as rounding up once. The shift grows only when the first
 * fraction comes, and until then nothing has been rounded. */
static void change_unit(int32_t *whole, int64_t count, int change) {
    int bits = abs(change) < 31 ? abs(change) : 31;
    if (change > 0)
        for (int64_t i = 0; i < count; i++) whole[i] = (int32_t)((uint32_t)whole[i] << bits);
    else if (change < 0)
        for (int64_t i = 0; i < count; i++) whole[i] = whole[i] ? ((whole[i] - 1) >> bits) + 1 : 0;
}

void hr_host_add_lengths(hr_length_unit *unit, const double *lengths, int64_t count, int32_t *whole,
                         int64_t done) {
    int before = shift_of(*unit);
    hr_length_unit found = *unit;
    for (int64_t i = 0; i < count; i++) {
        if (lengths[i] > found.longest) found.longest = lengths[i];
        found.has_fraction |= lengths[i] != (int32_t)lengths[i];
    }
    *unit = found;
    int shift = shift_of(found);
    change_unit(whole, done, shift - before);
    for (int64_t i = 0; i < count; i++)
        whole[done + i] =
            (int32_t)(found.has_fraction ? ceil(ldexp(lengths[i], shift)) : lengths[i]);
}

int64_t hr_host_whole_budget(hr_length_unit unit, double budget) {
    if (!(budget > 0)) return 0;
    return (int64_t)fmin(fmax(ldexp(budget, shift_of(unit)), 1), (double)HR_MAX_TOKENS);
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
    *out = (hr_window_batches){
        .order = calloc((size_t)count + 1, sizeof(int64_t) + 2 * sizeof(int32_t))};
    if (!out->order) return hr_fail_memory(err, "a window of samples");
    if (options->shuffle)
        hr_host_shuffle(out->order, 0, count, count, hr_random(key, HR_FOR_SHUFFLE));
    else
        count_up(out->order, 0, count);

    int64_t rest = options->last_batch == HR_KEEP_LAST ? 0 : count % options->batch_size;
    int64_t batched = count - rest;
    out->rolled_over = (hr_slice){batched, options->last_batch == HR_ROLL_OVER ? rest : 0};
    if (!options->lengths) return cut_evenly(batched, options->batch_size, &out->cuts, err);
    int32_t *whole = (int32_t *)(out->order + count);
    int32_t *in_order = whole + count;
    hr_order_options in_units = *options;
    hr_length_unit unit = {0};
    hr_host_add_lengths(&unit, lengths, count, whole, 0);
    in_units.max_tokens = hr_host_whole_budget(unit, budget);
    for (int64_t i = 0; i < count; i++) in_order[i] = whole[out->order[i]];
    return hr_bucket_sort(&in_units, hr_random(key, HR_FOR_BUCKETS), out->order, in_order,
                          (size_t)batched, 0, (hr_interrupt){0}, &out->cuts, err);
}

void hr_window_batches_free(hr_window_batches *batches) {
    free(batches->order);
    hr_bytes_free(&batches->cuts);
}
