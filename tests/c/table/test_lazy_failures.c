/* Lazy tables whose reader is wrong or fails, and allocations that fail. */
#include "faults.h"
#include "lazy_loader.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static delivery got;

static void a_failed_load_fails_its_batches_with_the_chunk_and_the_reason(void **state) {
    (void)state;
    const struct {
        mistake mistake;
        hr_status status;
        const char *message;
    } cases[] = {
        {FAILS, HR_SYSTEM, "reading chunk 20: the disk is gone"},
        {SAYS_END, HR_DATA, "reading chunk 20: the callback gave no reason"},
        {RETURNS_NOTHING, HR_DATA, "chunk 20: the chunk from row 1000: the reader returned no"},
        {RETURNS_TOO_FEW, HR_DATA, "it has 49 rows, and should have 50"},
        {RETURNS_ANOTHER_NAME, HR_DATA, "child 0 is named 'y', and should be 'x'"},
        {RETURNS_ANOTHER_TYPE, HR_DATA, "table's: in 'x': the Arrow format is 'g', and should be"},
    };
    for (size_t i = 0; i < 2 * sizeof cases / sizeof *cases; i++) {
        hr_loader_options options = {.flags = HR_THREADS | HR_SKIP_ERRORS,
                                     .workers = i % 2 ? 2 : 0};
        hr_loader *loader = lazy_loader(0, options);
        seen.mistake = cases[i / 2].mistake;
        take_epoch(loader, &got);
        assert_int_equal(got.failures, 3);
        assert_int_equal(got.count, ROWS - 3 * BATCH_ROWS);
        assert_int_equal(got.error.status, cases[i / 2].status);
        assert_int_equal(got.error.os_error, seen.mistake == FAILS ? EIO : 0);
        expect_text(got.error.message, cases[i / 2].message);
        seen.mistake = NO_MISTAKE;
        take_epoch(loader, &got);
        expect_each_row_once(&got);
        close_loader(loader);
    }
}

static void a_failed_load_of_several_chunks_names_their_range(void **state) {
    (void)state;
    hr_loader *loader = lazy_loader(INT64_C(4) * CHUNK_ROWS, (hr_loader_options){0});
    seen.mistake = FAILS;
    take_epoch(loader, &got);
    expect_text(got.error.message, "reading chunks between ");
    char *rest;
    long long first = strtoll(got.error.message + strlen("reading chunks between "), &rest, 10);
    long long last = strtoll(rest + strlen(" and "), NULL, 10);
    assert_true(first < last && first <= BAD_CHUNK && BAD_CHUNK <= last);
    assert_in_range(got.failures, 5, 11);
    close_loader(loader);
}

static void an_interrupted_read_is_repeated_only_without_workers(void **state) {
    (void)state;
    for (int32_t workers = 0; workers < 2; workers++) {
        hr_loader *loader =
            lazy_loader(0, (hr_loader_options){.flags = HR_THREADS, .workers = workers});
        seen.mistake = IS_INTERRUPTED_ONCE;
        take_epoch(loader, &got);
        assert_int_equal(got.error.status, workers ? HR_DATA : HR_INTERRUPTED);
        assert_int_equal(got.count, workers ? ROWS - 3 * BATCH_ROWS : ROWS);
        close_loader(loader);
    }
}

static void expect_refused(hr_table_reader reader, hr_status status, const char *message) {
    hr_table *table;
    hr_error err;
    assert_int_equal(hr_table_from_reader(&reader, &table, &err), status);
    expect_text(err.message, message);
    assert_null(table);
    assert_int_equal(seen.destroys, 0);
}

