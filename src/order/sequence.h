/* The row at each position of each lap, in constant memory and time. */
#ifndef HR_ORDER_SEQUENCE_H
#define HR_ORDER_SEQUENCE_H

#include "order/blocks.h"
#include "order/permutation.h"

/* Keeps the permutations that it used last, so it is for one thread at a time. */
typedef struct hr_sequence {
    const hr_order *order; /* borrowed */
    uint64_t seed;
    int64_t lap;
    hr_permutation whole; /* of the rows, or of the full blocks */
    int64_t short_block;  /* where among those the short one stands */
    int64_t spans;        /* within each of which the windows begin anew */
    int64_t partitioned;  /* how many positions were shared out among those */
    int64_t window;       /* its first position */
    hr_permutation within;
    hr_placed_block *blocks; /* if they are uneven */
} hr_sequence;

hr_status hr_sequence_init(hr_sequence *sequence, const hr_order *order, uint64_t seed,
                           hr_error *err);
void hr_sequence_free(hr_sequence *sequence);

/* Tells it the world size and batch size with which the lap began. Windows over uneven blocks then
 * end where those ranks' spans do, so that a rank needs no blocks but its own. */
void hr_sequence_share(hr_sequence *sequence, int64_t world, int64_t batch_size);

/* Replaces positions by their rows. Negative ones count back, as far as lap 0. */
void hr_sequence_apply(hr_sequence *sequence, int64_t lap, int64_t *positions, size_t n);

#endif
