/* Sparse rows at their limits, and their errors. The fuzz target compares the usual cases. */
#include "faults.h"
#include "matrices.h"
#include "support.h"

#include "codecs/inflate.h"
#include "codecs/libraries.h"
#include "fields/log1p.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

#define EXPECT_VALUES(found, type, ...)                                                            \
    assert_memory_equal(found, ((type[]){__VA_ARGS__}), sizeof((type[]){__VA_ARGS__}))

static int64_t offsets[6];
static double indices[8];
static double values[8];
static matrix sample;
static hr_selection selection;

static struct ArrowArray array;
static struct ArrowSchema schema;
static hr_error err;

/* Five rows of nine columns. Row 1 is empty, and row 3 is unsorted and has an index twice. */
static int begin(void **state) {
    static const int64_t all[] = {0, 1, 2, 3, 4};
    memcpy(offsets, (int64_t[]){0, 2, 2, 4, 7, 8}, sizeof offsets);
    memcpy(indices, (double[]){0, 8, 1, 2, 5, 3, 5, 4}, sizeof indices);
    memcpy(values, (double[]){1, 2, 3, 4, 5, 6, 7, 8}, sizeof values);
    sample = (matrix){5, offsets, indices, values, HR_INT64, HR_INT64};
    selection = (hr_selection){sizeof selection, all, 5, .width = 9};
    return set_up(state);
}

static int end(void **state) {
    free_matrices();
    return tear_down(state);
}

static hr_csr store_sample(storage how) {
    hr_csr csr = {sizeof csr, 5, 9, .offsets = offsets};
    csr.indices = store(numbers_as(HR_INT64, indices, 8), HR_INT64, 8, 1, how);
    csr.values = store(numbers_as(HR_INT64, values, 8), HR_INT64, 8, 1, how);
    return csr;
}

static void expect_failure(hr_status status, hr_status expected, const char *text) {
    assert_int_equal(status, expected);
    expect_text(err.message, text);
}

static void expect_refusal(hr_csr csr, hr_status expected, const char *text) {
    expect_failure(hr_sparse_from_csr(&csr, &selection, &array, &schema, &err), expected, text);
    assert_true(!array.release && !schema.release);
}

static void damage_to_a_stored_matrix_names_its_row(void **state) {
    (void)state;
    hr_csr csr = store_sample((storage){0});
    assert_int_equal(ftruncate(csr.values->fd, csr.values->chunks->offset + 36), 0);
    expect_refusal(csr, HR_DATA, "row 3: the file ends too soon");
    free_matrices();

    csr = store_sample((storage){.chunk_rows = 2, .filters = HR_DEFLATED});
    hr_stored_chunk *chunk = (hr_stored_chunk *)&csr.values->chunks[1];
    assert_int_equal(pwrite(csr.values->fd, "!", 1, chunk->offset + 9), 1);
    chunk->filters = HR_DEFLATED;
    if (hr_libraries().inflate)
        expect_refusal(csr, HR_DATA, "row 2: its compressed data is damaged");
    else
        expect_refusal(csr, HR_INVALID, "this build cannot inflate");
    chunk->size = -1;
    expect_refusal(csr, HR_DATA, "row 2: the offset or the size of its chunk is damaged");

    indices[2] = 0x1p32;
    csr = store_sample((storage){0});
    expect_refusal(csr, HR_DATA, "row 2: its index 4294967296 is out of range for 9 columns");
    offsets[5] = 9;
    expect_refusal(csr, HR_DATA,
                   "row 4: its offsets, 7 and 9, must not decrease or exceed 8 entries");
    offsets[4] = 3;
    expect_refusal(csr, HR_DATA, "row 3: its offsets, 4 and 3,");

    hr_stored_array *dense = store(numbers_as(HR_INT8, values, 8), HR_INT8, 4, 2, (storage){0});
    assert_int_equal(ftruncate(dense->fd, dense->chunks->offset + 5), 0);
    selection.n_rows = 4;
    expect_failure(hr_sparse_from_dense(dense, &selection, &array, &schema, &err), HR_DATA,
                   "row 2: the file ends too soon");
    dense->fd = -1;
    expect_failure(hr_stored_read(dense, &(hr_stored_range){1, 1}, 1, values, &err), HR_SYSTEM,
                   "row 1: reading the file");
}

