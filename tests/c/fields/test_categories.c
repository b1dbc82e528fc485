/* The categories that a source has found. A Python test covers the order of every Arrow type. */
#include "arrays.h"
#include "faults.h"
#include "support.h"

#include <math.h>

static producer sample;
static hr_error err;
static struct ArrowArray found;
static struct ArrowSchema type;

static int begin(void **state) {
    sample = sample_producer();
    return set_up(state);
}

static int end(void **state) {
    free_arrays();
    assert_int_equal(sample.held, 0);
    return tear_down(state);
}

/* Asks for the categories of a source with one row, and releases the source. */
static hr_status find(const char *path, hr_field_options field) {
    field.struct_size = sizeof field;
    hr_table_options options = {sizeof options, .fields = (const hr_field_options *[]){&field},
                                .n_fields = 1, .positions = (int64_t[]){0}, .n_positions = 1};
    hr_table *table;
    hr_source *source = NULL;
    hr_status status = import(&sample, &table, &err);
    if (status == HR_OK) status = hr_source_from_table(table, &options, &source, &err);
    if (status == HR_OK) status = hr_source_categories(source, path, &found, &type, &err);
    hr_source_release(source);
    hr_table_release(table);
    assert_int_equal(found.release != NULL, status == HR_OK);
    assert_int_equal(type.release != NULL, status == HR_OK);
    return status;
}

static hr_status find_codes(const char *path) {
    return find(path, (hr_field_options){.path = path, .flags = HR_FIELD_CODES});
}

/* Checks the second buffer, and releases what was found. */
static void expect_found(const char *format, int64_t length, const void *values, size_t size) {
    assert_string_equal(type.format, format);
    assert_int_equal(found.length, length);
    assert_int_equal(found.null_count + found.offset, 0);
    assert_memory_equal(found.buffers[1], values, size);
    found.release(&found);
    type.release(&type);
}

#define EXPECT_FOUND(format, length, of, ...)                                                      \
    expect_found(format, length, (of[]){__VA_ARGS__}, sizeof((of[]){__VA_ARGS__}))

static void values_are_found_in_all_rows_of_columns_lists_and_members(void **state) {
    (void)state;
    expect_ok(find_codes("name"), &err);
    assert_memory_equal(found.buffers[2], "013456789", 9);
    EXPECT_FOUND("U", 9, int64_t, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9);
    expect_ok(find_codes("tokens"), &err);
    EXPECT_FOUND("s", 6, int16_t, 1, 2, 4, 5, 7, 8);
    expect_ok(find_codes("point.x"), &err);
    EXPECT_FOUND("c", 9, int8_t, 0, 1, 2, 3, 4, 5, 6, 8, 9);
}

static void a_dictionary_keeps_its_order(void **state) {
    (void)state;
    expect_ok(find("kind", (hr_field_options){.path = "id"}), &err);
    assert_memory_equal(found.buffers[2], "oddeven", 7);
    EXPECT_FOUND("U", 2, int64_t, 0, 3, 7);
}

static void use_one_column(const char *format, int64_t length, const void *values) {
    sample = (producer){new_type("", "+s", 1), {new_array(length, 1, 1)}, .n_chunks = 1};
    sample.type->children[0] = new_type("x", format, 0);
    sample.chunks[0]->children[0] = new_array(length, 2, 0);
    sample.chunks[0]->children[0]->buffers[1] = values;
}

static void a_plain_column_is_sorted(void **state) {
    (void)state;
    use_one_column("g", 7, BUFFER(double, 2, NAN, -0.0, -INFINITY, 0.0, -1, 2));
    expect_ok(find_codes("x"), &err);
    EXPECT_FOUND("g", 4, double, -INFINITY, -1, 0.0, 2);
    use_one_column("tsu:UTC", 3, BUFFER(int64_t, 256, -1, 1));
    expect_ok(find_codes("x"), &err);
    EXPECT_FOUND("tsu:UTC", 3, int64_t, -1, 1, 256);
    use_one_column("b", 2, BUFFER(uint8_t, 1));
    expect_ok(find_codes("x"), &err);
    EXPECT_FOUND("b", 2, uint8_t, 2);
}

static void only_categories_that_were_found_can_be_asked_for(void **state) {
    (void)state;
    hr_field_options given = {
        .path = "kind", .n_categories = 0, .category_offsets = (int64_t[]){0}};
    const char *paths[] = {"kind", "id", "point", "absent", ""};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++) {
        assert_int_equal(find(paths[i], given), HR_INVALID);
        expect_text(err.message, "no categories were found");
    }
    assert_int_equal(find(NULL, given), HR_INVALID);
    assert_int_equal(hr_source_categories(NULL, "id", &found, &type, NULL), HR_INVALID);
}

static hr_status read_nothing(void *state, int64_t index, hr_row *row, hr_error *failure) {
    (void)state, (void)index, (void)row, (void)failure;
    return HR_OK;
}

static void a_source_of_callbacks_has_no_categories(void **state) {
    (void)state;
    hr_callbacks callbacks = {sizeof callbacks, .rows = 1, .n_columns = 1, .read = read_nothing,
                              .columns = &(hr_column){.name = "x", .type = HR_INT64}};
    hr_source *source;
    expect_ok(hr_source_from_callbacks(&callbacks, &source, &err), &err);
    assert_int_equal(hr_source_categories(source, "x", &found, &type, &err), HR_INVALID);
    expect_text(err.message, "only the source of a table");
    hr_source_release(source);
}

static void they_are_found_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = variant & 1};
        for (bool struck = true; struck;) {
            next.nth++;
            arm_fault(next);
            hr_status status = find_codes(variant & 2 ? "name" : "tokens");
            struck = disarm_fault();
            assert_int_equal(status, struck ? HR_NO_MEMORY : HR_OK);
        }
        assert_true(next.nth > 50);
        if (variant & 2)
            EXPECT_FOUND("U", 9, int64_t, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9);
        else
            EXPECT_FOUND("s", 6, int16_t, 1, 2, 4, 5, 7, 8);
    }
}

#define TABLE_TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        TABLE_TEST(values_are_found_in_all_rows_of_columns_lists_and_members),
        TABLE_TEST(a_dictionary_keeps_its_order),
        TABLE_TEST(a_plain_column_is_sorted),
        TABLE_TEST(only_categories_that_were_found_can_be_asked_for),
        TABLE_TEST(a_source_of_callbacks_has_no_categories),
        TABLE_TEST(they_are_found_or_the_lack_of_memory_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
