/* Rows of a stored dense matrix. All are read at once, since one chunk may have part of each. */
#include "formats/sparse.h"
#include "formats/stored.h"

#include <inttypes.h>

typedef struct dense_reader {
    hr_sparse sparse;
    hr_reader reader;
    hr_bytes ranges;
    hr_bytes rows;
} dense_reader;

static hr_status list_ranges(dense_reader *self, hr_error *err) {
    const hr_selection *selection = &self->sparse.selection;
    for (int64_t position = 0; position < selection->n_rows;) {
        hr_stored_range range = {selection->rows[position++], 1};
        for (;
             position < selection->n_rows && selection->rows[position] == range.first + range.count;
             position++)
            range.count++;
        HR_TRY(hr_bytes_append(&self->ranges, &range, sizeof range, err));
    }
    return HR_OK;
}

/* Returns how many entries there are. Until room has been made for them, it only counts. */
HR_ALWAYS_INLINE int64_t pick_entries(const dense_reader *self, size_t size) {
    const hr_sparse sparse = self->sparse; /* a copy, which no store to the entries can alias */
    const int64_t *columns = sparse.selection.columns;
    const char *row = self->rows.data;
    int64_t width = sparse.selection.width;
    if (!columns && width > self->reader.array.columns) width = self->reader.array.columns;
    int64_t kept = 0;
    for (int64_t position = 0; position < sparse.selection.n_rows; row += self->reader.row_size) {
        for (int32_t index = 0; index < width; index++) {
            int64_t column = columns ? columns[index] : index;
            if (column < 0) continue;
            uint64_t bits = 0;
            memcpy(&bits, row + (size_t)column * size, size);
            if (sparse.values) hr_sparse_set(&sparse, kept, index, (const char *)&bits, size);
            kept += bits != 0;
        }
        sparse.offsets[++position] = kept;
    }
    return kept;
}

static hr_status read_rows(dense_reader *self, const hr_stored_array *matrix,
                           const hr_selection *selection, hr_error *err) {
    hr_reader *reader = &self->reader;
    hr_sparse *sparse = &self->sparse;
    HR_TRY(hr_reader_open(reader, matrix, err));
    HR_TRY(hr_sparse_begin(sparse, selection, reader->array.rows, reader->array.columns,
                           reader->array.type, err));
    HR_TRY(list_ranges(self, err));
    char *rows = hr_bytes_extend(&self->rows, (size_t)sparse->selection.n_rows * reader->row_size);
    if (!rows) return hr_fail_memory(err, "dense rows");
    hr_status status = hr_reader_read(reader, (const hr_stored_range *)self->ranges.data,
                                      self->ranges.size / sizeof(hr_stored_range), rows, err);
    if (status != HR_OK) return hr_context(err, status, "row %" PRId64, reader->failed_row);
    /* One more, since a zero is written too, and then overwritten. */
    HR_TRY(hr_sparse_reserve(sparse, HR_BY_SIZE(sparse->value_size, pick_entries, self) + 1, err));
    HR_BY_SIZE(sparse->value_size, pick_entries, self);
    return HR_OK;
}

hr_status hr_sparse_from_dense(const hr_stored_array *matrix, const hr_selection *selection,
                               struct ArrowArray *array, struct ArrowSchema *schema,
                               hr_error *err) {
    dense_reader self = {0};
    hr_status status = read_rows(&self, matrix, selection, err);
    hr_reader_close(&self.reader);
    hr_bytes_free(&self.ranges);
    hr_bytes_free(&self.rows);
    return hr_sparse_end(&self.sparse, status, array, schema, err);
}
