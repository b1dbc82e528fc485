#ifndef HR_BATCH_BATCH_H
#define HR_BATCH_BATCH_H

#include <headrace/batch.h>

#include "batch/schema.h"
#include "batch/writer.h"

struct hr_batch {
    hr_refs refs;
    hr_slab *slab;
    hr_schema *schema;
    const hr_node *nodes;
    hr_bytes row_numbers; /* of int64_t */
    int64_t epoch;
};

/* slab: must have been lent. The batch takes its own references to the slab and the schema. */
hr_status hr_batch_new(hr_slab *slab, const hr_outcome *outcome, hr_schema *schema, hr_batch **out,
                       hr_error *err);

/* Records the task's epoch, and moves its row numbers to the batch, without the skipped ones. */
void hr_batch_take_row_numbers(hr_batch *batch, hr_task *task);

static inline void *hr_batch_buffer(const hr_batch *batch, size_t node, int buffer) {
    size_t offset = batch->nodes[node].buffers[buffer];
    return offset ? batch->slab->memory.base + offset : NULL;
}

#endif
