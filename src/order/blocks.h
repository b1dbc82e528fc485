/* Blocks of uneven size, such as a file's row groups, as they lie in one lap's order. */
#ifndef HR_ORDER_BLOCKS_H
#define HR_ORDER_BLOCKS_H

#include "order/order.h"

typedef struct hr_placed_block {
    int64_t position; /* of its first row */
    int64_t row;
    double mass; /* the weight of all that comes before it */
} hr_placed_block;

/* blocks: room for one more than the order has; that last marks their end. */
void hr_blocks_shuffle(const hr_order *order, uint64_t key, hr_placed_block *blocks);

int64_t hr_blocks_row(const hr_order *order, const hr_placed_block *blocks, int64_t position);

/* Draws a row by weight from one window. The lap's draws go through the windows in turn, and each
 * gets its share by its weight. */
int64_t hr_blocks_draw(const hr_order *order, const hr_placed_block *blocks, int64_t position,
                       uint64_t key);

/* The first row from `low` to `high` whose cumulative weight reaches the point, or else `high`. */
int64_t hr_row_at_weight(const hr_order *order, int64_t low, int64_t high, double point);

/* In (0, 1]. */
static inline double hr_fraction(uint64_t random) {
    return (double)((random >> 12) + 1) * 0x1p-52;
}

#endif
