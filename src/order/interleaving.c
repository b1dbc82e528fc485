#include "order/interleaving.h"

#include "base/random.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>

__extension__ typedef unsigned __int128 wide;

enum {
    /* The largest weight becomes an integer of this many bits. A weight that then rounds to zero
     * has a share of far less than one row in HR_MAX_ROWS. */
    WEIGHT_BITS = 100,
    /* Sums that agree in this many bits are a tie, so that 0.1 + 0.2 is 0.3 as 1 + 2 is 3. */
    TIE_BITS = 40,
};

typedef struct subtree {
    wide weight;
    int32_t child;
    int32_t rank;
} subtree;

/* Leaves and joined subtrees each come in the order of their weights. */
typedef struct queue {
    subtree *next;
    subtree *end;
} queue;

static int compare_subtrees(const void *a, const void *b) {
    const subtree *one = a;
    const subtree *other = b;
    if (one->weight != other->weight) return one->weight < other->weight ? -1 : 1;
    return one->rank - other->rank;
}

static subtree *list_leaves(subtree *leaves, const double *weights, const size_t *ranking,
                            size_t n_sources) {
    double largest = 0;
    for (size_t i = 0; i < n_sources; i++) largest = fmax(largest, weights[i]);
    int exponent;
    (void)frexp(largest, &exponent);
    size_t count = 0;
    for (size_t rank = 0; rank < n_sources; rank++) {
        wide weight = (wide)ldexp(weights[ranking[rank]], WEIGHT_BITS - exponent);
        if (weight) leaves[count++] = (subtree){weight, ~(int32_t)ranking[rank], (int32_t)rank};
    }
    qsort(leaves, count, sizeof *leaves, compare_subtrees);
    return leaves + count;
}

static subtree take_lightest(queue *leaves, queue *joined) {
    if (joined->next == joined->end) return *leaves->next++;
    wide weight = joined->next->weight;
    bool takes_leaf =
        leaves->next < leaves->end && leaves->next->weight <= weight + (weight >> TIE_BITS);
    return takes_leaf ? *leaves->next++ : *joined->next++;
}

/* part * 2^64 / whole, by long division. */
static uint64_t fraction_of(wide part, wide whole) {
    uint64_t fraction = 0;
    for (int bit = 0; bit < 64; bit++) {
        bool fits = (part <<= 1) >= whole;
        if (fits) part -= whole;
        fraction = fraction << 1 | fits;
    }
    return fraction;
}

hr_status hr_interleaving_init(hr_interleaving *self, const double *weights, const size_t *ranking,
                               size_t n_sources, hr_error *err) {
    *self = (hr_interleaving){.nodes = calloc(n_sources, sizeof *self->nodes)};
    subtree *memory = calloc(n_sources, 2 * sizeof *memory);
    if (!self->nodes || !memory) {
        free(memory);
        return hr_fail_memory(err, "a mixture's weights");
    }
    queue leaves = {memory, list_leaves(memory, weights, ranking, n_sources)};
    queue joined = {leaves.end, leaves.end};
    for (int32_t node = 0; node + 1 < leaves.end - memory; node++) {
        subtree lighter = take_lightest(&leaves, &joined);
        subtree heavier = take_lightest(&leaves, &joined);
        wide sum = lighter.weight + heavier.weight;
        self->nodes[node] =
            (hr_interleaving_node){fraction_of(lighter.weight, sum), lighter.child, heavier.child};
        *joined.end++ = (subtree){.weight = sum, .child = node};
    }
    self->root = take_lightest(&leaves, &joined).child;
    free(memory);
    return HR_OK;
}

void hr_interleaving_free(hr_interleaving *self) {
    free(self->nodes);
    self->nodes = NULL;
}

/* The lighter child's share of a node's first `positions` positions, in units of 2^-64. */
static wide lighter_share(const hr_interleaving *self, uint64_t key, int32_t node,
                          int64_t positions) {
    return (wide)(uint64_t)positions * self->nodes[node].fraction + hr_random(key, (uint64_t)node);
}

size_t hr_interleaving_find(const hr_interleaving *self, uint64_t key, int64_t position,
                            int64_t *before) {
    int32_t child = self->root;
    while (child >= 0) {
        const hr_interleaving_node *node = &self->nodes[child];
        wide share = lighter_share(self, key, child, position);
        int64_t lighter = (int64_t)(share >> 64);
        bool is_lighter = (int64_t)((share + node->fraction) >> 64) > lighter;
        position = is_lighter ? lighter : position - lighter;
        child = is_lighter ? node->lighter : node->heavier;
    }
    *before = position;
    return (size_t)(-1 - (int64_t)child);
}

static void count_below(const hr_interleaving *self, uint64_t key, int32_t child, int64_t positions,
                        int sign, int64_t *counts) {
    for (; child >= 0; child = self->nodes[child].heavier) {
        int64_t lighter = (int64_t)(lighter_share(self, key, child, positions) >> 64);
        if (lighter) count_below(self, key, self->nodes[child].lighter, lighter, sign, counts);
        positions -= lighter;
    }
    counts[~child] += sign * positions;
}

void hr_interleaving_count(const hr_interleaving *self, uint64_t key, int64_t positions, int sign,
                           int64_t *counts) {
    count_below(self, key, self->root, positions, sign, counts);
}
