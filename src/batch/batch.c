#include "batch/batch.h"

#include <stdlib.h>

hr_status hr_batch_new(hr_slab *slab, const hr_outcome *outcome, hr_schema *schema, hr_batch **out,
                       hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a batch");
    **out = (hr_batch){
        .refs = 1,
        .slab = hr_slab_retain(slab),
        .schema = hr_schema_retain(schema),
        .nodes = (const hr_node *)(slab->memory.base + outcome->root.offset),
    };
    return HR_OK;
}

int64_t hr_batch_rows(const hr_batch *batch) {
    return batch->nodes->length;
}

/* The column's index among the fields; 0, the index of their parent, if there is none. */
static size_t find_column(const hr_batch *batch, size_t column) {
    if (column >= hr_schema_fields(batch->schema)[0].n_children) return 0;
    return ((const size_t *)batch->schema->columns.data)[column];
}

void *hr_batch_values(const hr_batch *batch, size_t column) {
    const hr_field *fields = hr_schema_fields(batch->schema);
    size_t field = find_column(batch, column);
    if (!field) return NULL;
    while (fields[field].n_children == 1) field++;
    hr_type type = fields[field].type;
    return type ? hr_batch_buffer(batch, field, type == HR_BOOL ? 2 : fields[field].n_buffers - 1)
                : NULL;
}

const int64_t *hr_batch_offsets(const hr_batch *batch, size_t column) {
    size_t field = find_column(batch, column);
    const hr_field *described = &hr_schema_fields(batch->schema)[field];
    bool has_offsets = described->n_buffers == (described->type ? 3 : 2);
    return has_offsets ? hr_batch_buffer(batch, field, 1) : NULL;
}

hr_batch *hr_batch_retain(hr_batch *batch) {
    hr_refs_add(&batch->refs);
    return batch;
}

void hr_batch_release(hr_batch *batch) {
    if (!batch || !hr_refs_drop(&batch->refs)) return;
    hr_slab_release(batch->slab);
    hr_schema_release(batch->schema);
    free(batch);
}
