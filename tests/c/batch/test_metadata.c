/* What a source and its batches say about themselves: schema, columns, row numbers and epoch. */
#include "arrays.h"
#include "support.h"

#include <signal.h>
#include <string.h>

static void the_schema_is_known_before_any_batch_and_outlives_the_source(void **state) {
    (void)state;
    rows data = {.count = 5, .width = 4};
    hr_source *source;
    struct ArrowSchema schema;
    assert_int_equal(make_source(&data, &source, NULL), HR_OK);
    assert_int_equal(hr_source_schema(source, &schema, NULL), HR_OK);
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(hr_source_find_column(source, schema.children[i]->name), i);
    assert_true(hr_source_find_column(source, "item") == HR_NO_COLUMN);
    assert_true(hr_source_find_column(source, NULL) == HR_NO_COLUMN);
    assert_int_equal(hr_source_schema(source, NULL, NULL), HR_INVALID);
    hr_source_release(source);
    assert_int_equal(shared->reads, 0);
    assert_int_equal(schema.n_children, 3);
    assert_string_equal(schema.children[WORDS_COLUMN]->format, "+w:4");
    schema.release(&schema);
    assert_int_equal(hr_source_schema(NULL, &schema, NULL), HR_INVALID);
    assert_null(schema.release);
}

static hr_status fail_or_die(int64_t index, hr_error *err) {
    if (index == 11 && shared->fired) raise(SIGKILL);
    return index % 7 == 3 ? hr_fail(err, HR_DATA, "a bad row") : HR_OK;
}

static void check_two_epochs(uint32_t flags, int32_t workers, int64_t expected_rows) {
    rows data = {.count = 70, .mischief = fail_or_die};
    hr_loader_options options = {
        .batch_size = 12, .flags = flags | HR_SHUFFLE | HR_SKIP_ERRORS, .workers = workers};
    hr_loader *loader = new_loader(&data, options);
    assert_int_equal(hr_loader_set_epoch(loader, 4, NULL), HR_OK);
    for (int64_t epoch = 4; epoch < 6; epoch++) {
        hr_iter *iter = new_iter(loader);
        hr_batch *kept[6];
        size_t count = 0;
        for (hr_batch *batch; (batch = next_batch(iter));) kept[count++] = batch;
        hr_iter_release(iter);
        int64_t total = 0;
        while (count--) {
            int64_t size = hr_batch_rows(kept[count]);
            assert_memory_equal(hr_batch_row_numbers(kept[count]), check_batch(&data, kept[count]),
                                (size_t)size * sizeof(int64_t));
            assert_int_equal(hr_batch_epoch(kept[count]), epoch);
            total += size;
            hr_batch_release(kept[count]);
        }
        assert_int_equal(total, expected_rows);
    }
    hr_loader_release(loader);
}

static void row_numbers_leave_out_skipped_rows_with_every_kind_of_worker(void **state) {
    (void)state;
    check_two_epochs(0, 0, 60);
    check_two_epochs(HR_THREADS, 2, 60);
    check_two_epochs(HR_UNORDERED, 2, 60);
}

static void row_numbers_leave_out_a_row_that_kills_workers(void **state) {
    (void)state;
    shared->fired = 1;
    check_two_epochs(0, 2, 59);
}

static void a_tables_batch_has_the_sources_row_numbers_and_named_columns(void **state) {
    (void)state;
    producer sample = sample_producer();
    hr_table_options options = {
        .struct_size = sizeof options,
        .columns = (const char *[]){"point", "id"},
        .n_columns = 2,
        .positions = (int64_t[]){9, 7, 4}, /* row 7 has a null, and is skipped */
        .n_positions = 3,
    };
    hr_loader_options loading = {sizeof loading, .batch_size = 3, .flags = HR_SKIP_ERRORS};
    hr_table *table;
    hr_source *source;
    hr_loader *loader;
    assert_int_equal(import(&sample, &table, NULL), HR_OK);
    assert_int_equal(hr_source_from_table(table, &options, &source, NULL), HR_OK);
    assert_int_equal(hr_loader_new(source, &loading, &loader, NULL), HR_OK);
    hr_iter *iter = new_iter(loader);
    hr_batch *batch = next_batch(iter);
    assert_int_equal(hr_batch_rows(batch), 2);
    assert_memory_equal(hr_batch_row_numbers(batch), ((int64_t[]){0, 2}), 2 * sizeof(int64_t));
    assert_memory_equal(hr_batch_values(batch, hr_batch_find_column(batch, "id")),
                        ((int32_t[]){9, 4}), 2 * sizeof(int32_t));
    assert_null(hr_batch_values(batch, hr_batch_find_column(batch, "name")));
    assert_null(hr_batch_offsets(batch, HR_NO_COLUMN));
    hr_batch_release(batch);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(source);
    hr_table_release(table);
    free_arrays();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_schema_is_known_before_any_batch_and_outlives_the_source),
        TEST(row_numbers_leave_out_skipped_rows_with_every_kind_of_worker),
        TEST(row_numbers_leave_out_a_row_that_kills_workers),
        TEST(a_tables_batch_has_the_sources_row_numbers_and_named_columns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
