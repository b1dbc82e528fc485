/* Finding the categories of a lazy table. */
#include "faults.h"
#include "lazy_reader.h"

#include <errno.h>

static hr_status find_categories(hr_table_reader reader, hr_error *err) {
    hr_field_options codes = {sizeof codes, "x", .flags = HR_FIELD_CODES};
    hr_table_options options = {sizeof options, .fields = (const hr_field_options *[]){&codes},
                                .n_fields = 1};
    hr_table *table;
    hr_source *source = NULL;
    struct ArrowArray found;
    struct ArrowSchema type;
    hr_status status = hr_table_from_reader(&reader, &table, err);
    if (status == HR_OK) status = hr_source_from_table(table, &options, &source, err);
    assert_int_equal(seen.rows_in_memory + seen.schemas + seen.bad_requests, 0);
    if (status == HR_OK) status = hr_source_categories(source, "x", &found, &type, err);
    hr_source_release(source);
    hr_table_release(table);
    if (status != HR_OK) return status;
    assert_string_equal(type.format, "l");
    assert_int_equal(found.length, starts[reader.n_chunks]);
    for (int64_t i = 0; i < found.length; i++)
        assert_int_equal(((const int64_t *)found.buffers[1])[i], 3 * i);
    found.release(&found);
    type.release(&type);
    return HR_OK;
}

static void finding_categories_reads_each_chunk_once_and_holds_one_read(void **state) {
    (void)state;
    hr_error err;
    for (int load_rows = 0; load_rows <= 7 * CHUNK_ROWS; load_rows += 7 * CHUNK_ROWS) {
        expect_ok(find_categories(new_reader(load_rows), &err), &err);
        for (int i = 0; i < CHUNKS; i++) assert_int_equal(seen.reads[i], i != 7);
        assert_int_equal(seen.calls, load_rows ? CHUNKS / 7 + 1 : CHUNKS - 1);
        assert_int_equal(seen.most_rows, load_rows ? load_rows : 2 * CHUNK_ROWS);
    }
}

static void a_failed_read_ends_the_search_for_categories(void **state) {
    (void)state;
    const hr_status wanted[] = {
        [FAILS] = HR_SYSTEM,
        [SAYS_END] = HR_DATA,
        [IS_INTERRUPTED_ONCE] = HR_INTERRUPTED,
        [RETURNS_NOTHING] = HR_DATA,
        [RETURNS_TOO_FEW] = HR_DATA,
        [RETURNS_ANOTHER_NAME] = HR_DATA,
        [RETURNS_ANOTHER_TYPE] = HR_DATA,
    };
    for (mistake each = FAILS; each <= RETURNS_ANOTHER_TYPE; each++) {
        hr_table_reader reader = new_reader(0);
        hr_error err;
        seen.mistake = each;
        assert_int_equal(find_categories(reader, NULL), wanted[each]);
        seen.was_interrupted = false;
        assert_int_equal(find_categories(reader, &err), wanted[each]);
        assert_int_equal(err.status, wanted[each]);
        assert_int_equal(err.os_error, each == FAILS ? EIO : 0);
        expect_text(err.message, "finding the categories: reading chunk 20: ");
        assert_int_equal(seen.reads[BAD_CHUNK + 1], 0);
    }
}

static void categories_are_found_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = variant & 1};
        for (bool struck = true; struck;) {
            hr_table_reader reader = new_reader(variant & 2 ? 3 * CHUNK_ROWS : 0);
            reader.n_chunks = 8; /* the last is empty */
            hr_error err = {0};
            next.nth++;
            arm_fault(next);
            hr_status status = find_categories(reader, &err);
            struck = disarm_fault();
            assert_int_equal(status, struck ? HR_NO_MEMORY : HR_OK);
        }
        assert_true(next.nth > 30);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(finding_categories_reads_each_chunk_once_and_holds_one_read),
        TEST(a_failed_read_ends_the_search_for_categories),
        TEST(categories_are_found_or_the_lack_of_memory_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
