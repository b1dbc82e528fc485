/* Fails the n-th allocation of a table's import, source and batches, for every n. */
#include "arrays.h"
#include "faults.h"
#include "support.h"

static hr_status take_batch(hr_iter *iter, hr_error *err) {
    static const float ids[] = {0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 8, 8, 9, 9};
    hr_batch *batch;
    hr_status status = hr_iter_next(iter, 20000, &batch, err);
    if (status != HR_OK) return status;
    assert_int_equal(hr_batch_rows(batch), 9);
    assert_memory_equal(hr_batch_values(batch, 0), ids, sizeof ids);
    assert_int_equal(hr_batch_offsets(batch, 2)[9], 9 * 2);
    struct ArrowArray array;
    struct ArrowSchema schema;
    if ((status = hr_batch_export(batch, &array, &schema, err)) == HR_OK) {
        array.release(&array);
        schema.release(&schema);
    }
    hr_batch_release(batch);
    return status;
}

static hr_status run(producer *sample, int32_t workers, hr_error *err) {
    hr_field_options pad = {sizeof pad, "tokens", HR_FIELD_CODES, .padding = &(int64_t){0},
                            .mask = "seen"};
    hr_stack_options twice = {sizeof twice, (const char *[]){"id", "id"}, 2};
    hr_field_options stack = {sizeof stack, "both", .stack = &twice};
    hr_table_options options = {
        .struct_size = sizeof options,
        .columns = workers ? (const char *[]){"both", "name", "tokens", "kind", "point"} : NULL,
        .n_columns = workers ? 5 : 0,
        .fields = (const hr_field_options *[]){&pad, &stack},
        .n_fields = 2,
        .positions = (int64_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 9},
        .n_positions = 10,
    };
    hr_loader_options loading = {.struct_size = sizeof loading,
                                 .batch_size = 10,
                                 .flags = HR_THREADS | HR_SKIP_ERRORS,
                                 .workers = workers};
    hr_table *table;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_iter *iter = NULL;
    hr_status status = import(sample, &table, err);
    if (status == HR_OK) status = hr_source_from_table(table, &options, &source, err);
    if (status == HR_OK) status = hr_loader_new(source, &loading, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    if (status == HR_OK) status = take_batch(iter, err);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(source);
    hr_table_release(table);
    return status;
}

static void a_batch_is_right_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    producer sample = sample_producer();
    for (int variant = 0; variant < 4; variant++) {
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = variant & 1};
        for (bool struck = true; struck;) {
            next.nth++;
            hr_error err = {0};
            arm_fault(next);
            hr_status status = run(&sample, variant / 2, &err);
            struck = disarm_fault();
            if (status != HR_OK && !(struck && status == HR_NO_MEMORY && *err.message))
                fail_msg("variant %d, call %ld: status %d, \"%s\"", variant, next.nth, status,
                         err.message);
            assert_int_equal(sample.held, 0);
        }
        assert_true(next.nth > 50);
    }
    free_arrays();
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(a_batch_is_right_or_the_lack_of_memory_is_reported)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