static void a_wrong_selection_is_refused(void **state) {
    (void)state;
    hr_csr csr = store_sample((storage){0});
    selection = (hr_selection){sizeof selection, (int64_t[]){1, 1}, 2, (int64_t[]){3, 3, 9}, 3};
    expect_refusal(csr, HR_INVALID, "the next of the rows is 1, and must be from 2 to 4");
    selection.n_rows = 1;
    expect_refusal(csr, HR_INVALID, "a column is 9");
    selection.width = 2;
    expect_refusal(csr, HR_INVALID, "3 is selected twice");
}

/* The file is nearly all a hole. Its last row is longer than what is read at a time. */
static void entries_beyond_2_to_the_32_are_read(void **state) {
    (void)state;
    const int64_t far = (INT64_C(1) << 32) + 5;
    const int64_t count = 40000;
    hr_stored_array *numbers = store("\1", HR_INT8, 1, 1, (storage){0});
    numbers->type = HR_INT32;
    numbers->rows = far + count;
    *(hr_stored_chunk *)numbers->chunks = (hr_stored_chunk){.size = 4 * numbers->rows};
    assert_int_equal(pwrite(numbers->fd, &(int32_t){7}, 4, 4 * (far - 1)), 4);
    assert_int_equal(pwrite(numbers->fd, &(int32_t){70000}, 4, 4 * (far + count - 1)), 4);
    hr_csr csr = {sizeof csr, 3,      70001, (int64_t[]){0, far - 1, far, far + count},
                  numbers,    numbers};
    selection = (hr_selection){sizeof selection, (int64_t[]){1, 2}, 2, .width = 70001};
    expect_ok(hr_sparse_from_csr(&csr, &selection, &array, &schema, &err), &err);
    EXPECT_VALUES(array.buffers[1], int64_t, 0, 1, count + 1);
    for (int i = 0; i < 2; i++) {
        const int32_t *found = array.children[0]->children[i]->buffers[1];
        assert_true(found[0] == 7 && found[1] == 0 && found[count] == 70000);
    }
    array.release(&array);
    schema.release(&schema);
}

/* It was made by zlib, with codes and matches, which the other tests' streams do without. */
static void a_stream_must_inflate_to_just_its_size(void **state) {
    (void)state;
    const char stream[] = "\x78\x9c\x4b\x4c\x4a\x44\x83\x8a\xf6\x00\x4f\x67\x07\x3c";
    char text[21];
    for (size_t size = 21; size >= 19; size--) {
        hr_status expected = size == 20 ? HR_OK : HR_DATA;
        assert_int_equal(hr_inflate(text, size, stream, sizeof stream - 1, &err),
                         hr_libraries().inflate ? expected : HR_INVALID);
        if (hr_libraries().inflate && size == 20)
            assert_memory_equal(text, "ababababababababab!?", 20);
    }
}

static void expect_bad_row(producer table, hr_field_options field, const char *text) {
    field.width = 9;
    for (int i = 0; i < 2; i++, field.flags ^= HR_FIELD_SPARSE) {
        expect_failure(export_batch(&table, field, 0, &array, &err), HR_DATA, text);
        expect_ok(export_batch(&table, field, HR_SKIP_ERRORS, &array, &err), &err);
        assert_int_equal(array.length, 4);
        array.release(&array);
    }
}

static void a_bad_row_is_named_or_skipped(void **state) {
    (void)state;
    producer table = sparse_producer(&sample);
    struct ArrowArray *member = table.chunks[0]->children[0]->children[0]->children[1];
    member->null_count = -1;
    member->buffers[0] = BUFFER(uint16_t, (uint16_t)~(1 << (4 + 7)));
    expect_bad_row(table, (hr_field_options){0}, "column 'X', row 4: one of its entries is null");
    values[4] = 121;
    expect_bad_row(sparse_producer(&sample), (hr_field_options){.type = HR_INT8},
                   "row 3: a value does not fit in int8");
    values[4] = 0x1p53;
    expect_bad_row(sparse_producer(&sample), (hr_field_options){.type = HR_INT64},
                   "row 3: it has an index twice");
    indices[3] = -1;
    expect_bad_row(sparse_producer(&sample), (hr_field_options){0},
                   "row 2: its index -1 is out of range for 9 columns");
}

