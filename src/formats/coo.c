/* Grouping entries by row, with a counting sort. */
#include "formats/sparse.h"

/* Entries mostly come in runs of one row, for which it is looked up once. */
static int64_t end_of_run(const hr_coo_piece *piece, int64_t first) {
    int64_t end = first + 1;
    while (end < piece->count && piece->rows[end] == piece->rows[first]) end++;
    return end;
}

static void count_entries(const hr_sparse *sparse, const hr_places *rows, const hr_coo_piece *piece,
                          int64_t *counts) {
    for (int64_t i = 0, end; i < piece->count; i = end) {
        end = end_of_run(piece, i);
        int32_t row = hr_place_of(rows, piece->rows[i]);
        int64_t count = 0;
        for (; row >= 0 && i < end; i++)
            count += hr_place_of(&sparse->columns, piece->columns[i]) >= 0;
        if (count) counts[row] += count;
    }
}

HR_ALWAYS_INLINE void place_entries(const hr_sparse *sparse, const hr_places *rows,
                                    const hr_coo_piece *piece, int64_t *next, size_t size) {
    const hr_sparse ours = *sparse; /* a copy, which no store to the entries can alias */
    const char *values = piece->values;
    for (int64_t i = 0, end; i < piece->count; i = end) {
        end = end_of_run(piece, i);
        int32_t row = hr_place_of(rows, piece->rows[i]);
        if (row < 0) continue;
        int64_t entry = next[row];
        for (; i < end; i++) {
            int32_t index = hr_place_of(&ours.columns, piece->columns[i]);
            if (index >= 0) hr_sparse_set(&ours, entry++, index, values + (size_t)i * size, size);
        }
        next[row] = entry;
    }
}

static hr_status group(hr_sparse *sparse, hr_places *rows, const hr_coo_piece *pieces,
                       size_t n_pieces, hr_error *err) {
    for (size_t i = 0; i < n_pieces; i++)
        if (!pieces || pieces[i].count < 0 ||
            (pieces[i].count && !(pieces[i].rows && pieces[i].columns && pieces[i].values)))
            return hr_fail(err, HR_INVALID, "piece %zu lacks its entries", i);
    int64_t n_rows = sparse->selection.n_rows;
    HR_TRY(hr_places_make(rows, sparse->selection.rows, (int32_t)n_rows, err));
    /* Each row's end is at first its count, then its start, and rises as its entries are placed. */
    int64_t *ends = sparse->offsets + 1;
    for (size_t i = 0; i < n_pieces; i++) count_entries(sparse, rows, &pieces[i], ends);
    int64_t total = 0;
    for (int64_t row = 0; row < n_rows; row++) {
        int64_t count = ends[row];
        ends[row] = total;
        total += count;
    }
    HR_TRY(hr_sparse_reserve(sparse, total, err));
    for (size_t i = 0; i < n_pieces; i++)
        HR_BY_SIZE(sparse->value_size, place_entries, sparse, rows, &pieces[i], ends);
    return HR_OK;
}

hr_status hr_sparse_from_coo(const hr_coo_piece *pieces, size_t n_pieces, hr_type type,
                             const hr_selection *selection, struct ArrowArray *array,
                             struct ArrowSchema *schema, hr_error *err) {
    hr_sparse sparse;
    hr_places rows = {0};
    hr_status status = hr_sparse_begin(&sparse, selection, INT64_MAX, INT64_MAX, type, err);
    if (status == HR_OK) status = group(&sparse, &rows, pieces, n_pieces, err);
    hr_places_free(&rows);
    return hr_sparse_end(&sparse, status, array, schema, err);
}
