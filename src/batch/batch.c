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

void hr_batch_take_row_numbers(hr_batch *batch, hr_task *task) {
    size_t count = hr_task_count(task, HR_ROWS);
    batch->epoch = task->epoch;
    batch->row_numbers = task->parts[HR_ROWS];
    task->parts[HR_ROWS] = (hr_bytes){0};
    hr_span skips = hr_outcome_of(batch->slab)->skips;
    if (skips.size == 0) return;
    int64_t *rows = (int64_t *)batch->row_numbers.data;
    for (size_t at = 0; at < skips.size;) {
        const hr_skip *skip = (const hr_skip *)(batch->slab->memory.base + skips.offset + at);
        if ((size_t)skip->position < count) rows[skip->position] = -1;
        at += skip->size;
    }
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (rows[i] >= 0) rows[kept++] = rows[i];
    batch->row_numbers.size = kept * sizeof *rows;
}

int64_t hr_batch_rows(const hr_batch *batch) {
    return batch->nodes->length;
}

const int64_t *hr_batch_row_numbers(const hr_batch *batch) {
    return (const int64_t *)batch->row_numbers.data;
}

int64_t hr_batch_epoch(const hr_batch *batch) {
    return batch->epoch;
}

size_t hr_batch_find_column(const hr_batch *batch, const char *name) {
    return hr_schema_find_column(batch->schema, name);
}

/* The column's index among the nodes; 0, the index of their parent, if there is none. */
static size_t node_of_column(const hr_batch *batch, size_t column) {
    if (column >= hr_schema_nodes(batch->schema)[0].n_children) return 0;
    return ((const size_t *)batch->schema->columns.data)[column];
}

void *hr_batch_values(const hr_batch *batch, size_t column) {
    const hr_schema_node *schema_nodes = hr_schema_nodes(batch->schema);
    size_t node = node_of_column(batch, column);
    if (!node) return NULL;
    while (schema_nodes[node].n_children == 1) node++;
    hr_type type = schema_nodes[node].type;
    return type ? hr_batch_buffer(batch, node,
                                  type == HR_BOOL ? 2 : schema_nodes[node].n_buffers - 1)
                : NULL;
}

const int64_t *hr_batch_offsets(const hr_batch *batch, size_t column) {
    size_t node = node_of_column(batch, column);
    const hr_schema_node *described = &hr_schema_nodes(batch->schema)[node];
    bool has_offsets = described->n_buffers == (described->type ? 3 : 2);
    return has_offsets ? hr_batch_buffer(batch, node, 1) : NULL;
}

hr_batch *hr_batch_retain(hr_batch *batch) {
    hr_refs_add(&batch->refs);
    return batch;
}

void hr_batch_release(hr_batch *batch) {
    if (!batch || !hr_refs_drop(&batch->refs)) return;
    hr_slab_release(batch->slab);
    hr_schema_release(batch->schema);
    hr_bytes_free(&batch->row_numbers);
    free(batch);
}
