/* Merging: making one batch from the rows of several that have the same columns. */
#ifndef HR_FIELDS_MERGE_H
#define HR_FIELDS_MERGE_H

#include "fields/gather.h"

/* A finished batch. */
typedef struct hr_merge_input {
    const char *memory; /* from which the offsets of its buffers count */
    const hr_node *nodes;
    const hr_schema_node *schema_nodes;
    const size_t *node_of; /* for each node of the merged batch, the index of its own */
} hr_merge_input;

/* Consecutive elements of one input's node. */
typedef struct hr_piece {
    const hr_merge_input *input;
    int64_t start;
    int64_t count;
    const char *padding; /* or NULL. If it is set, the elements are made of this value instead */
} hr_piece;

/* One worker's state. A zeroed one can be freed. */
typedef struct hr_merger {
    const hr_schema *schema; /* borrowed */
    hr_gatherer gatherer;    /* only its writer and its nodes are used */
    hr_bytes *pieces;        /* for each node, the pieces that it passes to its child */
} hr_merger;

hr_status hr_merger_init(hr_merger *self, const hr_schema *schema, hr_error *err);
void hr_merger_free(hr_merger *self);

/* Appends a piece to a list of them, or extends the last one. */
hr_status hr_pieces_add(hr_bytes *pieces, hr_piece piece, hr_error *err);

/* Writes a node and its descendants, from these pieces in turn. Padded lists become as long as the
 * longest, with each input's own padding. */
hr_status hr_merge(hr_merger *self, size_t node, const hr_bytes *pieces, hr_error *err);

#endif
