/* Makes a matrix of any bytes, and has it read as CSR, dense and COO, and then batched. Each result
 * is compared with a naive one. Now and then something is damaged, and may then be refused. */
#include "input.h"
#include "target.h"

#include "../c/matrices.h"

#include "batch/types.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
    MOST_ROWS = 8,
    MOST_IN_ROW = 20, /* so that a row's sum fits in any type */
    MOST_CHOSEN = 12,
};

int64_t fuzzed_batches;

static bool is_damaged;
static hr_error err;

static void damage(int64_t *number) {
    static const int64_t far[] = {-1, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, 1LL << 56, 100};
    *number = draw(2) ? *number + draw(7) - 3 : far[draw(COUNT(far))];
    is_damaged = true;
}

static bool has_succeeded(hr_status status) {
    require(status == HR_OK || (is_damaged && (status == HR_DATA || status == HR_INVALID)),
            err.message);
    return status == HR_OK;
}

static hr_type draw_type(hr_type least, hr_type most) {
    return (hr_type)(least + draw(most - least + 1U));
}

static hr_stored_array *draw_storage(const char *numbers, hr_type type, int64_t rows,
                                     int64_t columns) {
    storage how = {.chunk_rows = (int64_t)draw(8) * (columns == 1 ? 5 : 1)};
    how.chunk_columns = draw(2) ? draw((size_t)columns + 2) : 0;
    how.filters = (uint64_t)draw(4);
    how.by_callback = draw(8) == 1;
    hr_stored_array *array = store(numbers, type, rows, columns, how);
    if (array->n_chunks == 0 || draw(8) != 1) return array;
    hr_stored_chunk *chunk = (hr_stored_chunk *)array->chunks + draw((size_t)array->n_chunks);
    off_t at = chunk->offset + draw((size_t)chunk->size + 1);
    switch (draw(7)) {
    case 0: require(ftruncate(array->fd, at) == 0, "truncating"); break;
    case 1: require(pwrite(array->fd, &(char){(char)draw(256)}, 1, at) == 1, "writing"); break;
    case 2: damage(&chunk->offset); break;
    case 3: damage(&chunk->size); break;
    case 4: damage(&array->chunk_rows); break;
    case 5: damage(&array->chunk_columns); break;
    default: chunk->filters = (uint64_t)draw(5); break;
    }
    is_damaged = true;
    return array;
}

static void read_ranges(void) {
    hr_type type = draw_type(HR_INT8, HR_FLOAT64);
    int64_t rows = draw(12);
    int64_t columns = 1 + draw(5);
    size_t row_size = (size_t)columns * hr_types[type].size;
    char *numbers = new_buffer(NULL, (size_t)rows * row_size);
    size_t first = (size_t)draw(2) * (size_t)rows / 2 * row_size; /* the chunks before are zeros */
    for (size_t i = first; i < (size_t)rows * row_size; i++) numbers[i] = (char)(i * 37 + i / 251);
    hr_stored_range ranges[3];
    size_t size = 0;
    char *expected = new_buffer(NULL, COUNT(ranges) * (size_t)rows * row_size);
    for (hr_stored_range *range = ranges; range < ranges + COUNT(ranges); range++) {
        range->first = draw((size_t)rows + 1);
        range->count = draw((size_t)(rows - range->first) + 1);
        memcpy(expected + size, numbers + (size_t)range->first * row_size,
               (size_t)range->count * row_size);
        size += (size_t)range->count * row_size;
    }
    char *found = memset(new_buffer(NULL, size), -1, size);
    hr_stored_array *array = draw_storage(numbers, type, rows, columns);
    if (has_succeeded(hr_stored_read(array, ranges, COUNT(ranges), found, &err)))
        require(is_damaged || memcmp(found, expected, size) == 0, "a range is wrong");
}

/* In a wide matrix, near the ends of the dense kernel's tiles. */
static int64_t draw_column(int64_t columns) {
    int64_t base = columns > 256 ? draw(8) * (columns / 2048 / 7 + 1) * 2048 + columns - 64 : 0;
    return (base + draw(128)) % columns;
}

