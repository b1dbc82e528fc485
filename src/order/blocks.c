#include "order/blocks.h"

#include "order/permutation.h"

#include <math.h>

static double weight_before(const hr_order *order, int64_t row) {
    return row && order->values.cumulative ? order->values.cumulative[row - 1] : 0;
}

void hr_blocks_shuffle(const hr_order *order, uint64_t key, hr_shuffled_block *blocks) {
    hr_permutation permutation;
    hr_permutation_init(&permutation, order->n_blocks, key);
    blocks[0] = (hr_shuffled_block){0};
    for (int64_t i = 0; i < order->n_blocks; i++) {
        int64_t block = i;
        hr_permutation_apply(&permutation, &block, 1);
        int64_t first = blocks[i].row = order->block_starts[block];
        int64_t end = order->block_starts[block + 1];
        blocks[i + 1] = (hr_shuffled_block){
            .position = blocks[i].position + end - first,
            .weight = blocks[i].weight + (weight_before(order, end) - weight_before(order, first)),
        };
    }
}

static const hr_shuffled_block *block_at(const hr_order *order, const hr_shuffled_block *found,
                                         int64_t position) {
    for (int64_t left = order->n_blocks; left > 1; left -= left / 2)
        if (found[left / 2].position <= position) found += left / 2;
    return found;
}

void hr_blocks_find_rows(const hr_order *order, const hr_shuffled_block *blocks, int64_t *positions,
                         size_t n) {
    for (size_t i = 0; i < n; i++) {
        const hr_shuffled_block *block = block_at(order, blocks, positions[i]);
        positions[i] += block->row - block->position;
    }
}

int64_t hr_row_at_weight(const hr_order *order, int64_t low, int64_t high, double point) {
    while (low < high) {
        int64_t middle = low + (high - low) / 2;
        if (order->values.cumulative[middle] < point)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static double shuffled_weight_before(const hr_order *order, const hr_shuffled_block *blocks,
                                     int64_t position) {
    const hr_shuffled_block *block = block_at(order, blocks, position);
    int64_t row = block->row + position - block->position;
    return block->weight + (weight_before(order, row) - weight_before(order, block->row));
}

/* Never returns the position of a row with zero weight, however the arithmetic rounds. */
static int64_t position_at_weight(const hr_order *order, const hr_shuffled_block *block,
                                  double weight) {
    weight = fmin(fmax(weight, nextafter(0, 1)), block[order->n_blocks].weight);
    for (int64_t left = order->n_blocks; left > 1; left -= left / 2)
        if (block[left / 2].weight < weight) block += left / 2;
    int64_t end = block->row + block[1].position - block->position;
    double low = weight_before(order, block->row);
    double point = fmax(low + (weight - block->weight), nextafter(low, INFINITY));
    int64_t row =
        hr_row_at_weight(order, block->row, end - 1, fmin(point, weight_before(order, end)));
    return block->position + row - block->row;
}

int64_t hr_blocks_draw(const hr_order *order, const hr_shuffled_block *blocks, int64_t position,
                       uint64_t key) {
    int64_t rows = order->options.rows;
    int64_t size = order->options.window_rows ? order->options.window_rows : rows;
    uint64_t random = hr_random(key, (uint64_t)position);
    double share = ((double)position + hr_fraction(random)) / (double)rows;
    int64_t first =
        position_at_weight(order, blocks, share * blocks[order->n_blocks].weight) / size * size;
    double low = shuffled_weight_before(order, blocks, first);
    double high = shuffled_weight_before(order, blocks, size < rows - first ? first + size : rows);
    double within = hr_fraction(hr_mix(random)) * (high - low);
    int64_t row = position_at_weight(order, blocks, low + within);
    hr_blocks_find_rows(order, blocks, &row, 1);
    return row;
}
