#ifndef HR_BATCH_BATCH_H
#define HR_BATCH_BATCH_H

#include <headrace/batch.h>

#include "batch/schema.h"
#include "batch/writer.h"

struct hr_batch {
    hr_refs refs;
    hr_slab *slab;
    hr_schema *schema;
};

/* Takes references of its own to a slab that has been lent, and to its schema. */
hr_status hr_batch_new(hr_slab *slab, hr_schema *schema, hr_batch **out, hr_error *err);

static inline const hr_node *hr_batch_nodes(const hr_batch *batch) {
    return (const hr_node *)(batch->slab->memory.base + hr_outcome_of(batch->slab)->root.offset);
}

static inline void *hr_batch_buffer(const hr_batch *batch, size_t field, int buffer) {
    size_t offset = hr_batch_nodes(batch)[field].buffers[buffer];
    return offset ? batch->slab->memory.base + offset : NULL;
}

#endif
