#include "table/builder.h"
#include "table/table.h"

#include <inttypes.h>
#include <stdlib.h>

hr_chunk *hr_chunk_new(int64_t number) {
    hr_chunk *chunk = malloc(sizeof *chunk);
    if (chunk) *chunk = (hr_chunk){.refs = 1, .number = number};
    return chunk;
}

hr_chunk *hr_chunk_retain(hr_chunk *chunk) {
    hr_refs_add(&chunk->refs);
    return chunk;
}

void hr_chunk_release(void *chunk) {
    hr_chunk *self = chunk;
    if (!self || !hr_refs_drop(&self->refs)) return;
    if (self->array.release) self->array.release(&self->array);
    hr_owned_ptr_drop(&self->failure);
    free(self);
}

hr_chunk_set *hr_chunk_set_new(size_t room) {
    return calloc(1, sizeof(hr_chunk_set) + room * sizeof(hr_chunk *));
}

static hr_status check(const hr_table *table, int64_t rows, const struct ArrowSchema *schema,
                       const hr_array *batch, hr_error *err) {
    hr_arrow_type type;
    hr_status status = hr_arrow_type_parse(schema, &type, err);
    if (status == HR_OK && !hr_arrow_type_equals(&type, &table->type))
        status = hr_fail(err, HR_DATA, "its types are not the table's");
    hr_arrow_type_free(&type);
    HR_TRY(status);
    if (batch->length == rows) return hr_array_check(&table->type, batch, err);
    return hr_fail(err, HR_DATA, "it has %" PRId64 " rows, and should have %" PRId64, batch->length,
                   rows);
}

hr_status hr_chunk_set_fill(hr_chunk_set *chunk_set, const hr_table *table,
                            const struct ArrowSchema *schema, hr_array *batch, hr_error *err) {
    int64_t rows = 0;
    for (size_t i = 0; i < chunk_set->count; i++)
        rows += hr_table_chunk_rows(table, chunk_set->chunks[i]->number);
    hr_status status = check(table, rows, schema, batch, err);
    hr_range part = {0};
    for (size_t i = 0; status == HR_OK && i < chunk_set->count; i++) {
        hr_chunk *chunk = chunk_set->chunks[i];
        part = (hr_range){part.start + part.count, hr_table_chunk_rows(table, chunk->number)};
        status = hr_array_share(batch, part, &chunk->array, err);
    }
    batch->release(batch);
    if (status == HR_OK) return HR_OK;
    return hr_context(err, status, "the chunk from row %" PRId64,
                      hr_table_starts(table)[chunk_set->chunks[0]->number]);
}

const hr_chunk *hr_chunk_set_find(const hr_chunk_set *chunk_set, int64_t number) {
    hr_chunk *const *found = chunk_set->chunks;
    for (size_t left = chunk_set->count; left > 1; left -= left / 2)
        found += found[left / 2]->number <= number ? left / 2 : 0;
    return chunk_set->count && (*found)->number == number ? *found : NULL;
}

void hr_chunk_set_free(void *chunk_set) {
    hr_chunk_set *self = chunk_set;
    for (size_t i = 0; self && i < self->count; i++) hr_chunk_release(self->chunks[i]);
    free(self);
}
