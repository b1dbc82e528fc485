#include "table/computed.h"

#include "table/builder.h"
#include "table/table.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* A stream whose chunks have all been made. The first stays for as long as the stream, because the
 * schema borrows the names of its columns. */
typedef struct chunk_stream {
    hr_computed *first;
    struct ArrowSchema schema;
    size_t next;
    size_t count;
    hr_array chunks[];
} chunk_stream;

static hr_computed *retain(hr_computed *computed) {
    hr_refs_add(&computed->refs);
    return computed;
}

void hr_computed_release(hr_computed *computed) {
    if (computed && hr_refs_drop(&computed->refs)) computed->ops->destroy(computed);
}

static void release_column(hr_array *array) {
    hr_computed_release(hr_computed_column_of(array)->owner);
    array->release = NULL;
}

hr_status hr_computed_check(const hr_arrow_type *type, const hr_array *array, hr_error *err) {
    if (array->release == release_column) {
        const hr_computed_column *column = hr_computed_column_of(array);
        const hr_arrow_type *lists = type->children;
        if (lists->layout == (column->width ? HR_FIXED_LISTS : HR_LISTS) &&
            lists->width == (column->width ? column->width : 8) &&
            strcmp(lists->children->format, hr_types[column->type].format) == 0)
            return HR_OK;
    }
    return hr_fail(err, HR_DATA, "an array is not the computed column that its type describes");
}

static hr_status describe(const hr_computed_column *column, struct ArrowSchema *out,
                          hr_error *err) {
    char lists[32] = "+L";
    if (column->width) snprintf(lists, sizeof lists, "+w:%" PRId64, column->width);
    HR_TRY(hr_arrow_schema_make(out, HR_COMPUTED_FORMAT, column->name, 1, err));
    HR_TRY(hr_arrow_schema_make(out->children[0], lists, "", 1, err));
    return hr_arrow_schema_make(out->children[0]->children[0], hr_types[column->type].format,
                                "item", 0, err);
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out) {
    chunk_stream *self = stream->private_data;
    *out = self->schema;
    self->schema.release = NULL;
    return out->release ? 0 : EINVAL;
}

static int get_next(struct ArrowArrayStream *stream, hr_array *out) {
    chunk_stream *self = stream->private_data;
    *out = self->next < self->count ? self->chunks[self->next++] : (hr_array){0};
    return 0;
}

static void release_stream(struct ArrowArrayStream *stream) {
    chunk_stream *self = stream->private_data;
    for (hr_array *chunk = self->chunks + self->next; chunk < self->chunks + self->count; chunk++)
        if (chunk->release) chunk->release(chunk);
    if (self->schema.release) self->schema.release(&self->schema);
    hr_computed_release(self->first);
    free(self);
    stream->release = NULL;
}

static hr_computed_column *find_column(const hr_computed *computed, const char *name) {
    for (size_t i = 0; i < computed->n_columns; i++)
        if (strcmp(computed->columns[i].name, name) == 0) return &computed->columns[i];
    return NULL;
}

/* names: NULL for all columns. */
static hr_status add_chunk(chunk_stream *self, hr_computed *computed, hr_range rows,
                           const char *const *names, size_t n_names, hr_error *err) {
    if (rows.start < 0 || rows.count < 0 || rows.count > computed->rows - rows.start)
        return hr_fail(err, HR_INVALID, "a part has rows that its table lacks");
    bool is_first = !self->first;
    if (is_first) self->first = retain(computed);
    if (is_first) HR_TRY(hr_arrow_schema_make(&self->schema, "+s", "", n_names, err));
    hr_array *chunk = &self->chunks[self->count++];
    HR_TRY(hr_array_make(chunk, rows.count, 1, n_names, err));
    for (size_t i = 0; i < n_names; i++) {
        hr_computed_column *column =
            names ? find_column(computed, names[i]) : &computed->columns[i];
        if (!column) return hr_fail(err, HR_INVALID, "a part lacks one of the columns");
        retain(computed);
        *chunk->children[i] = (hr_array){.length = rows.count,
                                         .offset = rows.start,
                                         .release = release_column,
                                         .private_data = column};
        if (is_first) HR_TRY(describe(column, self->schema.children[i], err));
    }
    return HR_OK;
}

static hr_status new_stream(size_t room, struct ArrowArrayStream *out, hr_error *err) {
    *out = (struct ArrowArrayStream){.get_schema = get_schema, .get_next = get_next};
    out->private_data = calloc(1, sizeof(chunk_stream) + room * sizeof(hr_array));
    if (!out->private_data) return hr_fail_memory(err, "a table");
    out->release = release_stream;
    return HR_OK;
}

hr_status hr_computed_table(hr_computed *computed, hr_table **out, hr_error *err) {
    *out = NULL;
    struct ArrowArrayStream stream;
    HR_TRY(new_stream(1, &stream, err));
    hr_status status = add_chunk(stream.private_data, computed, (hr_range){0, computed->rows}, NULL,
                                 computed->n_columns, err);
    if (status == HR_OK) return hr_table_from_stream(&stream, out, err);
    release_stream(&stream);
    return status;
}

hr_status hr_computed_stream(const hr_computed_part *parts, size_t n_parts,
                             const char *const *names, size_t n_names, struct ArrowArrayStream *out,
                             hr_error *err) {
    HR_TRY(new_stream(n_parts, out, err));
    hr_status status = HR_OK;
    for (size_t i = 0; status == HR_OK && i < n_parts; i++) {
        const hr_array *column = parts[i].table->resident->chunks[0]->array.children[0];
        status = add_chunk(out->private_data, hr_computed_column_of(column)->owner, parts[i].rows,
                           names, n_names, err);
    }
    if (status != HR_OK) release_stream(out);
    return status;
}
