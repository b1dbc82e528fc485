/* Tables through the public API: an Arrow stream in, and Arrow out. */
#include "arrays.h"
#include "support.h"

#include <string.h>

#define FIELD(...) (&(hr_field_options){.struct_size = sizeof(hr_field_options), __VA_ARGS__})
#define WITH(...)                                                                                  \
    ((hr_table_options){.fields = (const hr_field_options *[]){__VA_ARGS__},                       \
                        .n_fields = sizeof((void *[]){__VA_ARGS__}) / sizeof(void *)})
#define EXPECT_VALUES(found, type, ...)                                                            \
    assert_memory_equal(found, ((type[]){__VA_ARGS__}), sizeof((type[]){__VA_ARGS__}))

static producer sample;
static hr_error err;

static int begin(void **state) {
    sample = sample_producer();
    return set_up(state);
}

static int end(void **state) {
    free_arrays();
    assert_int_equal(sample.held, 0);
    return tear_down(state);
}

static hr_status open_source(hr_table_options options, hr_source **out) {
    hr_table *table;
    options.struct_size = sizeof options;
    expect_ok(import(&sample, &table, &err), &err);
    hr_status status = hr_source_from_table(table, &options, out, &err);
    hr_table_release(table);
    return status;
}

static hr_iter *open_iter(hr_table_options options, hr_loader_options loading) {
    hr_source *source;
    hr_loader *loader;
    loading.struct_size = sizeof loading;
    expect_ok(open_source(options, &source), &err);
    expect_ok(hr_loader_new(source, &loading, &loader, &err), &err);
    hr_iter *iter = new_iter(loader);
    hr_loader_release(loader);
    hr_source_release(source);
    return iter;
}

static hr_batch *rows_1_2_and_7(hr_table_options options) {
    options.flags |= HR_TABLE_KEEP_NULLS;
    options.positions = (int64_t[]){1, 2, 7};
    options.n_positions = 3;
    hr_iter *iter = open_iter(options, (hr_loader_options){.batch_size = 8});
    hr_batch *batch = next_batch(iter);
    hr_iter_release(iter);
    assert_int_equal(hr_batch_rows(batch), 3);
    return batch;
}

static bool is_null(const struct ArrowArray *array, int64_t i) {
    return array->null_count && !(((const uint8_t *)array->buffers[0])[i / 8] >> i % 8 & 1);
}

/* Returns its id. */
static int check_row(struct ArrowArray *const *columns, int64_t i) {
    int id = ((const int32_t *)columns[0]->buffers[1])[i];
    const int64_t *name = (const int64_t *)columns[1]->buffers[1] + i;
    assert_int_equal(is_null(columns[1], i), id == 2);
    assert_int_equal(name[1] - name[0], id != 2);
    if (id != 2) assert_int_equal(((const char *)columns[1]->buffers[2])[*name], '0' + id);
    const int64_t *tokens = (const int64_t *)columns[2]->buffers[1] + i;
    assert_int_equal(tokens[1] - tokens[0], id % 3);
    for (int64_t at = tokens[0]; at < tokens[1]; at++)
        assert_int_equal(((const int16_t *)columns[2]->children[0]->buffers[1])[at], id);
    assert_int_equal(((const int64_t *)columns[3]->buffers[1])[i], id % 2 == 0);
    assert_int_equal(is_null(columns[4], i), id == 7);
    if (id != 7) assert_int_equal(((const int8_t *)columns[4]->children[0]->buffers[1])[i], id);
    return id;
}

static void every_row_comes_once_inline_on_threads_and_in_processes(void **state) {
    (void)state;
    for (int mode = 0; mode < 3; mode++) {
        hr_loader_options loading = {.batch_size = 3, .workers = mode ? 2 : 0};
        loading.flags = HR_SHUFFLE | (mode == 1 ? HR_THREADS : 0);
        hr_iter *iter = open_iter((hr_table_options){.flags = HR_TABLE_KEEP_NULLS}, loading);
        int seen = 0;
        for (hr_batch *batch; (batch = next_batch(iter));) {
            struct ArrowArray array;
            expect_ok(hr_batch_export(batch, &array, NULL, &err), &err);
            hr_batch_release(batch);
            for (int64_t i = 0; i < array.length; i++) seen += 1 << check_row(array.children, i);
            array.release(&array);
        }
        assert_int_equal(seen, (1 << 10) - 1);
        hr_iter_release(iter);
    }
}

