#include "fields/scan.h"

#include "fields/categories.h"
#include "pool/source.h"

typedef struct scan {
    const hr_table *table;
    const hr_step *root;
    size_t members[HR_MAX_NESTING + 1]; /* the path to the step that is being visited */
} scan;

static bool needs_values(const hr_step *step) {
    for (size_t i = 0; i < step->n_children; i++)
        if (needs_values(&step->children[i])) return true;
    return step->categories && step->from->layout != HR_NULLS;
}

/* Gives the chunk to the step and its descendants. depth: the number of structs above the step. */
static hr_status add_chunk(scan *self, const hr_step *step, size_t depth, const hr_array *chunk,
                           hr_error *err) {
    if (step->categories)
        return hr_categories_add(step->categories, &self->table->type, self->members, chunk, err);
    bool is_struct = step->from->layout == HR_STRUCTS;
    for (size_t i = 0; !step->has_inputs && i < step->n_children; i++) {
        if (is_struct) self->members[depth] = step->children[i].member;
        HR_TRY(add_chunk(self, &step->children[i], depth + is_struct, chunk, err));
    }
    return HR_OK;
}

static hr_status scan_resident(scan *self, hr_error *err) {
    for (int64_t i = 0; i < self->table->n_chunks; i++) {
        const hr_array *chunk = &self->table->resident->chunks[i]->array;
        if (chunk->length) HR_TRY(add_chunk(self, self->root, 0, chunk, err));
    }
    return HR_OK;
}

static hr_status scan_request(scan *self, const hr_read_request *request, hr_error *err) {
    hr_array rows;
    hr_error failure;
    hr_status status = hr_table_read(self->table, request, &rows, &failure);
    if (status == HR_OK) {
        status = add_chunk(self, self->root, 0, &rows, err);
        rows.release(&rows);
        return status;
    }
    if (status != HR_INTERRUPTED) status = hr_callback_failure(status, &failure);
    failure.status = status;
    hr_name_chunks(&failure, request->chunks[0], request->chunks[request->n_chunks - 1]);
    if (err) *err = failure;
    return hr_context(err, status, "finding the categories");
}

/* numbers: an empty buffer, which the caller frees. */
static hr_status scan_lazy(scan *self, hr_bytes *numbers, hr_error *err) {
    const hr_table *table = self->table;
    hr_read_request request = {.struct_size = sizeof request};
    for (int64_t i = 0; i < table->n_chunks; i++) {
        int64_t rows = hr_table_chunk_rows(table, i);
        if (rows == 0) continue;
        HR_TRY(hr_bytes_append(numbers, &i, sizeof i, err));
        request.chunks = (const int64_t *)numbers->data;
        request.n_chunks++;
        request.rows += rows;
        bool is_last = hr_table_starts(table)[i + 1] == hr_table_rows(table);
        if (request.rows < table->load_rows && !is_last) continue;
        HR_TRY(scan_request(self, &request, err));
        request = (hr_read_request){.struct_size = sizeof request};
        numbers->size = 0;
    }
    return HR_OK;
}

static hr_status finish(const hr_step *step, hr_error *err) {
    for (size_t i = 0; i < step->n_children; i++) HR_TRY(finish(&step->children[i], err));
    return step->categories ? hr_categories_finish(step->categories, err) : HR_OK;
}

hr_status hr_steps_scan(const hr_step *root, const hr_table *table, hr_error *err) {
    if (!needs_values(root)) return HR_OK;
    scan self = {.table = table, .root = root};
    hr_bytes numbers = {0};
    hr_status status =
        table->resident ? scan_resident(&self, err) : scan_lazy(&self, &numbers, err);
    hr_bytes_free(&numbers);
    return status == HR_OK ? finish(root, err) : status;
}
