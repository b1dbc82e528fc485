#include "support.h"

static const rows plain = {.count = 10};

static hr_batch *only_batch(void) {
    hr_loader *loader = new_loader(&plain, (hr_loader_options){.batch_size = 10, .workers = 1});
    hr_iter *iter = new_iter(loader);
    hr_batch *batch = next_batch(iter);
    hr_iter_release(iter);
    hr_loader_release(loader);
    return batch;
}

static void a_batch_is_a_struct_of_its_columns(void **state) {
    (void)state;
    hr_batch *batch = only_batch();
    struct ArrowArray array;
    struct ArrowSchema schema;
    assert_int_equal(hr_batch_export(batch, &array, &schema, NULL), HR_OK);

    assert_string_equal(schema.format, "+s");
    assert_int_equal(schema.n_children, 3);
    assert_string_equal(schema.children[0]->name, "index");
    assert_string_equal(schema.children[0]->format, "l");
    assert_string_equal(schema.children[1]->format, "+w:3");
    assert_string_equal(schema.children[1]->children[0]->format, "I");
    assert_string_equal(schema.children[2]->format, "U");

    const struct ArrowArray *words = array.children[WORDS_COLUMN];
    const struct ArrowArray *text = array.children[TEXT_COLUMN];
    assert_int_equal(array.length, 10);
    assert_int_equal(words->length, 10);
    assert_int_equal(words->n_buffers, 1);
    assert_null(words->buffers[0]);
    assert_int_equal(words->children[0]->length, 30);
    assert_ptr_equal(words->children[0]->buffers[1], hr_batch_values(batch, WORDS_COLUMN));
    assert_int_equal((uintptr_t)words->children[0]->buffers[1] % 64, 0);
    assert_ptr_equal(text->buffers[1], hr_batch_offsets(batch, TEXT_COLUMN));
    assert_memory_equal(text->buffers[2], "row 1row 2", 10);
    assert_null(hr_batch_offsets(batch, INDEX_COLUMN));
    assert_null(hr_batch_values(batch, 3));

    hr_batch_release(batch);
    array.release(&array);
    schema.release(&schema);
    assert_null(array.release);
    assert_null(schema.release);
}

static void a_child_outlives_its_parent_and_the_batch(void **state) {
    (void)state;
    hr_batch *batch = only_batch();
    struct ArrowArray array;
    assert_int_equal(hr_batch_export(batch, &array, NULL, NULL), HR_OK);
    hr_batch_release(batch);
    struct ArrowArray moved = *array.children[INDEX_COLUMN];
    array.children[INDEX_COLUMN]->release = NULL;
    array.release(&array);
    assert_int_equal(((const int64_t *)moved.buffers[1])[9], 9);
    moved.release(&moved);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_batch_is_a_struct_of_its_columns),
        TEST(a_child_outlives_its_parent_and_the_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
