/* Loading lazy tables, through the public interface. */
#include "lazy_loader.h"

#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static delivery got;
static delivery other;

static void without_shuffling_rows_come_in_order_from_a_few_chunks(void **state) {
    (void)state;
    hr_loader *loader = lazy_loader(0, (hr_loader_options){0});
    assert_int_equal(seen.calls, 0);
    take_epoch(loader, &got);
    assert_int_equal(got.count, ROWS);
    for (int64_t i = 0; i < ROWS; i++) assert_int_equal(got.rows[i], i);
    expect_each_chunk_read_once();
    assert_in_range(seen.most_rows, 1, 6 * CHUNK_ROWS);
    close_loader(loader);
}

static void the_default_shuffle_reads_each_chunk_once_in_bounded_memory(void **state) {
    (void)state;
    for (int32_t workers = 0; workers <= 3; workers++) {
        hr_loader_options options = {.flags = HR_SHUFFLE | HR_THREADS, .workers = workers};
        hr_loader *loader = lazy_loader(0, options);
        take_epoch(loader, &got);
        expect_each_row_once(&got);
        expect_each_chunk_read_once();
        assert_in_range(seen.most_rows, WINDOW_ROWS, 3 * WINDOW_ROWS);
        int changes_of_chunk = 0;
        for (int i = 1; i < ROWS; i++)
            changes_of_chunk += got.rows[i] / CHUNK_ROWS != got.rows[i - 1] / CHUNK_ROWS;
        assert_true(changes_of_chunk > ROWS * 3 / 4);
        if (workers) assert_memory_equal(got.rows, other.rows, sizeof got.rows);
        other = got;
        close_loader(loader);
    }
}

static void weights_buckets_and_a_smaller_window_keep_memory_bounded(void **state) {
    (void)state;
    static double weights[ROWS];
    static int64_t lengths[ROWS];
    for (int i = 0; i < ROWS; i++) weights[i] = (double)(lengths[i] = 1 + i % 17);
    const hr_loader_options cases[] = {
        {.weights = weights},
        {.lengths = lengths},
        {.lengths = lengths, .flags = HR_SHUFFLE},
        {.window_rows = INT64_C(2) * CHUNK_ROWS, .flags = HR_SHUFFLE},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        hr_loader *loader = lazy_loader(0, cases[i]);
        take_epoch(loader, &got);
        assert_int_equal(got.count, ROWS);
        if (!cases[i].weights) expect_each_row_once(&got);
        assert_in_range(seen.calls, 1, CHUNKS);
        assert_in_range(seen.most_rows, 1, cases[i].window_rows ? WINDOW_ROWS : 3 * WINDOW_ROWS);
        close_loader(loader);
    }
}

static void load_rows_joins_chunks_in_one_call(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE | HR_THREADS, .workers = 2};
    hr_loader *loader = lazy_loader(INT64_C(4) * CHUNK_ROWS, options);
    take_epoch(loader, &got);
    expect_each_row_once(&got);
    expect_each_chunk_read_once();
    assert_in_range(seen.calls, 1, CHUNKS / 2);
    close_loader(loader);
}

static void a_state_resumes_without_reading_what_was_delivered(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE | HR_THREADS, .workers = 2, .seed = 5};
    hr_loader *loader = lazy_loader(0, options);
    hr_iter *iter = new_iter(loader);
    got = (delivery){0};
    take(iter, ROWS * 3 / 4, &got);
    const char *text;
    char saved[1024];
    assert_int_equal(hr_loader_save_state(loader, &text, NULL), HR_OK);
    snprintf(saved, sizeof saved, "%s", text);
    hr_iter_release(iter);
    close_loader(loader);

    loader = lazy_loader(0, options);
    assert_int_equal(hr_loader_load_state(loader, saved, NULL), HR_OK);
    take(iter = new_iter(loader), INT64_MAX, &got);
    hr_iter_release(iter);
    expect_each_row_once(&got);
    assert_in_range(seen.calls, 1, CHUNKS / 2);
    close_loader(loader);
}

static hr_loader *loader_with_row_bytes(int64_t row_bytes, hr_loader_options options) {
    hr_table_reader reader = new_reader(0);
    reader.row_bytes = row_bytes;
    hr_loader *loader;
    hr_error err;
    expect_ok(open_loader(reader, options, &loader, &err), &err);
    return loader;
}

