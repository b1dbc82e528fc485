#include "order/bucket_sort.h"

#include <stdlib.h>
#include <string.h>

enum {
    FRACTION_BITS = 8,
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS,
    /* A key has up to 40 bits. Once the keys are sorted by their lowest digit, an entry is the rest
     * of its key, followed by an index of this many bits. */
    INDEX_BITS = 35,
};

static size_t index_in(uint64_t entry) {
    return (size_t)(entry & (((uint64_t)1 << INDEX_BITS) - 1));
}

/* The length times a factor from 1 to 1 + noise. It uses integers, so that every machine gets the
 * same result. */
static uint64_t noisy(int64_t length, int64_t noise, uint64_t random) {
    uint64_t excess = (uint64_t)noise * (random % HR_NOISE_ONE) / HR_NOISE_ONE;
    return ((uint64_t)length << FRACTION_BITS) * (HR_NOISE_ONE + excess) / HR_NOISE_ONE;
}

/* One pass of a stable radix sort. The pass with shift 0 turns keys into entries. */
static hr_status sort_by_digit(const uint64_t *from, uint64_t *to, size_t n, unsigned shift,
                               hr_interrupt interrupt, hr_error *err) {
    size_t next[DIGITS + 1] = {0};
    for (size_t i = 0; i < n; i++) next[(from[i] >> shift) % DIGITS + 1]++;
    for (size_t digit = 1; digit < DIGITS; digit++) next[digit] += next[digit - 1];
    for (size_t i = 0; i < n; i++) {
        to[next[(from[i] >> shift) % DIGITS]++] =
            shift ? from[i] : from[i] >> DIGIT_BITS << INDEX_BITS | i;
        HR_TRY(hr_check_interrupt(interrupt, (int64_t)i, 1, err));
    }
    return HR_OK;
}

typedef struct sorting {
    const hr_order_options *options;
    const int32_t *lengths;
    size_t n;
    hr_interrupt interrupt;
    uint64_t *entries;
    uint64_t *scratch;
} sorting;

static hr_status sort_entries(sorting *self, uint64_t key, hr_error *err) {
    uint64_t bits_left = 0;
    for (size_t i = 0; i < self->n; i++) {
        self->entries[i] = noisy(self->lengths[i], self->options->bucket_noise, hr_random(key, i));
        bits_left |= self->entries[i];
        HR_TRY(hr_check_interrupt(self->interrupt, (int64_t)i, 1, err));
    }
    for (unsigned shift = 0; shift == 0 || bits_left; shift += shift ? DIGIT_BITS : INDEX_BITS) {
        uint64_t *sorted = self->scratch;
        HR_TRY(sort_by_digit(self->entries, sorted, self->n, shift, self->interrupt, err));
        self->scratch = self->entries;
        self->entries = sorted;
        bits_left >>= DIGIT_BITS;
    }
    return HR_OK;
}

static hr_status reorder(const sorting *self, int64_t *items, hr_error *err) {
    for (size_t i = 0; i < self->n; i++) {
        self->scratch[i] = (uint64_t)items[index_in(self->entries[i])];
        HR_TRY(hr_check_interrupt(self->interrupt, (int64_t)i, 1, err));
    }
    memcpy(items, self->scratch, self->n * sizeof *items);
    return HR_OK;
}

/* Returns how many entries form the next batch. An entry that exceeds max_tokens gets a batch of
 * its own. */
static int64_t next_count(const sorting *self, int64_t done) {
    const hr_order_options *options = self->options;
    int64_t left = (int64_t)self->n - done;
    if (!options->max_tokens) return left < options->batch_size ? left : options->batch_size;
    int64_t count = 0;
    for (int64_t longest = 1; count < left; count++) {
        int64_t length = self->lengths[index_in(self->entries[done + count])];
        if (length > longest) longest = length;
        if (count && longest * (count + 1) > options->max_tokens) break;
    }
    return count;
}

static void shuffle(hr_slice *slices, size_t n, uint64_t key) {
    for (size_t i = 1; i < n; i++) {
        hr_slice *other = &slices[hr_random(key, i) % (i + 1)];
        hr_slice moved = *other;
        *other = slices[i];
        slices[i] = moved;
    }
}

static hr_status cut(const sorting *self, uint64_t key, int64_t first, hr_bytes *slices,
                     hr_error *err) {
    size_t had = slices->size;
    size_t n_full = 0;
    for (int64_t done = 0; done < (int64_t)self->n;) {
        hr_slice slice = {first + done, next_count(self, done)};
        HR_TRY(hr_bytes_append(slices, &slice, sizeof slice, err));
        HR_TRY(hr_check_interrupt(self->interrupt, done, slice.count, err));
        done += slice.count;
        n_full += slice.count >= self->options->batch_size;
    }
    if (self->options->shuffle) shuffle((hr_slice *)(slices->data + had), n_full, hr_mix(key));
    return HR_OK;
}

hr_status hr_bucket_sort(const hr_order_options *options, uint64_t key, int64_t *items,
                         const int32_t *lengths, size_t n, int64_t first, hr_interrupt interrupt,
                         hr_bytes *slices, hr_error *err) {
    if (n == 0) return HR_OK;
    uint64_t *memory = index_in(n) == n ? malloc(2 * n * sizeof *memory) : NULL;
    if (!memory) return hr_fail_memory(err, "sorting rows by length");
    sorting self = {options, lengths, n, interrupt, memory, memory + n};
    hr_status status = sort_entries(&self, key, err);
    if (status == HR_OK) status = reorder(&self, items, err);
    if (status == HR_OK) status = cut(&self, key, first, slices, err);
    free(memory);
    return status;
}