static void a_bad_reader_is_refused_and_not_destroyed(void **state) {
    (void)state;
    const hr_table_reader good = new_reader(0);
    hr_table_reader bad;
#define WITH(change) (bad = good, bad.change, bad)
    expect_refused(WITH(struct_size = 0), HR_INVALID, "struct_size");
    expect_refused(WITH(read = NULL), HR_INVALID, "read callback");
    expect_refused(WITH(schema = NULL), HR_INVALID, "needs a schema");
    expect_refused(WITH(schema = &integers), HR_DATA, "must be a struct");
    expect_refused(WITH(n_chunks = -1), HR_INVALID, "n_chunks");
    expect_refused(WITH(load_rows = -1), HR_INVALID, "load_rows");
    expect_refused(WITH(chunk_starts = NULL), HR_INVALID, "begin with 0");
    expect_refused(WITH(chunk_starts = starts + 1), HR_INVALID, "begin with 0");
    starts[3] = 1;
    expect_refused(good, HR_INVALID, "chunk_starts[3] is 1");
    starts[3] = INT64_MAX;
    expect_refused(good, HR_INVALID, "2^60");
    assert_int_equal(hr_table_from_reader(&good, NULL, NULL), HR_INVALID);
}

/* An epoch of five chunks, the bad one among them, up to its first failure. */
static hr_status run_short_epoch(int64_t load_rows, int32_t workers, mistake wanted,
                                 hr_error *err) {
    hr_table_reader reader = new_reader(load_rows);
    for (int64_t i = 0; i <= CHUNKS; i++) starts[i] = i < 18 ? 0 : (i - 18) * BATCH_ROWS;
    reader.n_chunks = 23;
    seen.mistake = wanted;
    hr_loader_options options = {.flags = HR_SHUFFLE | HR_THREADS, .workers = workers};
    hr_loader *loader;
    hr_iter *iter = NULL;
    got = (delivery){0};
    hr_status status = open_loader(reader, options, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    for (hr_batch *batch; status == HR_OK;) {
        if ((status = hr_iter_next(iter, 30000, &batch, err)) != HR_OK) break;
        const int64_t *values = hr_batch_values(batch, 0);
        for (int64_t i = 0; i < hr_batch_rows(batch); i++, got.count++)
            assert_int_equal(values[i], 3 * hr_batch_row_numbers(batch)[i]);
        hr_batch_release(batch);
    }
    hr_iter_release(iter);
    hr_loader_release(loader);
    return status;
}

static void an_epoch_is_right_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    for (int variant = 0; variant < 16; variant++) {
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = variant & 1};
        mistake wanted = variant & 8 ? FAILS : NO_MISTAKE;
        for (bool struck = true; struck;) {
            next.nth++;
            hr_error err = {0};
            arm_fault(next);
            hr_status status = run_short_epoch(variant & 2 ? 2 * BATCH_ROWS : 0,
                                               variant & 4 ? 2 : 0, wanted, &err);
            struck = disarm_fault();
            bool is_usual =
                wanted == FAILS ? status == HR_SYSTEM : status == HR_END && got.count == 100;
            if (!is_usual && !(struck && status == HR_NO_MEMORY && *err.message))
                fail_msg("variant %d, call %ld: status %d, \"%s\"", variant, next.nth, status,
                         err.message);
            assert_int_equal(seen.rows_in_memory + seen.schemas, 0);
        }
        assert_true(next.nth > 50);
    }
}

static void a_schema_is_exported_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    hr_table_reader reader = new_reader(0);
    hr_table *table;
    hr_source *source;
    assert_int_equal(hr_table_from_reader(&reader, &table, NULL), HR_OK);
    assert_int_equal(hr_source_from_table(table, NULL, &source, NULL), HR_OK);
    struct ArrowSchema schema;
    for (fault next = {.kind = FAULT_ALLOCATION, .nth = 1};; next.nth++) {
        arm_fault(next);
        hr_status status = hr_source_schema(source, &schema, NULL);
        if (!disarm_fault()) break;
        assert_int_equal(status, HR_NO_MEMORY);
        assert_null(schema.release);
    }
    assert_string_equal(schema.children[0]->name, "x");
    assert_string_equal(schema.children[0]->format, "l");
    assert_int_equal(seen.calls, 0);
    schema.release(&schema);
    hr_source_release(source);
    hr_table_release(table);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_failed_load_fails_its_batches_with_the_chunk_and_the_reason),
        TEST(a_failed_load_of_several_chunks_names_their_range),
        TEST(an_interrupted_read_is_repeated_only_without_workers),
        TEST(a_bad_reader_is_refused_and_not_destroyed),
        TEST(an_epoch_is_right_or_the_lack_of_memory_is_reported),
        TEST(a_schema_is_exported_or_the_lack_of_memory_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
