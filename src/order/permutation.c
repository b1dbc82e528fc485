/* A Feistel network permutes the numbers up to the next power of two. A result that is out of range
 * goes through the network again. Networks over a few bits are measurably biased, so small counts
 * use a shuffled table instead. */
#include "order/permutation.h"

#include "base/random.h"

static void shuffle_table(hr_permutation *permutation, uint64_t key) {
    for (uint64_t i = 0; i < permutation->count; i++) {
        uint64_t other = hr_random(key, i) % (i + 1);
        permutation->table[i] = permutation->table[other];
        permutation->table[other] = (uint8_t)i;
    }
}

void hr_permutation_init(hr_permutation *permutation, int64_t count, uint64_t key) {
    *permutation = (hr_permutation){.count = (uint64_t)count, .table = {0}};
    if (count <= HR_PERMUTATION_TABLE) {
        shuffle_table(permutation, key);
        return;
    }
    unsigned bits = 64 - (unsigned)__builtin_clzll(permutation->count - 1);
    permutation->low_bits = bits / 2;
    permutation->high_bits = bits - bits / 2;
    for (unsigned round = 0; round < HR_PERMUTATION_ROUNDS; round++)
        permutation->keys[round] = hr_random(key, round);
}

static inline uint64_t scramble(uint64_t half, uint64_t key) {
    uint64_t x = (half ^ key) * 0xbf58476d1ce4e5b9U;
    return ((x ^ (x >> 32)) * 0x94d049bb133111ebU) >> 32;
}

/* The halves are added, because exclusive or could give only even permutations. */
static inline uint64_t encipher(const hr_permutation *permutation, uint64_t value) {
    uint64_t low_mask = ((uint64_t)1 << permutation->low_bits) - 1;
    uint64_t high_mask = ((uint64_t)1 << permutation->high_bits) - 1;
    uint64_t low = value & low_mask;
    uint64_t high = value >> permutation->low_bits;
    for (unsigned round = 0; round < HR_PERMUTATION_ROUNDS; round += 2) {
        high = (high + scramble(low, permutation->keys[round])) & high_mask;
        low = (low + scramble(high, permutation->keys[round + 1])) & low_mask;
    }
    return high << permutation->low_bits | low;
}

void hr_permutation_apply(const hr_permutation *permutation, int64_t *positions, size_t n) {
    uint64_t *values = (uint64_t *)positions;
    if (permutation->count <= HR_PERMUTATION_TABLE) {
        for (size_t i = 0; i < n; i++) values[i] = permutation->table[values[i]];
        return;
    }
    /* No branch depends on a value, so the processor can work on many values at once. */
    for (size_t count; n; n -= count, values += count) {
        count = n < UINT8_MAX ? n : UINT8_MAX;
        uint8_t waiting[UINT8_MAX];
        for (size_t i = 0; i < count; i++) waiting[i] = (uint8_t)i;
        for (size_t left = count, kept = 0; left; left = kept, kept = 0) {
            for (size_t i = 0; i < left; i++)
                values[waiting[i]] = encipher(permutation, values[waiting[i]]);
            for (size_t i = 0; i < left; i++) {
                waiting[kept] = waiting[i];
                kept += values[waiting[i]] >= permutation->count;
            }
        }
    }
}
