/* A seeded permutation of 0..count-1 that takes constant memory, and constant time for any
 * position. Its output is a stored format. */
#ifndef HR_ORDER_PERMUTATION_H
#define HR_ORDER_PERMUTATION_H

#include <stddef.h>
#include <stdint.h>

enum {
    HR_PERMUTATION_ROUNDS = 8,
    HR_PERMUTATION_TABLE = 256,
};

typedef struct hr_permutation {
    uint64_t count;
    unsigned low_bits;
    unsigned high_bits;
    union {
        uint64_t keys[HR_PERMUTATION_ROUNDS];
        uint8_t table[HR_PERMUTATION_TABLE];
    };
} hr_permutation;

void hr_permutation_init(hr_permutation *permutation, int64_t count, uint64_t key);

/* Replaces each position, which must be below the count, with the element at that position. */
void hr_permutation_apply(const hr_permutation *permutation, int64_t *positions, size_t n);

#endif
