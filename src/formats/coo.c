/* Grouping entries by row, with a counting sort.
 *
 * Each piece is converted to narrower types at once, while it is in the cache, so that its reader
 * can reuse the memory. Consecutive entries mostly have the same row, so we sort runs of entries.
 */
#include "formats/sparse.h"
#include "os/buffer_cache.h"

typedef struct run {
    int64_t row; /* its position in the selection */
    int64_t count;
} run;

/* A piece's selected entries. */
typedef struct block {
    char *indices;
    char *values;
    size_t n_runs;
} block;

typedef struct grouper {
    hr_sparse sparse;
    hr_index_map rows;
    hr_bytes runs;
    hr_bytes blocks;
} grouper;

/* to: a copy, which no store to the entries can alias. */
HR_ALWAYS_INLINE hr_status narrow(grouper *self, hr_coo_piece piece, hr_sparse to, block *made,
                                  hr_error *err, size_t size) {
    for (int64_t i = 0, kept = 0; i < piece.count;) {
        int64_t id = piece.rows[i];
        run next = {hr_index_of(&self->rows, id), 0};
        /* Each is written and perhaps overwritten, which costs less than a missed branch. */
        for (; i < piece.count && piece.rows[i] == id; i++) {
            int32_t index = hr_index_of(&to.columns, piece.columns[i]);
            hr_sparse_set(&to, kept + next.count, index,
                          (const char *)piece.values + (size_t)i * size, size);
            next.count += index >= 0;
        }
        if (next.row < 0 || next.count == 0) continue;
        HR_TRY(hr_bytes_append(&self->runs, &next, sizeof next, err));
        made->n_runs++;
        kept += next.count;
        to.offsets[next.row + 1] += next.count;
    }
    return HR_OK;
}

static hr_status add_piece(grouper *self, hr_coo_piece piece, hr_error *err) {
    if (piece.count < 0 || (piece.count && !(piece.rows && piece.columns && piece.values)))
        return hr_fail(err, HR_INVALID, "a piece lacks its entries");
    block *made = hr_bytes_extend(&self->blocks, sizeof *made);
    if (!made) return hr_fail_memory(err, "sparse rows");
    hr_sparse to = self->sparse;
    hr_status status = hr_sparse_reserve(&to, piece.count, err);
    *made = (block){to.indices, to.values, 0};
    return status == HR_OK ? HR_BY_SIZE(to.value_size, narrow, self, piece, to, made, err) : status;
}

/* Each row's end is at first its count, then its start, and rises as its entries are written. */
static hr_status write_runs(grouper *self, hr_error *err) {
    hr_sparse *sparse = &self->sparse;
    int64_t *ends = sparse->offsets + 1;
    int64_t total = 0;
    for (int64_t row = 0; row < sparse->selection.n_rows; row++) {
        int64_t count = ends[row];
        ends[row] = total;
        total += count;
    }
    HR_TRY(hr_sparse_reserve(sparse, total, err));
    size_t index_size = hr_types[sparse->index_type].size;
    size_t value_size = sparse->value_size;
    const run *each = (const run *)self->runs.data;
    for (size_t i = 0; i < self->blocks.size / sizeof(block); i++) {
        for (block from = ((block *)self->blocks.data)[i]; from.n_runs--; each++) {
            size_t at = (size_t)ends[each->row];
            size_t count = (size_t)each->count;
            memcpy(sparse->indices + at * index_size, from.indices, count * index_size);
            memcpy(sparse->values + at * value_size, from.values, count * value_size);
            from.indices += count * index_size;
            from.values += count * value_size;
            ends[each->row] += each->count;
        }
    }
    return HR_OK;
}

static hr_status group(grouper *self, hr_coo_reader *read, void *context, hr_error *err) {
    if (!read) return hr_fail(err, HR_INVALID, "hr_sparse_from_coo needs a reader");
    const hr_selection *selection = &self->sparse.selection;
    HR_TRY(hr_index_map_make(&self->rows, selection->rows, (int32_t)selection->n_rows, err));
    for (;;) {
        hr_coo_piece piece = {0};
        hr_status status = read(context, &piece, err);
        if (status != HR_OK) return status == HR_END ? write_runs(self, err) : status;
        HR_TRY(add_piece(self, piece, err));
    }
}

hr_status hr_sparse_from_coo(hr_coo_reader *read, void *context, hr_type type,
                             const hr_selection *selection, struct ArrowArray *array,
                             struct ArrowSchema *schema, hr_error *err) {
    grouper self = {0};
    hr_status status = hr_sparse_begin(&self.sparse, selection, INT64_MAX, INT64_MAX, type, err);
    if (status == HR_OK) status = group(&self, read, context, err);
    for (size_t i = 0; i < self.blocks.size / sizeof(block); i++) {
        hr_buffer_cache_return(((block *)self.blocks.data)[i].indices);
        hr_buffer_cache_return(((block *)self.blocks.data)[i].values);
    }
    hr_bytes_free(&self.blocks);
    hr_bytes_free(&self.runs);
    hr_index_map_free(&self.rows);
    return hr_sparse_end(&self.sparse, status, array, schema, err);
}
