/* Reading JSON, with every allocation failing in turn. The Python tests compare the values. */
#include "faults.h"
#include "support.h"

#include "formats/json.h"

static const char rows_text[] =
    "{\"id\": 7, \"chat\": [{\"r\\u00f4le\": \"user\", \"ok\": true}], \"any\": {\"a\": 1}}\n"
    "{\"any\": {\"b\" : [2]}, \"unwanted\": 0, \"chat\": [null], \"id\": 8, \"id\": 9}\n";

static void check_rows(const struct ArrowSchema *schema, const hr_array *array) {
    assert_int_equal(array->length, 2);
    assert_int_equal(schema->n_children, 3);
    assert_string_equal(schema->children[0]->format, "l");
    assert_memory_equal(array->children[0]->buffers[1], ((int64_t[]){7, 9}), 2 * sizeof(int64_t));
    assert_string_equal(schema->children[1]->children[0]->children[0]->name, "rôle");
    const hr_array *messages = array->children[1]->children[0];
    assert_true(hr_bit(messages->buffers[0], 0) && !hr_bit(messages->buffers[0], 1));
    assert_memory_equal(messages->children[0]->buffers[2], "user", 4);
    assert_string_equal(schema->children[2]->format, "U");
    assert_memory_equal(array->children[2]->buffers[2], "{\"a\": 1}{\"b\" : [2]}", 19);
}

static hr_status metadata_scan_rows(hr_json_metadata_scan *metadata_scan, hr_value text,
                                    hr_error *err) {
    HR_TRY(hr_json_metadata_scan_choose(metadata_scan, (hr_value){"id", 2}, err));
    HR_TRY(hr_json_metadata_scan_choose(metadata_scan, (hr_value){"chat", 4}, err));
    HR_TRY(hr_json_metadata_scan_choose(metadata_scan, (hr_value){"any", 3}, err));
    hr_json_metadata_scan_begin(metadata_scan);
    return hr_json_metadata_scan_read(metadata_scan, text, true, &(hr_json_progress){0}, err);
}

static hr_status run(hr_error *err) {
    hr_value text = {rows_text, sizeof rows_text - 1};
    hr_json_metadata_scan *metadata_scan;
    struct ArrowSchema schema = {0};
    hr_array array = {0};
    hr_status status = hr_json_metadata_scan_new(&metadata_scan, err);
    if (status == HR_OK) status = metadata_scan_rows(metadata_scan, text, err);
    if (status == HR_OK) status = hr_json_metadata_scan_schema(metadata_scan, &schema, err);
    if (status == HR_OK) status = hr_json_chunk_read(text, &schema, &array, err);
    if (status == HR_OK) check_rows(&schema, &array);
    if (array.release) array.release(&array);
    if (schema.release) schema.release(&schema);
    hr_json_metadata_scan_free(metadata_scan);
    return status;
}

static void the_rows_are_right_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    for (int from_then_on = 0; from_then_on < 2; from_then_on++) {
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = from_then_on};
        for (bool struck = true; struck;) {
            next.nth++;
            hr_error err = {0};
            arm_fault(next);
            hr_status status = run(&err);
            struck = disarm_fault();
            if (status != HR_OK && !(struck && status == HR_NO_MEMORY && *err.message))
                fail_msg("call %ld: status %d, \"%s\"", next.nth, status, err.message);
        }
        assert_true(next.nth > 50);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(the_rows_are_right_or_the_lack_of_memory_is_reported)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