static void fields_convert_fill_and_pad(void **state) {
    (void)state;
    hr_batch *batch = rows_1_2_and_7(WITH(
        FIELD(.path = "id", .type = HR_FLOAT32), FIELD(.path = "kind", .flags = HR_FIELD_DECODE),
        FIELD(.path = "tokens", .flags = HR_FIELD_PAD_LEFT, .padding = &(int16_t){-1},
              .multiple_of = 3, .mask = "seen"),
        FIELD(.path = "point.x", .fill = &(int8_t){99})));
    EXPECT_VALUES(hr_batch_values(batch, 0), float, 1, 2, 7);
    EXPECT_VALUES(hr_batch_offsets(batch, 2), int64_t, 0, 3, 6, 9);
    EXPECT_VALUES(hr_batch_values(batch, 2), int16_t, -1, -1, 1, -1, 2, 2, -1, -1, 7);
    EXPECT_VALUES(hr_batch_values(batch, 3), bool, 0, 0, 1, 0, 1, 1, 0, 0, 1);
    assert_memory_equal(hr_batch_values(batch, 4), "oddevenodd", 10);
    EXPECT_VALUES(hr_batch_values(batch, 5), int8_t, 1, 2, 99);
    assert_null(hr_batch_values(batch, 6));
    hr_batch_release(batch);
}

#define STACK(...)                                                                                 \
    (&(hr_stack_options){sizeof(hr_stack_options), (const char *[]){__VA_ARGS__},                  \
                         sizeof((const char *[]){__VA_ARGS__}) / sizeof(char *)})

static void stacks_come_before_their_first_column_which_stays_if_it_has_a_field(void **state) {
    (void)state;
    hr_field_options *pair = FIELD(.path = "pair", .stack = STACK("id", "id"));
    hr_field_options *one = FIELD(.path = "one", .type = HR_INT8, .stack = STACK("id"));
    hr_batch *batch = rows_1_2_and_7(WITH(pair, one));
    EXPECT_VALUES(hr_batch_values(batch, 0), float, 1, 1, 2, 2, 7, 7);
    EXPECT_VALUES(hr_batch_values(batch, 1), int8_t, 1, 2, 7);
    assert_memory_equal(hr_batch_values(batch, 2), "17", 2);
    hr_batch_release(batch);
    batch = rows_1_2_and_7(WITH(pair, FIELD(.path = "id")));
    EXPECT_VALUES(hr_batch_values(batch, 1), int32_t, 1, 2, 7);
    hr_batch_release(batch);
}

static void a_stack_needs_columns_of_numbers_and_takes_no_other_option(void **state) {
    (void)state;
    const hr_field_options *invalid[] = {
        FIELD(.path = "x", .stack = STACK("id", "absent")),
        FIELD(.path = "x", .stack = STACK("id", NULL)),
        FIELD(.path = "x", .stack = &(hr_stack_options){.struct_size = sizeof(hr_stack_options)}),
        FIELD(.path = "x", .stack = &(hr_stack_options){0}),
        FIELD(.path = "x", .flags = HR_FIELD_CODES, .stack = STACK("id")),
    };
    hr_source *source;
    for (size_t i = 0; i < sizeof invalid / sizeof(void *); i++)
        assert_int_equal(
            open_source((hr_table_options){.fields = invalid + i, .n_fields = 1}, &source),
            HR_INVALID);
    assert_int_equal(open_source(WITH(FIELD(.path = "x", .stack = STACK("name"))), &source),
                     HR_DATA);
    assert_non_null(strstr(err.message, "column 'x': it cannot stack 'name'"));
}