static matrix draw_matrix(int64_t columns) {
    matrix made = {.rows = 1 + draw(MOST_ROWS)};
    made.index_type = draw_type(columns > 128 ? HR_INT32 : HR_INT8, HR_UINT64);
    made.value_type = draw_type(HR_INT8, HR_FLOAT64);
    made.offsets = new_memory((size_t)(made.rows + 1) * sizeof *made.offsets);
    made.indices = new_memory(sizeof(double[MOST_ROWS][MOST_IN_ROW]));
    made.values = new_memory(sizeof(double[MOST_ROWS][MOST_IN_ROW]));
    for (int64_t row = 0, i = 0; row < made.rows; made.offsets[++row] = i) {
        bool rises = draw(2);
        for (int64_t tries = draw(MOST_IN_ROW); tries--;) {
            made.indices[i] = (double)draw_column(columns);
            made.values[i] = (double)draw(6);
            i += !rises || i == made.offsets[row] || made.indices[i] > made.indices[i - 1];
        }
    }
    return made;
}

static int64_t place_of(const hr_selection *selection, int64_t column) {
    if (!selection->columns) return column < selection->width ? column : -1;
    int64_t slot = selection->width - 1;
    while (slot >= 0 && selection->columns[slot] != column) slot--;
    return slot;
}

static hr_selection draw_selection(const matrix *whole, int64_t columns) {
    int64_t *rows = new_memory(sizeof(int64_t[MOST_ROWS]));
    hr_selection made = {sizeof made, rows, .width = columns};
    for (int64_t row = 0; row < whole->rows; row++)
        if (draw(4) != 1) rows[made.n_rows++] = row;
    if (draw(2)) made.width = draw(4) ? 1 + draw_column(columns + 3) % INT32_MAX : INT32_MAX;
    if (draw(2)) return made;
    int64_t *chosen = new_memory(sizeof(int64_t[MOST_CHOSEN]));
    made.columns = chosen;
    made.width = 0;
    for (int64_t width = 1 + draw(MOST_CHOSEN); made.width < width; made.width++) {
        int64_t column = (int64_t)whole->indices[draw((size_t)whole->offsets[whole->rows] + 1)];
        chosen[made.width] = place_of(&made, column) < 0 ? column : -1;
    }
    return made;
}

static double sum_at(const matrix *whole, int64_t row, int64_t column) {
    double sum = 0;
    for (int64_t i = whole->offsets[row]; i < whole->offsets[row + 1]; i++)
        if (column < 0 || whole->indices[i] == (double)column) sum += whole->values[i];
    return sum;
}

/* The result of a reader. */
static struct ArrowArray result;
static struct ArrowSchema result_type;

static void check_result(hr_status status, const matrix *whole, const hr_selection *selection) {
    if (!has_succeeded(status)) {
        require(!result.release && !result_type.release, "a failure left a result");
        return;
    }
    hr_type index_type = selection->width > 65536 ? HR_INT32 : HR_UINT16;
    struct ArrowSchema **types = result_type.children[0]->children;
    require(*types[0]->format == *hr_types[index_type].format &&
                *types[1]->format == *hr_types[whole->value_type].format,
            "a type is wrong");
    struct ArrowArray **members = result.children[0]->children;
    const int64_t *offsets = result.buffers[1];
    require(result.length == selection->n_rows && offsets[result.length] == members[1]->length,
            "a length is wrong");
    for (int64_t i = 0; i < members[0]->length; i++) {
        double index = number_at(members[0]->buffers[1], index_type, i);
        require(index >= 0 && index < (double)selection->width, "an index is out of range");
    }
    for (int64_t slot = 0, at = 0; !is_damaged && slot < selection->n_rows; slot++) {
        const int64_t *ends = whole->offsets + selection->rows[slot];
        for (int64_t i = ends[0]; i < ends[1]; i++) {
            int64_t index = place_of(selection, (int64_t)whole->indices[i]);
            if (index < 0) continue;
            require(number_at(members[0]->buffers[1], index_type, at) == (double)index &&
                        number_at(members[1]->buffers[1], whole->value_type, at) ==
                            whole->values[i],
                    "an entry is wrong");
            at++;
        }
        require(offsets[slot + 1] == at, "an offset is wrong");
    }
    result.release(&result);
    result_type.release(&result_type);
    fuzzed_batches++;
}

