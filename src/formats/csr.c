/* Rows of a stored CSR matrix. Neighbours are read together, in strides that stay in the cache
 * while their indices are checked and narrowed. */
#include "base/options.h"
#include "fields/sparse_row.h"
#include "formats/sparse.h"
#include "formats/stored.h"

#include <inttypes.h>

enum {
    STRIDE = 1 << 15, /* entries, unless one row has more */
};

typedef struct csr_reader {
    hr_csr matrix;
    hr_sparse sparse;
    hr_reader indices;
    hr_reader values;
    hr_bytes stored; /* a stride's indices, and later its values, as in the file */
    hr_bytes checked;
} csr_reader;

/* Selected rows that are neighbours in the matrix. */
typedef struct stride {
    int64_t position; /* of the first, in the selection */
    int64_t count;
    const int64_t *offsets; /* the matrix's, from that row on */
    hr_stored_range entries;
} stride;

static hr_status name_row(const csr_reader *self, const stride *rows, int64_t entry,
                          hr_status status, hr_error *err) {
    int64_t i = 0;
    while (i + 1 < rows->count && rows->offsets[i + 1] <= entry) i++;
    return hr_context(err, status, "row %" PRId64, self->sparse.selection.rows[rows->position + i]);
}

static hr_status read_part(csr_reader *self, hr_reader *reader, const stride *rows, char *to,
                           hr_error *err) {
    hr_status status = hr_reader_read(reader, &rows->entries, 1, to, err);
    return status == HR_OK ? HR_OK : name_row(self, rows, reader->failed_row, status, err);
}

static hr_status read_stored(csr_reader *self, hr_reader *reader, const stride *rows,
                             hr_error *err) {
    self->stored.size = 0;
    if (!hr_bytes_extend(&self->stored, (size_t)rows->entries.count * reader->number_size))
        return hr_fail_memory(err, "sparse rows");
    return read_part(self, reader, rows, self->stored.data, err);
}

static hr_status check_indices(csr_reader *self, const stride *rows, hr_error *err) {
    size_t count = (size_t)rows->entries.count;
    self->checked.size = 0;
    int32_t *checked = hr_bytes_extend(&self->checked, count * sizeof *checked);
    if (!checked) return hr_fail_memory(err, "sparse rows");
    hr_type type = self->indices.array.type;
    size_t good = hr_read_indices(checked, self->stored.data, type, count, self->matrix.columns);
    if (good == count) return HR_OK;
    const char *bad = self->stored.data + good * self->indices.number_size;
    return name_row(self, rows, rows->entries.first + (int64_t)good,
                    hr_fail_index(bad, type, self->matrix.columns, err), err);
}

/* Copies indices of 2 or 4 bytes in one pass, which compilers vectorise. Returns false if one is
 * not from 0 to `last`. */
HR_ALWAYS_INLINE bool narrow(uint16_t *to, const char *from, size_t count, uint16_t last,
                             size_t size) {
    uint32_t high = 0;
    uint16_t excess = 0;
    for (size_t i = 0; i < count; i++) {
        uint16_t small = 0;
        uint32_t wide = 0;
        memcpy(size == sizeof small ? (void *)&small : (void *)&wide, from + i * size, size);
        uint16_t index = small | (uint16_t)wide;
        to[i] = index;
        high |= wide;
        excess |= index > last ? 1 : 0;
    }
    return high <= UINT16_MAX && !excess;
}

static hr_status keep_indices(csr_reader *self, const stride *rows, int64_t first, hr_error *err) {
    size_t count = (size_t)rows->entries.count;
    if (self->sparse.index_type != HR_UINT16) {
        HR_TRY(check_indices(self, rows, err));
        memcpy((int32_t *)self->sparse.indices + first, self->checked.data,
               count * sizeof(int32_t));
        return HR_OK;
    }
    uint16_t *to = (uint16_t *)self->sparse.indices + first;
    uint16_t last = (uint16_t)(self->matrix.columns - 1);
    hr_type type = self->indices.array.type;
    bool fits = (type == HR_UINT16 && narrow(to, self->stored.data, count, last, 2)) ||
                (type == HR_INT32 && narrow(to, self->stored.data, count, last, 4));
    if (fits && self->matrix.columns) return HR_OK;
    HR_TRY(check_indices(self, rows, err));
    narrow(to, self->checked.data, count, last, 4);
    return HR_OK;
}

static hr_status keep_all(csr_reader *self, const stride *rows, hr_error *err) {
    hr_sparse *sparse = &self->sparse;
    int64_t *offsets = sparse->offsets + rows->position;
    HR_TRY(keep_indices(self, rows, *offsets, err));
    for (int64_t i = 1; i <= rows->count; i++)
        offsets[i] = *offsets + (rows->offsets[i] - *rows->offsets);
    char *values = sparse->values + (size_t)*offsets * self->values.number_size;
    return read_part(self, &self->values, rows, values, err);
}