static void a_field_as_stored_keeps_nulls_and_decodes_dictionaries(void **state) {
    (void)state;
    hr_iter *iter = open_iter(WITH(FIELD(.path = "kind", .flags = HR_FIELD_AS_STORED),
                                   FIELD(.path = "point", .flags = HR_FIELD_AS_STORED)),
                              (hr_loader_options){.batch_size = 10});
    hr_batch *batch = next_batch(iter);
    struct ArrowArray array;
    expect_ok(hr_batch_export(batch, &array, NULL, &err), &err);
    assert_memory_equal(hr_batch_values(batch, 3), "evenoddeven", 11);
    assert_true(is_null(array.children[4], 7) && is_null(array.children[4]->children[0], 7));
    array.release(&array);
    hr_batch_release(batch);
    hr_iter_release(iter);
}

static void categories_are_given_or_are_the_values_of_the_rows_alone(void **state) {
    (void)state;
    hr_batch *batch =
        rows_1_2_and_7(WITH(FIELD(.path = "id", .flags = HR_FIELD_CODES),
                            FIELD(.path = "name", .flags = HR_FIELD_CODES, .fill = &(int64_t){-1}),
                            FIELD(.path = "tokens", .flags = HR_FIELD_CODES),
                            FIELD(.path = "kind", .n_categories = 1, .category_bytes = "even",
                                  .category_offsets = (int64_t[]){0, 4},
                                  .category_codes = (int64_t[]){20}, .unknown = &(int64_t){30})));
    EXPECT_VALUES(hr_batch_values(batch, 0), int64_t, 1, 2, 7);
    EXPECT_VALUES(hr_batch_values(batch, 1), int64_t, 1, -1, 6);
    EXPECT_VALUES(hr_batch_values(batch, 2), int64_t, 0, 1, 1, 4);
    EXPECT_VALUES(hr_batch_values(batch, 3), int64_t, 30, 20, 30);
    hr_batch_release(batch);
}

static void a_column_that_cannot_be_batched_leaves_the_others(void **state) {
    (void)state;
    hr_source *source;
    sample.type->children[2]->format = "+us:0";
    assert_int_equal(open_source((hr_table_options){0}, &source), HR_DATA);
    expect_text(err.message, "column 'tokens': it holds unions");
    hr_batch *batch = rows_1_2_and_7(
        (hr_table_options){.columns = (const char *[]){"kind", "id"}, .n_columns = 2});
    struct ArrowArray array;
    struct ArrowSchema type;
    expect_ok(hr_batch_export(batch, &array, &type, &err), &err);
    hr_batch_release(batch);
    assert_int_equal(type.n_children, 2);
    assert_string_equal(type.children[0]->name, "kind");
    assert_string_equal(type.children[1]->format, "i");
    struct ArrowArray moved = *array.children[1];
    array.children[1]->release = NULL;
    array.release(&array);
    type.release(&type);
    EXPECT_VALUES(moved.buffers[1], int32_t, 1, 2, 7);
    moved.release(&moved);
}

static void a_bad_row_is_named_or_skipped(void **state) {
    (void)state;
    hr_batch *batch;
    hr_loader_options loading = {.batch_size = 10, .workers = 1};
    hr_iter *iter = open_iter((hr_table_options){0}, loading);
    assert_int_equal(hr_iter_next(iter, -1, &batch, &err), HR_DATA);
    expect_text(err.message, "column 'point.x', row 7: it is null");
    hr_iter_release(iter);
    loading.flags = HR_SKIP_ERRORS;
    iter = open_iter((hr_table_options){0}, loading);
    batch = next_batch(iter);
    assert_int_equal(hr_batch_rows(batch), 9);
    EXPECT_VALUES(hr_batch_values(batch, 0), int32_t, 0, 1, 2, 3, 4, 5, 6, 8, 9);
    hr_batch_release(batch);
    hr_iter_release(iter);
}

