#include "order/buckets.h"

#include <stdatomic.h>
#include <stdlib.h>

enum {
    NONE = -1,
    ROWS_AT_ONCE = 1024,
};

static _Atomic uint64_t last_serial;

static int64_t divide_up(int64_t count, int64_t divisor) {
    return (count + divisor - 1) / divisor;
}

static int64_t count_slices(const hr_bytes *slices) {
    return (int64_t)(slices->size / sizeof(hr_slice));
}

static int64_t batches_in_full_bucket(const hr_buckets *self) {
    return divide_up(self->options.bucket_rows, self->options.batch_size);
}

static hr_status read_positions(const hr_buckets *self, int64_t first, int64_t count,
                                hr_sorted_bucket *sorted, int32_t *lengths, hr_error *err) {
    for (int64_t done = 0; done < count; done += ROWS_AT_ONCE) {
        int64_t n = count - done < ROWS_AT_ONCE ? count - done : ROWS_AT_ONCE;
        int64_t rows[ROWS_AT_ONCE];
        hr_ranges_read(self->positions, first + done, n, rows);
        HR_TRY(hr_bytes_append(&sorted->positions, rows, (size_t)n * sizeof *rows, err));
        hr_sequence_apply(&sorted->sequence, self->pass, rows, (size_t)n);
        for (int64_t i = 0; i < n; i++) lengths[done + i] = self->order->values.lengths[rows[i]];
        HR_TRY(hr_check_interrupt(self->order->values.interrupt, done, n, err));
    }
    return HR_OK;
}

static hr_status sort_bucket(const hr_buckets *self, int64_t number, hr_sorted_bucket *sorted,
                             hr_error *err) {
    if (sorted->serial != self->serial) {
        hr_sorted_bucket_free(sorted);
        HR_TRY(hr_sequence_init(&sorted->sequence, self->order, self->seed, err));
        sorted->serial = self->serial;
        sorted->first = NONE;
    }
    int64_t first = number * self->options.bucket_rows;
    if (sorted->first == first) return HR_OK;
    int64_t left = hr_ranges_total(self->positions) - first;
    int64_t count = left < self->options.bucket_rows ? left : self->options.bucket_rows;
    sorted->first = NONE;
    sorted->positions.size = sorted->batches.size = 0;
    int32_t *lengths = calloc((size_t)count, sizeof *lengths);
    if (!lengths) return hr_fail_memory(err, "sorting rows by length");
    uint64_t key = hr_random(hr_pass_key(self->seed, self->pass, HR_FOR_BUCKETS), (uint64_t)first);
    hr_interrupt interrupt = self->order->values.interrupt;
    hr_status status = read_positions(self, first, count, sorted, lengths, err);
    if (status == HR_OK)
        status = hr_bucket_sort(&self->options, key, (int64_t *)sorted->positions.data, lengths,
                                (size_t)count, first, interrupt, &sorted->batches, err);
    free(lengths);
    HR_TRY(status);
    sorted->first = first;
    return hr_check_interrupt(interrupt, first, count, err);
}

hr_status hr_buckets_count(hr_buckets *self, hr_error *err) {
    int64_t total = hr_ranges_total(self->positions);
    int64_t size = self->options.bucket_rows;
    self->serial = ++last_serial;
    self->n_batches = 0;
    self->first_batches.size = 0;
    if (!self->options.max_tokens) {
        self->n_batches = total / size * batches_in_full_bucket(self) +
                          divide_up(total % size, self->options.batch_size);
        return HR_OK;
    }
    hr_sorted_bucket sorted = {0};
    hr_status status = HR_OK;
    for (int64_t number = 0; status == HR_OK && number < divide_up(total, size); number++) {
        status = hr_bytes_append(&self->first_batches, &self->n_batches, sizeof(int64_t), err);
        if (status == HR_OK) status = sort_bucket(self, number, &sorted, err);
        self->n_batches += count_slices(&sorted.batches);
    }
    hr_sorted_bucket_free(&sorted);
    return status;
}