static void read_csr(const matrix *whole, int64_t columns, const hr_selection *selection) {
    int64_t count = whole->offsets[whole->rows];
    size_t size = (size_t)(whole->rows + 1) * sizeof(int64_t);
    int64_t *offsets = memcpy(new_memory(size), whole->offsets, size);
    if (draw(16) == 1) damage(&offsets[draw((size_t)whole->rows + 1)]);
    hr_csr csr = {sizeof csr, whole->rows, columns, .offsets = offsets};
    csr.indices = draw_storage(numbers_as(whole->index_type, whole->indices, count),
                               whole->index_type, count, 1);
    csr.values = draw_storage(numbers_as(whole->value_type, whole->values, count),
                              whole->value_type, count, 1);
    check_result(hr_sparse_from_csr(&csr, selection, &result, &result_type, &err), whole,
                 selection);
}

static void read_dense(const matrix *whole, int64_t columns, const hr_selection *selection) {
    double *cells = new_memory((size_t)(whole->rows * columns) * sizeof *cells);
    for (int64_t i = 0; i < whole->rows * columns; i++)
        cells[i] = sum_at(whole, i / columns, i % columns);
    matrix sums = *whole; /* in the order of the selection, and without zeros */
    sums.offsets = new_memory((size_t)(whole->rows + 1) * sizeof *sums.offsets);
    sums.indices = new_memory(sizeof(double[MOST_ROWS][MOST_IN_ROW]));
    sums.values = new_memory(sizeof(double[MOST_ROWS][MOST_IN_ROW]));
    for (int64_t row = 0, i = 0; !is_damaged && row < whole->rows; sums.offsets[++row] = i) {
        for (int64_t slot = 0; slot < (selection->columns ? selection->width : columns); slot++) {
            int64_t column = selection->columns ? selection->columns[slot] : slot;
            sums.indices[i] = (double)column;
            i += column >= 0 && (sums.values[i] = cells[row * columns + column]) != 0;
        }
    }
    hr_stored_array *array =
        draw_storage(numbers_as(whole->value_type, cells, whole->rows * columns), whole->value_type,
                     whole->rows, columns);
    check_result(hr_sparse_from_dense(array, selection, &result, &result_type, &err), &sums,
                 selection);
}

static int64_t *spread(const int64_t *numbers, int64_t count, int64_t gap) {
    int64_t *ids = new_memory((size_t)count * sizeof *ids);
    for (int64_t i = 0; i < count; i++) ids[i] = numbers[i] < 0 ? -1 : (numbers[i] + 1) * gap;
    return ids;
}

/* The rows take turns at random, and their ids and those of chosen columns may lie far apart. */
static void read_coo(const matrix *whole, const hr_selection *selection) {
    int64_t count = whole->offsets[whole->rows];
    int64_t next[MOST_ROWS + 1];
    int64_t rows[MOST_ROWS * MOST_IN_ROW];
    int64_t columns[COUNT(rows)];
    double values[COUNT(rows)];
    memcpy(next, whole->offsets, (size_t)whole->rows * sizeof *next);
    for (int64_t i = 0, row = 0; i < count; i++) {
        if (i % 3 == 0) row = draw((size_t)whole->rows);
        while (next[row] == whole->offsets[row + 1]) row = (row + 1) % whole->rows;
        rows[i] = row;
        columns[i] = (int64_t)whole->indices[next[row]];
        values[i] = whole->values[next[row]++];
    }
    int64_t gap = draw(2) ? 1 + draw(3) : INT64_C(1) << 31;
    hr_selection ids = *selection;
    ids.rows = spread(selection->rows, selection->n_rows, gap);
    if (ids.columns) ids.columns = spread(selection->columns, selection->width, gap);
    hr_coo_piece pieces[] = {[3].count = -1};
    const hr_coo_piece *unread = pieces;
    for (int64_t i = 0, first = 0; i < 3; first += pieces[i++].count) {
        int64_t size = i == 2 ? count - first : draw((size_t)(count - first) + 1);
        pieces[i] =
            (hr_coo_piece){spread(rows + first, size, gap),
                           ids.columns ? spread(columns + first, size, gap) : columns + first,
                           numbers_as(whole->value_type, values + first, size), size};
    }
    check_result(hr_sparse_from_coo(next_of_pieces, (void *)&unread, whole->value_type, &ids,
                                    &result, &result_type, &err),
                 whole, selection);
}