static void handles_are_released_in_any_order(void **state) {
    (void)state;
    hr_loader_options loading = {
        .struct_size = sizeof loading, .batch_size = 2, .workers = 1, .flags = HR_THREADS};
    for (int order = 0; order < 120; order++) {
        hr_table *table;
        hr_source *source;
        hr_loader *loader;
        expect_ok(import(&sample, &table, &err), &err);
        assert_int_equal(hr_table_rows(table), 10);
        expect_ok(hr_source_from_table(table, NULL, &source, &err), &err);
        expect_ok(hr_loader_new(source, &loading, &loader, &err), &err);
        hr_iter *iter = new_iter(loader);
        hr_batch *batch = next_batch(iter);
        int handles[] = {0, 1, 2, 3, 4};
        for (int left = 5, rest = order; left; rest /= left--) {
            switch (handles[rest % left]) {
            case 0: hr_table_release(table); break;
            case 1: hr_source_release(source); break;
            case 2: hr_loader_release(loader); break;
            case 3: hr_batch_release(next_batch(iter)), hr_iter_release(iter); break;
            default:
                EXPECT_VALUES(hr_batch_values(batch, 0), int32_t, 0, 1);
                hr_batch_release(batch);
            }
            handles[rest % left] = handles[left - 1];
        }
        assert_int_equal(sample.held, 0);
    }
}

static void a_stream_may_have_no_rows(void **state) {
    (void)state;
    sample.chunks[0]->length = 0;
    for (sample.n_chunks = 0; sample.n_chunks < 2; sample.n_chunks++) {
        hr_iter *iter = open_iter((hr_table_options){0}, (hr_loader_options){0});
        assert_null(next_batch(iter));
        hr_iter_release(iter);
    }
}

static void expect_no_table(const char *message) {
    hr_table *table;
    assert_int_equal(import(&sample, &table, &err), HR_DATA);
    assert_null(table);
    expect_text(err.message, message);
    assert_int_equal(import(&sample, &table, NULL), HR_DATA);
    assert_int_equal(sample.held, 0);
    sample = sample_producer();
}

static void a_stream_that_fails_gives_its_reason(void **state) {
    (void)state;
    for (int call = 1; call <= 4; call++) {
        sample.failing_call = call;
        expect_no_table("the disk is on fire");
    }
    hr_table *table;
    assert_int_equal(import(&sample, NULL, &err), HR_INVALID);
    assert_int_equal(hr_table_from_stream(NULL, &table, &err), HR_INVALID);
    assert_int_equal(hr_table_from_stream(&(struct ArrowArrayStream){0}, &table, &err), HR_INVALID);
}

static void bad_structure_is_refused_by_name(void **state) {
    (void)state;
    sample.type->format = "i";
    expect_no_table("must be a struct");
    sample.type->children[1]->format = NULL;
    expect_no_table("column number 1: its Arrow schema is incomplete");
    sample.type->children[2]->n_children = 0;
    expect_no_table("column number 2: a list");
    sample.chunks[0]->n_children = 4;
    expect_no_table("other children than its type");
    sample.chunks[1]->children[0]->length = 10;
    expect_no_table("from row 4: in 'id': an array is shorter than its parent");
    sample.chunks[0]->children[0]->offset = INT64_MAX;
    expect_no_table("in 'id': an array's length or offset is out of range");
    sample.chunks[0]->children[0]->null_count = 1;
    expect_no_table("in 'id': a buffer is missing");
    sample.chunks[0]->children[1]->n_buffers = 2;
    expect_no_table("in 'name': an array has too few buffers");
    sample.chunks[0]->children[1]->buffers[1] = BUFFER(int32_t, 0, 1, 2, 3, 2, 5, 6);
    expect_no_table("in 'name': the offset of element 3 is out of bounds");
    sample.chunks[1]->children[2]->children[0]->length = 9;
    expect_no_table("in 'tokens': the offset");
    sample.chunks[0]->children[3]->dictionary = NULL;
    expect_no_table("in 'kind': an array is missing");
    sample.chunks[0]->children[4]->children[0]->buffers[1] = NULL;
    expect_no_table("in 'point': in 'x': a buffer is missing");
}