HR_ALWAYS_INLINE void keep_selected(const csr_reader *self, const stride *rows, size_t size) {
    const hr_sparse sparse = self->sparse; /* a copy, which no store to the entries can alias */
    const int32_t *indices = (const int32_t *)self->checked.data;
    const char *values = self->stored.data;
    int64_t kept = sparse.offsets[rows->position];
    for (int64_t row = 0, i = 0; row < rows->count; row++) {
        /* Each is written and perhaps overwritten, which costs less than a missed branch. */
        for (int64_t end = rows->offsets[row + 1] - *rows->offsets; i < end; i++) {
            int32_t index = hr_index_of(&sparse.columns, indices[i]);
            hr_sparse_set(&sparse, kept, index, values + (size_t)i * size, size);
            kept += index >= 0;
        }
        sparse.offsets[rows->position + row + 1] = kept;
    }
}

static hr_status read_stride(csr_reader *self, const stride *rows, hr_error *err) {
    const hr_selection *selection = &self->sparse.selection;
    HR_TRY(read_stored(self, &self->indices, rows, err));
    if (!selection->columns && selection->width >= self->matrix.columns)
        return keep_all(self, rows, err);
    HR_TRY(check_indices(self, rows, err));
    HR_TRY(read_stored(self, &self->values, rows, err));
    HR_BY_SIZE(self->sparse.value_size, keep_selected, self, rows);
    return HR_OK;
}

static stride stride_from(const csr_reader *self, int64_t position) {
    const hr_selection *selection = &self->sparse.selection;
    const int64_t *rows = selection->rows + position;
    const int64_t *offsets = self->matrix.offsets + *rows;
    int64_t count = 1;
    while (position + count < selection->n_rows && rows[count] == *rows + count &&
           offsets[count + 1] - *offsets <= STRIDE)
        count++;
    return (stride){position, count, offsets, {*offsets, offsets[count] - *offsets}};
}

/* Checks the offsets of the selected rows, and makes room for all of their entries. */
static hr_status reserve(csr_reader *self, hr_error *err) {
    const hr_selection *selection = &self->sparse.selection;
    int64_t stored = self->indices.array.rows < self->values.array.rows ? self->indices.array.rows
                                                                        : self->values.array.rows;
    int64_t total = 0;
    for (int64_t i = 0, least = 0; i < selection->n_rows; i++) {
        const int64_t *offsets = self->matrix.offsets + selection->rows[i];
        if (offsets[0] < least || offsets[1] < offsets[0] || offsets[1] > stored)
            return hr_fail(err, HR_DATA,
                           "row %" PRId64 ": its offsets, %" PRId64 " and %" PRId64
                           ", must not decrease or exceed %" PRId64 " entries",
                           selection->rows[i], offsets[0], offsets[1], stored);
        total += offsets[1] - offsets[0];
        least = offsets[1];
    }
    return hr_sparse_reserve(&self->sparse, total, err);
}

static hr_status read_rows(csr_reader *self, const hr_csr *given, const hr_selection *selection,
                           hr_error *err) {
    hr_csr *matrix = &self->matrix;
    HR_TRY(hr_options_read(matrix, sizeof *matrix, given, "hr_csr", err));
    HR_TRY(hr_check_range("rows", matrix->rows, 0, matrix->offsets ? INT64_MAX : 0, err));
    HR_TRY(hr_check_range("columns", matrix->columns, 0, INT32_MAX, err));
    HR_TRY(hr_reader_open(&self->indices, matrix->indices, err));
    HR_TRY(hr_reader_open(&self->values, matrix->values, err));
    if (self->indices.array.columns != 1 || self->values.array.columns != 1 ||
        hr_types[self->indices.array.type].kind == 'f')
        return hr_fail(err, HR_INVALID, "CSR has one column of integers, and one of values");
    HR_TRY(hr_sparse_begin(&self->sparse, selection, matrix->rows, matrix->columns,
                           self->values.array.type, err));
    HR_TRY(reserve(self, err));
    for (int64_t position = 0; position < self->sparse.selection.n_rows;) {
        stride rows = stride_from(self, position);
        HR_TRY(read_stride(self, &rows, err));
        position += rows.count;
    }
    return HR_OK;
}

hr_status hr_sparse_from_csr(const hr_csr *matrix, const hr_selection *selection,
                             struct ArrowArray *array, struct ArrowSchema *schema, hr_error *err) {
    csr_reader self = {0};
    hr_status status = read_rows(&self, matrix, selection, err);
    hr_reader_close(&self.indices);
    hr_reader_close(&self.values);
    hr_bytes_free(&self.stored);
    hr_bytes_free(&self.checked);
    return hr_sparse_end(&self.sparse, status, array, schema, err);
}
