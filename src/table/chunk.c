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
    hr_parcel_drop(&self->failure);
    free(self);
}

hr_holding *hr_holding_new(size_t room) {
    return calloc(1, sizeof(hr_holding) + room * sizeof(hr_chunk *));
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

hr_status hr_holding_fill(hr_holding *holding, const hr_table *table,
                          const struct ArrowSchema *schema, hr_array *batch, hr_error *err) {
    int64_t rows = 0;
    for (size_t i = 0; i < holding->count; i++)
        rows += hr_table_chunk_rows(table, holding->chunks[i]->number);
    hr_status status = check(table, rows, schema, batch, err);
    hr_range part = {0};
    for (size_t i = 0; status == HR_OK && i < holding->count; i++) {
        hr_chunk *chunk = holding->chunks[i];
        part = (hr_range){part.start + part.count, hr_table_chunk_rows(table, chunk->number)};
        status = hr_array_share(batch, part, &chunk->array, err);
    }
    batch->release(batch);
    if (status == HR_OK) return HR_OK;
    return hr_context(err, status, "the chunk from row %" PRId64,
                      hr_table_starts(table)[holding->chunks[0]->number]);
}

const hr_chunk *hr_holding_find(const hr_holding *holding, int64_t number) {
    hr_chunk *const *found = holding->chunks;
    for (size_t left = holding->count; left > 1; left -= left / 2)
        found += found[left / 2]->number <= number ? left / 2 : 0;
    return holding->count && (*found)->number == number ? *found : NULL;
}

void hr_holding_free(void *holding) {
    hr_holding *self = holding;
    for (size_t i = 0; self && i < self->count; i++) hr_chunk_release(self->chunks[i]);
    free(self);
}