/* Lists batches from the end, until `splits` of them have several positions or all are listed. */
static hr_status list_last_batches(hr_buckets *self, int64_t splits, hr_sorted_bucket *sorted,
                                   hr_error *err) {
    for (int64_t batch = self->n_batches - 1; splits > 0 && batch >= 0; batch--) {
        hr_slice slice;
        hr_buckets unlisted = *self;
        unlisted.last_batches.size = 0;
        HR_TRY(hr_buckets_find(&unlisted, batch, sorted, &slice, err));
        HR_TRY(hr_bytes_append(&self->last_batches, &slice, sizeof slice, err));
        splits -= slice.count > 1;
    }
    hr_slice *slices = (hr_slice *)self->last_batches.data;
    for (int64_t low = 0, high = count_slices(&self->last_batches) - 1; low < high; low++, high--) {
        hr_slice moved = slices[low];
        slices[low] = slices[high];
        slices[high] = moved;
    }
    return HR_OK;
}

hr_status hr_buckets_add_batches(hr_buckets *self, int64_t wanted, hr_error *err) {
    hr_sorted_bucket sorted = {0};
    hr_status status = list_last_batches(self, wanted - self->n_batches, &sorted, err);
    hr_sorted_bucket_free(&sorted);
    HR_TRY(status);
    for (int64_t i = 0; self->n_batches < wanted;) {
        i = (i ? i : count_slices(&self->last_batches)) - 1;
        hr_slice *slice = (hr_slice *)self->last_batches.data + i;
        if (slice->count < 2) continue;
        hr_slice half = {slice->first + slice->count - slice->count / 2, slice->count / 2};
        slice->count -= half.count;
        HR_TRY(hr_bytes_append(&self->last_batches, &half, sizeof half, err));
        self->n_batches++;
    }
    return HR_OK;
}

/* Returns the number of the batch's bucket.
 * within: gets the number of the batch in that bucket. */
static int64_t bucket_of(const hr_buckets *self, int64_t batch, int64_t *within) {
    if (!self->options.max_tokens) {
        *within = batch % batches_in_full_bucket(self);
        return batch / batches_in_full_bucket(self);
    }
    const int64_t *firsts = (const int64_t *)self->first_batches.data;
    size_t found = 0;
    for (size_t left = self->first_batches.size / sizeof *firsts; left > 1; left -= left / 2)
        if (firsts[found + left / 2] <= batch) found += left / 2;
    *within = batch - firsts[found];
    return (int64_t)found;
}

hr_status hr_buckets_find(const hr_buckets *self, int64_t batch, hr_sorted_bucket *sorted,
                          hr_slice *out, hr_error *err) {
    int64_t within = batch - (self->n_batches - count_slices(&self->last_batches));
    if (within >= 0) {
        *out = ((const hr_slice *)self->last_batches.data)[within];
        return sort_bucket(self, out->first / self->options.bucket_rows, sorted, err);
    }
    HR_TRY(sort_bucket(self, bucket_of(self, batch, &within), sorted, err));
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): no bucket is empty
    *out = ((const hr_slice *)sorted->batches.data)[within];
    return HR_OK;
}

const int64_t *hr_sorted_bucket_at(const hr_sorted_bucket *sorted, hr_slice slice) {
    return (const int64_t *)sorted->positions.data + (slice.first - sorted->first);
}

void hr_sorted_bucket_free(hr_sorted_bucket *sorted) {
    hr_sequence_free(&sorted->sequence);
    hr_bytes_free(&sorted->positions);
    hr_bytes_free(&sorted->batches);
    *sorted = (hr_sorted_bucket){0};
}

void hr_buckets_free(hr_buckets *self) {
    hr_bytes_free(&self->first_batches);
    hr_bytes_free(&self->last_batches);
}