static void a_null_row_is_empty_and_sorting_rounds_nothing(void **state) {
    (void)state;
    indices[6] = 0;
    producer table = sparse_producer(&sample);
    struct ArrowArray *lists = table.chunks[0]->children[0];
    lists->null_count = 1;
    lists->buffers[0] = BUFFER(uint8_t, (uint8_t)~(1 << (1 + 2)));
    char *stored = (char *)lists->children[0]->children[1]->buffers[1];
    memcpy(stored + (4 + 4) * sizeof(int64_t), &(int64_t){INT64_MAX - 1}, sizeof(int64_t));
    hr_field_options field = {.flags = HR_FIELD_SPARSE, .type = HR_INT64, .width = 9};
    expect_ok(export_batch(&table, field, 0, &array, &err), &err);
    struct ArrowArray **members = array.children[0]->children[0]->children;
    EXPECT_VALUES(array.children[0]->buffers[1], int64_t, 0, 2, 2, 2, 5, 6);
    EXPECT_VALUES(members[0]->buffers[1], int32_t, 0, 8, 0, 3, 5, 4);
    EXPECT_VALUES(members[1]->buffers[1], int64_t, 1, 2, 7, 6, INT64_MAX - 1, 8);
    array.release(&array);
}

static void log1p_is_as_close_as_it_says(void **state) {
    (void)state;
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 20011) {
        float x;
        memcpy(&x, &bits, sizeof x);
        double exact = log1p((double)x);
        hr_log1p(&x, 1);
        if (isfinite(exact))
            assert_true(fabs(x - exact) <= 1.1 * ldexp(1, ilogb(fmax(fabs(exact), 0x1p-126)) - 23));
        else
            assert_true(isnan(exact) && isnan(x));
    }
    float ends[] = {0, -1, INFINITY};
    hr_log1p(ends, 3);
    assert_true(ends[0] == 0 && ends[1] == -INFINITY && ends[2] == INFINITY);
}

static hr_status make(int what, const hr_csr *csr, const hr_stored_array *dense, producer *table) {
    const int64_t far = INT64_C(1) << 40;
    hr_selection ids = {sizeof ids, (int64_t[]){0, far}, 2, (int64_t[]){far, 1}, 2};
    const hr_coo_piece *pieces =
        (hr_coo_piece[]){{ids.rows, ids.columns, values, 2}, {.count = -1}};
    hr_field_options field = {.type = HR_FLOAT16, .width = 9, .normalize = 1};
    field.flags = what == 3 ? HR_FIELD_SPARSE : 0;
    switch (what) {
    case 0: return hr_sparse_from_csr(csr, &selection, &array, &schema, &err);
    case 1: return hr_sparse_from_dense(dense, &selection, &array, &schema, &err);
    case 2:
        return hr_sparse_from_coo(next_of_pieces, (void *)&pieces, HR_FLOAT64, &ids, &array,
                                  &schema, &err);
    default: return export_batch(table, field, 0, &array, &err);
    }
}

static void rows_are_whole_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    static const int64_t entries[] = {3, 10, 2, 7, 45};
    storage how = {.chunk_rows = 3, .filters = HR_SHUFFLED | HR_DEFLATED};
    hr_csr csr = store_sample(how);
    hr_stored_array *dense = store("123456789012345678901234567890", HR_INT8, 5, 6, how);
    producer table = sparse_producer(&sample);
    selection.columns = (int64_t[]){5, -1, 0};
    selection.width = 3;
    for (int variant = 0; variant < 10; variant++) {
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = variant & 1};
        for (bool struck = true; struck;) {
            next.nth++;
            arm_fault(next);
            hr_status status = make(variant / 2, &csr, dense, &table);
            struck = disarm_fault();
            if (status == HR_OK) {
                const struct ArrowArray *lists = variant < 6 ? &array : array.children[0];
                assert_int_equal(lists->children[0]->length, entries[variant / 2]);
                array.release(&array);
                if (variant < 6) schema.release(&schema);
            }
            assert_true(status == HR_OK || (struck && status == HR_NO_MEMORY));
            assert_true(!array.release && !schema.release && table.held == 0);
        }
        assert_true(next.nth > 10);
    }
}

#define SPARSE_TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        SPARSE_TEST(damage_to_a_stored_matrix_names_its_row),
        SPARSE_TEST(a_wrong_selection_is_refused),
        SPARSE_TEST(entries_beyond_2_to_the_32_are_read),
        SPARSE_TEST(a_stream_must_inflate_to_just_its_size),
        SPARSE_TEST(a_bad_row_is_named_or_skipped),
        SPARSE_TEST(a_null_row_is_empty_and_sorting_rounds_nothing),
        SPARSE_TEST(log1p_is_as_close_as_it_says),
        SPARSE_TEST(rows_are_whole_or_the_lack_of_memory_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
