/* An interleaving: which of several sources has each position, so that each gets its share.
 *
 * It is a Huffman tree of the weights. Each node divides its positions between its two children as
 * evenly as possible, and so is off by less than 1 in any range. A child inherits only its own
 * fraction of that error, and the weights along a path of such a tree grow at least as fast as the
 * Fibonacci numbers. So a source is off by less than 1 + 1 + 1/2 + 1/3 + 1/5 + ... = 3.36. The
 * average position takes at most log2(sources) + 1 multiplications.
 *
 * The result is a stored format, and must never change. */
#ifndef HR_ORDER_INTERLEAVING_H
#define HR_ORDER_INTERLEAVING_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* A child is the index of a node, or ~ the index of a source. */
typedef struct hr_interleaving_node {
    uint64_t fraction; /* of the positions that go to the lighter child, in units of 2^-64 */
    int32_t lighter;
    int32_t heavier;
} hr_interleaving_node;

/* A zeroed one can be freed. */
typedef struct hr_interleaving {
    hr_interleaving_node *nodes;
    int32_t root;
} hr_interleaving;

/* weights: finite, not negative, and not all zero.
 * ranking: the indices of the sources, in the order that breaks ties between their weights. */
hr_status hr_interleaving_init(hr_interleaving *self, const double *weights, const size_t *ranking,
                               size_t n_sources, hr_error *err);
void hr_interleaving_free(hr_interleaving *self);

/* In the next two, `key` decides where the rounding falls. With a new key for each range, a source
 * whose share of a range is less than a row gets it in the right fraction of the ranges. */

/* Returns the source of a position, and sets `before` to the number of its earlier positions. */
size_t hr_interleaving_find(const hr_interleaving *self, uint64_t key, int64_t position,
                            int64_t *before);

/* Adds to each source's count `sign` times its number of the first `positions` positions. */
void hr_interleaving_count(const hr_interleaving *self, uint64_t key, int64_t positions, int sign,
                           int64_t *counts);

#endif
