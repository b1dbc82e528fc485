#include "formats/sparse.h"

#include "base/options.h"
#include "os/buffer_cache.h"
#include "table/builder.h"

#include <stdlib.h>

static hr_status check_selection(const hr_selection *selection, int64_t rows, int64_t columns,
                                 hr_error *err) {
    HR_TRY(hr_check_range("n_rows", selection->n_rows, 0, selection->rows ? INT32_MAX : 0, err));
    HR_TRY(hr_check_range("width", selection->width, 1, INT32_MAX, err));
    for (int64_t i = 0; selection->rows && i < selection->n_rows; i++)
        HR_TRY(hr_check_range("the next of the rows", selection->rows[i],
                              i ? selection->rows[i - 1] + 1 : 0, rows - 1, err));
    for (int64_t i = 0; selection->columns && i < selection->width; i++)
        HR_TRY(hr_check_range("a column", selection->columns[i], -1, columns - 1, err));
    return HR_OK;
}

hr_status hr_sparse_begin(hr_sparse *sparse, const hr_selection *selection, int64_t rows,
                          int64_t columns, hr_type type, hr_error *err) {
    *sparse = (hr_sparse){.value_type = type};
    hr_selection *ours = &sparse->selection;
    HR_TRY(hr_options_read(ours, sizeof *ours, selection, "hr_selection", err));
    HR_TRY(check_selection(ours, rows, columns, err));
    if (type < HR_INT8 || type > HR_FLOAT64)
        return hr_fail(err, HR_INVALID, "a matrix's type must be numeric");
    sparse->value_size = hr_types[type].size;
    sparse->index_type = ours->width <= UINT16_MAX + 1 ? HR_UINT16 : HR_INT32;
    sparse->offsets = calloc((size_t)ours->n_rows + 1, sizeof *sparse->offsets);
    if (!sparse->offsets) return hr_fail_memory(err, "sparse rows");
    return hr_index_map_make(&sparse->columns, ours->columns, (int32_t)ours->width, err);
}

hr_status hr_sparse_reserve(hr_sparse *sparse, int64_t entries, hr_error *err) {
    sparse->room = entries;
    if (entries < INT64_MAX / 16) {
        sparse->indices = hr_buffer_cache_take((size_t)entries * hr_types[sparse->index_type].size);
        sparse->values = hr_buffer_cache_take((size_t)entries * sparse->value_size);
    }
    return sparse->indices && sparse->values ? HR_OK : hr_fail_memory(err, "sparse rows");
}

/* If it has much more room than it needs, it moves. memory: taken, and set to NULL. */
static hr_status export_member(const hr_sparse *sparse, char **memory, hr_type type, hr_array *out,
                               hr_error *err) {
    int64_t count = sparse->offsets[sparse->selection.n_rows];
    HR_TRY(hr_array_make(out, count, 2, 0, err));
    size_t size = (size_t)count * hr_types[type].size;
    char *fitted = count < sparse->room / 2 ? hr_buffer_cache_take(size) : NULL;
    if (fitted) {
        memcpy(fitted, *memory, size);
        hr_buffer_cache_return(*memory);
    }
    hr_array_give(out, 1, fitted ? fitted : *memory);
    *memory = NULL;
    return HR_OK;
}

static hr_status export_array(hr_sparse *sparse, hr_array *out, hr_error *err) {
    HR_TRY(hr_array_make(out, sparse->selection.n_rows, 2, 1, err));
    hr_array *pairs = out->children[0];
    HR_TRY(hr_array_make(pairs, sparse->offsets[out->length], 1, 2, err));
    HR_TRY(export_member(sparse, &sparse->indices, sparse->index_type, pairs->children[0], err));
    HR_TRY(export_member(sparse, &sparse->values, sparse->value_type, pairs->children[1], err));
    hr_array_give(out, 1, sparse->offsets);
    sparse->offsets = NULL;
    return HR_OK;
}

static hr_status export_schema(const hr_sparse *sparse, struct ArrowSchema *out, hr_error *err) {
    HR_TRY(hr_arrow_schema_make(out, "+L", "", 1, err));
    HR_TRY(hr_arrow_schema_make(out->children[0], "+s", "item", 2, err));
    struct ArrowSchema **members = out->children[0]->children;
    HR_TRY(hr_arrow_schema_make(members[0], hr_types[sparse->index_type].format, "index", 0, err));
    return hr_arrow_schema_make(members[1], hr_types[sparse->value_type].format, "value", 0, err);
}

hr_status hr_sparse_end(hr_sparse *sparse, hr_status status, struct ArrowArray *array,
                        struct ArrowSchema *schema, hr_error *err) {
    if (array) array->release = NULL;
    if (schema) schema->release = NULL;
    if (status == HR_OK && (!array || !schema))
        status = hr_fail(err, HR_INVALID, "sparse rows need an output array and schema");
    if (status == HR_OK) status = export_array(sparse, array, err);
    if (status == HR_OK) status = export_schema(sparse, schema, err);
    if (status != HR_OK && array && array->release) array->release(array);
    if (status != HR_OK && schema && schema->release) schema->release(schema);
    hr_index_map_free(&sparse->columns);
    free(sparse->offsets);
    free(sparse->indices);
    free(sparse->values);
    return status;
}
