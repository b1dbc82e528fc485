/* Batches as Arrow. A consumer may move a child out and release its parent, so each array and each
 * schema owns its own children's structs and a reference to what it points into. */
#include "batch/batch.h"

#include <stdlib.h>

typedef struct array_holder {
    hr_batch *batch;
    const void *buffers[3];
    struct ArrowArray children[]; /* followed by the pointers to them */
} array_holder;

typedef struct schema_holder {
    hr_schema *schema;
    struct ArrowSchema children[]; /* likewise */
} schema_holder;

static void release_array(struct ArrowArray *array) {
    array_holder *holder = array->private_data;
    for (struct ArrowArray *child = holder->children; array->n_children--; child++)
        if (child->release) child->release(child);
    hr_batch_release(holder->batch);
    free(holder);
    array->release = NULL;
}

static void release_schema(struct ArrowSchema *schema) {
    schema_holder *holder = schema->private_data;
    for (struct ArrowSchema *child = holder->children; schema->n_children--; child++)
        if (child->release) child->release(child);
    hr_schema_release(holder->schema);
    free(holder);
    schema->release = NULL;
}

/* Both of these advance *index past the node's descendants. On failure `out` is half built. */

static bool export_array(hr_batch *batch, size_t *index, struct ArrowArray *out) {
    const hr_schema_node *described = &hr_schema_nodes(batch->schema)[*index];
    const hr_node *node = &batch->nodes[*index];
    size_t n = described->n_children;
    array_holder *holder = calloc(1, sizeof *holder + n * (sizeof *out + sizeof(void *)));
    if (!holder) return false;
    holder->batch = hr_batch_retain(batch);
    for (int i = 0; i < described->n_buffers; i++)
        holder->buffers[i] = hr_batch_buffer(batch, *index, i);
    *out = (struct ArrowArray){
        .length = node->length,
        .null_count = node->null_count,
        .n_buffers = described->n_buffers,
        .n_children = (int64_t)n,
        .buffers = holder->buffers,
        .children = (struct ArrowArray **)(holder->children + n),
        .release = release_array,
        .private_data = holder,
    };
    ++*index;
    for (size_t i = 0; i < n; i++) {
        out->children[i] = &holder->children[i];
        if (!export_array(batch, index, out->children[i])) return false;
    }
    return true;
}

static bool export_schema(hr_schema *schema, size_t *index, struct ArrowSchema *out) {
    const hr_schema_node *described = &hr_schema_nodes(schema)[(*index)++];
    size_t n = described->n_children;
    schema_holder *holder = calloc(1, sizeof *holder + n * (sizeof *out + sizeof(void *)));
    if (!holder) return false;
    holder->schema = hr_schema_retain(schema);
    *out = (struct ArrowSchema){
        .format = described->format,
        .name = described->name,
        .flags = ARROW_FLAG_NULLABLE,
        .n_children = (int64_t)n,
        .children = (struct ArrowSchema **)(holder->children + n),
        .release = release_schema,
        .private_data = holder,
    };
    for (size_t i = 0; i < n; i++) {
        out->children[i] = &holder->children[i];
        if (!export_schema(schema, index, out->children[i])) return false;
    }
    return true;
}

hr_status hr_schema_export(hr_schema *schema, struct ArrowSchema *out, hr_error *err) {
    out->release = NULL;
    if (export_schema(schema, &(size_t){0}, out)) return HR_OK;
    if (out->release) release_schema(out);
    return hr_fail_memory(err, "an Arrow export");
}

hr_status hr_batch_export(hr_batch *batch, struct ArrowArray *array, struct ArrowSchema *schema,
                          hr_error *err) {
    if (array) array->release = NULL;
    if (schema) schema->release = NULL;
    if (!batch || !array) return hr_fail(err, HR_INVALID, "exporting needs a batch and an array");
    hr_status status =
        export_array(batch, &(size_t){0}, array) ? HR_OK : hr_fail_memory(err, "an Arrow export");
    if (status == HR_OK && schema) status = hr_schema_export(batch->schema, schema, err);
    if (status != HR_OK && array->release) release_array(array);
    return status;
}