/* Checks one of a batch's values, and sets it to zero. */
static void take_value(char *values, int64_t at, const matrix *whole, int64_t row, int64_t column,
                       const hr_field_options *field) {
    static const double errors[] = {[HR_FLOAT16] = 0x1.01p-11,
                                    [HR_FLOAT32] = 0x1p-21,
                                    [HR_FLOAT64] = 0x1p-50,
                                    [HR_BFLOAT16] = 0x1.01p-8};
    double expected = sum_at(whole, row, column);
    if (field->normalize != 0 && expected != 0)
        expected *= field->normalize / sum_at(whole, row, -1);
    if (field->flags & HR_FIELD_LOG1P) expected = log1p(expected);
    require(fabs(number_at(values, field->type, at) - expected) <= expected * errors[field->type],
            "a value is wrong");
    memset(values + (size_t)at * hr_types[field->type].size, 0, hr_types[field->type].size);
}

/* The least index in the row that is above `column`, or -1. */
static int64_t column_after(const matrix *whole, int64_t row, int64_t column) {
    double least = INFINITY;
    for (int64_t i = whole->offsets[row]; i < whole->offsets[row + 1]; i++)
        if (whole->indices[i] > (double)column) least = fmin(least, whole->indices[i]);
    return isinf(least) ? -1 : (int64_t)least;
}

static void batch(const matrix *whole, int64_t columns) {
    hr_field_options field = {.type = draw_type(HR_INT8, HR_BYTES), .width = columns};
    if (field.type == HR_BYTES) field.type = HR_BFLOAT16;
    bool is_sparse = columns > 1 << 17 || draw(2);
    field.flags = is_sparse ? HR_FIELD_SPARSE : 0;
    if (hr_types[field.type].kind == 'f') {
        field.flags |= draw(2) ? HR_FIELD_LOG1P : 0;
        field.normalize = (double)draw(3) * 5000;
    }
    producer table = sparse_producer(whole);
    require(export_batch(&table, field, 0, &result, &err) == HR_OK, err.message);
    const struct ArrowArray *lists = result.children[0];
    const struct ArrowArray *leaf =
        is_sparse ? lists->children[0]->children[1] : lists->children[0];
    char *values = (char *)leaf->buffers[1];
    int64_t at = 0;
    for (int64_t row = 0; row < whole->rows; row++) {
        for (int64_t column = -1; (column = column_after(whole, row, column)) >= 0; at++) {
            take_value(values, is_sparse ? at : row * columns + column, whole, row, column, &field);
            require(!is_sparse ||
                        ((int32_t *)lists->children[0]->children[0]->buffers[1])[at] == column,
                    "an index is wrong");
        }
        require(!is_sparse || ((int64_t *)lists->buffers[1])[row + 1] == at, "an offset is wrong");
    }
    require(leaf->length == (is_sparse ? at : whole->rows * columns), "a length is wrong");
    size_t size = (size_t)leaf->length * hr_types[field.type].size;
    require(size == 0 || (*values == 0 && memcmp(values, values + 1, size - 1) == 0),
            "a zero is not");
    result.release(&result);
    require(table.held == 0, "something was not released exactly once");
    fuzzed_batches++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const int64_t wide[] = {2048, 4096, 8192, 16384, 65536, INT32_MAX - 1};
    input = data;
    left = size;
    is_damaged = false;
    int64_t columns = draw(4) == 1 ? wide[draw(COUNT(wide))] - 1 : 1;
    columns += draw(columns == 1 ? 30 : 3);
    matrix whole = draw_matrix(columns);
    hr_selection selection = draw_selection(&whole, columns);
    read_coo(&whole, &selection);
    int64_t task = draw(4);
    if (task < 2 && selection.n_rows && draw(32) == 1)
        damage((int64_t *)selection.rows + draw((size_t)selection.n_rows));
    if (task < 2 && selection.columns && draw(32) == 1)
        damage((int64_t *)selection.columns + draw((size_t)selection.width));
    switch (task) {
    case 0: read_csr(&whole, columns, &selection); break;
    case 1: (columns < 100 ? read_dense : read_csr)(&whole, columns, &selection); break;
    case 2: read_ranges(); break;
    default: batch(&whole, columns); break;
    }
    free_matrices();
    return 0;
}
