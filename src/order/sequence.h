/* Maps each position of each pass to its row, in constant memory and time. */
#ifndef HR_ORDER_SEQUENCE_H
#define HR_ORDER_SEQUENCE_H

#include "order/blocks.h"
#include "order/permutation.h"

/* It caches the permutations that it used last, so only one thread may use it at a time. */
typedef struct hr_sequence {
    const hr_order *order; /* borrowed */
    uint64_t seed;
    int64_t pass;
    hr_permutation whole; /* of the rows, or of the full blocks */
    int64_t short_block;  /* the index of the short block among the full ones */
    int64_t spans;        /* one for each rank; the shuffle windows restart in each span */
    int64_t partitioned;  /* how many positions the spans divide among them */
    int64_t window;       /* the first position of the current shuffle window */
    hr_permutation within;
    hr_shuffled_block *blocks; /* if they are uneven */
} hr_sequence;

hr_status hr_sequence_init(hr_sequence *sequence, const hr_order *order, uint64_t seed,
                           hr_error *err);
void hr_sequence_free(hr_sequence *sequence);

/* Sets the world size and batch size with which the pass began. Shuffle windows over uneven blocks
 * then end where the ranks' spans end, so that each rank needs only its own blocks. */
void hr_sequence_set_ranks(hr_sequence *sequence, int64_t world, int64_t batch_size);

/* Replaces each position with its row. A negative position counts back into earlier passes, as far
 * as pass 0. */
void hr_sequence_apply(hr_sequence *sequence, int64_t pass, int64_t *positions, size_t n);

/* Returns the position after the last one that can have this position's row, or one of the `later`
 * rows that follow it in the same block. Without blocks, a shuffle gives position + 1. */
int64_t hr_sequence_end_of_rows(hr_sequence *sequence, int64_t pass, int64_t position,
                                int64_t later);

#endif
