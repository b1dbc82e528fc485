#include "order/bucket.h"

#include <stdlib.h>

enum {
    FRACTION_BITS = 8,
    DIGIT_BITS = 11,
    DIGITS = 1 << DIGIT_BITS,
};

typedef struct entry {
    uint64_t key;
    int64_t item;
    int64_t length;
} entry;

/* The length times a factor from 1 to 1 + noise. It uses integers, so that every machine gets the
 * same result. */
static uint64_t noisy(int64_t length, int64_t noise, uint64_t random) {
    uint64_t excess = (uint64_t)noise * (random % HR_NOISE_ONE) / HR_NOISE_ONE;
    return ((uint64_t)length << FRACTION_BITS) * (HR_NOISE_ONE + excess) / HR_NOISE_ONE;
}

/* A stable radix sort. Returns whichever of the two arrays has the result. */
static entry *sort(entry *entries, entry *scratch, size_t n, uint64_t bits_in_use) {
    for (unsigned shift = 0; bits_in_use >> shift; shift += DIGIT_BITS) {
        size_t next[DIGITS + 1] = {0};
        for (size_t i = 0; i < n; i++) next[(entries[i].key >> shift) % DIGITS + 1]++;
        for (size_t digit = 1; digit < DIGITS; digit++) next[digit] += next[digit - 1];
        for (size_t i = 0; i < n; i++)
            scratch[next[(entries[i].key >> shift) % DIGITS]++] = entries[i];
        entry *sorted = scratch;
        scratch = entries;
        entries = sorted;
    }
    return entries;
}

/* Returns how many entries form the next batch. An entry that exceeds max_tokens gets a batch of
 * its own. */
static int64_t next_count(const hr_order_options *options, const entry *entries, int64_t left) {
    if (!options->max_tokens) return left < options->batch_size ? left : options->batch_size;
    int64_t count = 0;
    for (int64_t longest = 1; count < left; count++) {
        if (entries[count].length > longest) longest = entries[count].length;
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

hr_status hr_bucket(const hr_order_options *options, uint64_t key, int64_t *items,
                    const int64_t *lengths, size_t n, int64_t first, hr_bytes *slices,
                    hr_error *err) {
    if (n == 0) return HR_OK;
    entry *memory = calloc(n, 2 * sizeof *memory);
    if (!memory) return hr_fail_memory(err, "sorting rows by length");
    uint64_t bits_in_use = 0;
    for (size_t i = 0; i < n; i++) {
        uint64_t sort_key = noisy(lengths[i], options->bucket_noise, hr_random(key, i));
        memory[i] = (entry){sort_key, items[i], lengths[i]};
        bits_in_use |= sort_key;
    }
    const entry *sorted = sort(memory, memory + n, n, bits_in_use);
    for (size_t i = 0; i < n; i++) items[i] = sorted[i].item;

    size_t had = slices->size;
    size_t n_full = 0;
    hr_status status = HR_OK;
    for (int64_t done = 0; status == HR_OK && done < (int64_t)n;) {
        hr_slice slice = {first + done, next_count(options, sorted + done, (int64_t)n - done)};
        status = hr_bytes_append(slices, &slice, sizeof slice, err);
        done += slice.count;
        n_full += slice.count >= options->batch_size;
    }
    if (status == HR_OK && options->shuffle)
        shuffle((hr_slice *)(slices->data + had), n_full, hr_mix(key));
    free(memory);
    return status;
}