static void a_type_that_contains_itself_is_refused(void **state) {
    (void)state;
    sample.n_chunks = 0;
    sample.type->children[2]->children[0] = sample.type->children[2];
    hr_source *source;
    assert_int_equal(open_source((hr_table_options){0}, &source), HR_DATA);
    expect_text(err.message, "column 'tokens': it holds values that are nested over 64 deep");
    sample.type->children[0] = sample.type->children[1] = sample.type;
    expect_no_table("over 65536 fields");
}

static void bad_options_are_refused_by_name(void **state) {
    (void)state;
    int64_t ten[] = {10, 0};
    const struct {
        hr_table_options options;
        const char *message;
    } cases[] = {
        {{.flags = 2}, "flags"},
        {{.columns = (const char *[]){"nope"}, .n_columns = 1}, "no column 'nope'"},
        {{.n_columns = 1}, "n_columns"},
        {{.n_fields = 1}, "n_fields"},
        {{.positions = ten, .n_positions = 1}, "position 10"},
        {{.positions = ten, .n_positions = -1}, "n_positions"},
        {WITH(NULL), "fields[0]: the hr_field_options is NULL"},
        {WITH(&(hr_field_options){.path = "id"}), "struct_size"},
        {WITH(FIELD(.path = "id"), FIELD(.path = NULL)), "fields[1]: a field needs a path"},
        {WITH(FIELD(.path = "point.y")), "'point.y'"},
        {WITH(FIELD(.path = "id", .flags = 64)), "flags"},
        {WITH(FIELD(.path = "id", .flags = HR_FIELD_CODES | HR_FIELD_DECODE)), "exclude"},
        {WITH(FIELD(.path = "id", .flags = HR_FIELD_AS_STORED, .fill = ten)), "no other option"},
        {WITH(FIELD(.path = "id", .image = &(hr_image_options){0}, .fill = ten)),
         "no other option"},
        {WITH(FIELD(.path = "id", .width = 2, .stack = STACK("id"))), "only a type and a fill"},
        {WITH(FIELD(.path = "id", .type = HR_UTF8)), "type"},
        {WITH(FIELD(.path = "id", .unknown = ten)), "need HR_FIELD_CODES"},
        {WITH(FIELD(.path = "id", .padding = ten)), "column 'id': it holds no lists"},
        {WITH(FIELD(.path = "name", .fill = ten)), "column 'name': it holds no numbers"},
        {WITH(FIELD(.path = "point", .fill = ten)), "column 'point': it holds structs"},
        {WITH(FIELD(.path = "tokens", .max_length = 2)), "need padding"},
        {WITH(FIELD(.path = "tokens", .padding = ten, .multiple_of = -1)), "multiple_of"},
        {WITH(FIELD(.path = "kind", .n_categories = 1)), "need category_offsets"},
        {WITH(FIELD(.path = "kind", .n_categories = 1, .category_offsets = ten)), "must rise"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        hr_source *source;
        assert_int_not_equal(open_source(cases[i].options, &source), HR_OK);
        assert_null(source);
        expect_text(err.message, cases[i].message);
    }
}

#define TABLE_TEST(name) cmocka_unit_test_setup_teardown(name, begin, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        TABLE_TEST(every_row_comes_once_inline_on_threads_and_in_processes),
        TABLE_TEST(fields_convert_fill_and_pad),
        TABLE_TEST(stacks_come_before_their_first_column_which_stays_if_it_has_a_field),
        TABLE_TEST(a_stack_needs_columns_of_numbers_and_takes_no_other_option),
        TABLE_TEST(a_field_as_stored_keeps_nulls_and_decodes_dictionaries),
        TABLE_TEST(categories_are_given_or_are_the_values_of_the_rows_alone),
        TABLE_TEST(a_column_that_cannot_be_batched_leaves_the_others),
        TABLE_TEST(a_bad_row_is_named_or_skipped),
        TABLE_TEST(handles_are_released_in_any_order),
        TABLE_TEST(a_stream_may_have_no_rows),
        TABLE_TEST(a_stream_that_fails_gives_its_reason),
        TABLE_TEST(bad_structure_is_refused_by_name),
        TABLE_TEST(a_type_that_contains_itself_is_refused),
        TABLE_TEST(bad_options_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