static void the_default_window_is_a_size_in_bytes(void **state) {
    (void)state;
    const struct {
        int64_t row_bytes;
        const char *window;
    } cases[] = {
        {0, "\"window_rows\": 12900,"}, /* 8 bytes by the schema, so 256 average chunks */
        {1 << 15, "\"window_rows\": 2000,"}, {1 << 18, "\"window_rows\": 800,"},
        {1 << 21, "\"window_rows\": 200,"},  {INT64_MAX, "\"window_rows\": 100,"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        hr_loader_options options = {.flags = HR_SHUFFLE};
        hr_loader *loader = loader_with_row_bytes(cases[i].row_bytes, options);
        const char *text;
        assert_int_equal(hr_loader_save_state(loader, &text, NULL), HR_OK);
        assert_non_null(strstr(text, cases[i].window));
        take_epoch(loader, &got);
        expect_each_row_once(&got);
        expect_each_chunk_read_once();
        close_loader(loader);
    }
}

static void a_state_brings_its_window_unless_one_is_set(void **state) {
    (void)state;
    static double weights[ROWS];
    static int64_t lengths[ROWS];
    for (int i = 0; i < ROWS; i++) weights[i] = (double)(lengths[i] = 1 + i % 17);
    hr_loader_options cases[] = {
        {.flags = HR_SHUFFLE},
        {.weights = weights},
        {.lengths = lengths},
        {.lengths = lengths, .flags = HR_SHUFFLE},
    };
    char saved[1024];
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        hr_loader *loader = lazy_loader(0, cases[i]);
        take_epoch(loader, &other);
        close_loader(loader);
        got = (delivery){0};
        for (int part = 1; part <= 3; part++) {
            loader = part == 1 ? lazy_loader(0, cases[i]) : loader_with_row_bytes(part, cases[i]);
            if (part > 1) assert_int_equal(hr_loader_load_state(loader, saved, NULL), HR_OK);
            hr_iter *iter = new_iter(loader);
            take(iter, ROWS * part / 3, &got);
            const char *text;
            assert_int_equal(hr_loader_save_state(loader, &text, NULL), HR_OK);
            snprintf(saved, sizeof saved, "%s", text);
            hr_iter_release(iter);
            close_loader(loader);
        }
        assert_memory_equal(got.rows, other.rows, sizeof got.rows);
    }
    hr_loader_options fixed = {.lengths = lengths, .flags = HR_SHUFFLE, .window_rows = CHUNK_ROWS};
    hr_loader *loader = lazy_loader(0, fixed);
    assert_int_equal(hr_loader_load_state(loader, saved, NULL), HR_DATA);
    close_loader(loader);
}

static void a_forked_child_can_iterate_over_the_loader(void **state) {
    (void)state;
    hr_loader *loader = lazy_loader(0, (hr_loader_options){.flags = HR_THREADS, .workers = 2});
    take_epoch(loader, &got);
    pid_t child = fork();
    if (child == 0) {
        take_epoch(loader, &got);
        _exit(got.count != ROWS);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    close_loader(loader);
}

static void a_table_without_rows_has_no_batches(void **state) {
    (void)state;
    hr_table_reader reader = new_reader(0);
    reader.n_chunks = 0;
    hr_loader *loader;
    assert_int_equal(open_loader(reader, (hr_loader_options){.flags = HR_SHUFFLE}, &loader, NULL),
                     HR_OK);
    take_epoch(loader, &got);
    assert_int_equal(got.count + got.failures + seen.calls, 0);
    close_loader(loader);
}

static void forked_workers_and_positions_are_refused(void **state) {
    (void)state;
    hr_loader *loader;
    hr_error err;
    assert_int_equal(open_loader(new_reader(0), (hr_loader_options){.workers = 1}, &loader, &err),
                     HR_INVALID);
    expect_text(err.message, "needs HR_THREADS");
    close_loader(loader);

    hr_table_reader reader = new_reader(0);
    hr_table_options options = {sizeof options, .positions = (int64_t[]){1}, .n_positions = 1};
    hr_table *table;
    hr_source *source;
    assert_int_equal(hr_table_from_reader(&reader, &table, NULL), HR_OK);
    assert_int_equal(hr_table_rows(table), ROWS);
    assert_int_equal(hr_source_from_table(table, &options, &source, &err), HR_INVALID);
    expect_text(err.message, "does not support positions");
    hr_table_release(table);
}

static void given_categories_need_no_read(void **state) {
    (void)state;
    hr_table_reader reader = new_reader(0);
    hr_field_options codes = {sizeof codes, "x", HR_FIELD_CODES, .unknown = &(int64_t){9}};
    hr_table_options options = {sizeof options, .fields = (const hr_field_options *[]){&codes},
                                .n_fields = 1};
    hr_table *table;
    hr_source *source;
    hr_loader *loader;
    hr_error err;
    assert_int_equal(hr_table_from_reader(&reader, &table, NULL), HR_OK);
    codes.n_categories = 2;
    codes.category_bytes = (const char *)(int64_t[]){6, 0};
    codes.category_offsets = (int64_t[]){0, 8, 16};
    hr_loader_options loading = {sizeof loading, .batch_size = 3};
    expect_ok(hr_source_from_table(table, &options, &source, &err), &err);
    assert_int_equal(seen.calls, 0);
    expect_ok(hr_loader_new(source, &loading, &loader, &err), &err);
    hr_iter *iter = new_iter(loader);
    hr_batch *batch = next_batch(iter);
    assert_memory_equal(hr_batch_values(batch, 0), ((int64_t[]){1, 9, 0}), 3 * sizeof(int64_t));
    hr_batch_release(batch);
    hr_iter_release(iter);
    hr_source_release(source);
    hr_table_release(table);
    close_loader(loader);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(without_shuffling_rows_come_in_order_from_a_few_chunks),
        TEST(the_default_shuffle_reads_each_chunk_once_in_bounded_memory),
        TEST(weights_buckets_and_a_smaller_window_keep_memory_bounded),
        TEST(load_rows_joins_chunks_in_one_call),
        TEST(a_state_resumes_without_reading_what_was_delivered),
        TEST(the_default_window_is_a_size_in_bytes),
        TEST(a_state_brings_its_window_unless_one_is_set),
        TEST(a_forked_child_can_iterate_over_the_loader),
        TEST(a_table_without_rows_has_no_batches),
        TEST(forked_workers_and_positions_are_refused),
        TEST(given_categories_need_no_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
