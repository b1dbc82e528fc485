/* The shuffled order, in one pass, of blocks of uneven size, such as a file's row groups. */
#ifndef HR_ORDER_BLOCKS_H
#define HR_ORDER_BLOCKS_H

#include "order/order.h"

typedef struct hr_shuffled_block {
    int64_t position; /* of its first row */
    int64_t row;
    double weight; /* the total weight of the blocks before it */
} hr_shuffled_block;

/* blocks: has room for order->n_blocks + 1 entries. The last entry holds the totals. */
void hr_blocks_shuffle(const hr_order *order, uint64_t key, hr_shuffled_block *blocks);

/* Replaces each position with its row. */
void hr_blocks_find_rows(const hr_order *order, const hr_shuffled_block *blocks, int64_t *positions,
                         size_t n);

/* Draws a row by weight from one shuffle window. The draws of a pass go through the windows in
 * turn, and each window's share of the draws is proportional to its weight. */
int64_t hr_blocks_draw(const hr_order *order, const hr_shuffled_block *blocks, int64_t position,
                       uint64_t key);

/* Returns the first row from `low` to `high` whose cumulative weight is at least `point`, or `high`
 * if there is none. */
int64_t hr_row_at_weight(const hr_order *order, int64_t low, int64_t high, double point);

/* Maps a random number to the interval (0, 1]. */
static inline double hr_fraction(uint64_t random) {
    return (double)((random >> 12) + 1) * 0x1p-52;
}

#endif
