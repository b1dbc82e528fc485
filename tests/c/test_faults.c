/* Fails the n-th allocation or system call of an epoch, for every n. Whatever arrives must be
 * right, whatever does not must be reported, and nothing may hang or be left behind. */
#include "faults.h"
#include "support.h"

#include <signal.h>
#include <string.h>

enum {
    COUNT = 24,
    BATCH = 4,
    LETHAL = 9,
};

static hr_status die_once(int64_t index, hr_error *err) {
    (void)err;
    if (index == LETHAL && atomic_fetch_add(&shared->destroys, 1) == 0) raise(SIGKILL);
    return HR_OK;
}

static hr_status take_epoch(const rows *description, hr_iter *iter, hr_error *err) {
    hr_batch *batch;
    hr_status status;
    int64_t count = 0;
    while ((status = hr_iter_next(iter, 20000, &batch, err)) == HR_OK) {
        assert_int_equal(check_batch(description, batch)[0], count);
        count += hr_batch_rows(batch);
        struct ArrowArray array;
        struct ArrowSchema schema;
        if (count == BATCH && (status = hr_batch_export(batch, &array, &schema, err)) == HR_OK) {
            array.release(&array);
            schema.release(&schema);
        }
        hr_batch_release(batch);
        if (status != HR_OK) return status;
    }
    if (status != HR_END) return status;
    assert_int_equal(count, COUNT);
    return HR_OK;
}

static hr_status run(const rows *description, hr_loader_options options, hr_error *err) {
    options.struct_size = sizeof options;
    options.batch_size = BATCH;
    hr_source *source;
    hr_loader *loader = NULL;
    hr_iter *iter = NULL;
    shared->destroys = 0;
    hr_status status = make_source(description, &source, err);
    if (status == HR_OK) status = hr_loader_new(source, &options, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    if (status == HR_OK) status = take_epoch(description, iter, err);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(source);
    return status;
}

static void sweep(const rows *description, hr_loader_options options, bool in_workers) {
    for (int variant = 0; variant < 4; variant++) {
        fault next = {variant & 1 ? FAULT_SYSTEM_CALL : FAULT_ALLOCATION, 0, variant & 2,
                      in_workers};
        for (bool struck = true; struck;) {
            next.nth++;
            hr_error err = {0};
            arm_fault(next);
            hr_status status = run(description, options, &err);
            struck = disarm_fault();
            bool is_clear = status == HR_NO_MEMORY || status == HR_SYSTEM || status == HR_WORKER;
            if (status != HR_OK && !(struck && is_clear && strlen(err.message) > 10))
                fail_msg("variant %d, call %ld: status %d, \"%s\"", variant, next.nth, status,
                         err.message);
            expect_nothing_left();
        }
        assert_true(next.nth > 3);
    }
}

static const rows plain = {.count = COUNT, .width = 600};

static void without_workers(void **state) {
    (void)state;
    sweep(&plain, (hr_loader_options){0}, false);
}

static void with_threads(void **state) {
    (void)state;
    sweep(&plain, (hr_loader_options){.workers = 2, .flags = HR_THREADS}, false);
}

static void with_processes(void **state) {
    (void)state;
    sweep(&plain, (hr_loader_options){.workers = 2}, false);
}

static void while_recovering_from_a_death(void **state) {
    (void)state;
    rows mortal = {.count = COUNT, .mischief = die_once};
    sweep(&mortal, (hr_loader_options){.workers = 1, .flags = HR_PERSISTENT}, false);
}

static void inside_the_workers(void **state) {
    (void)state;
    sweep(&plain, (hr_loader_options){.workers = 2}, true);
}

static void memfd_create_is_not_needed(void **state) {
    (void)state;
    arm_fault((fault){.kind = FAULT_NO_MEMFD, .from_then_on = true});
    hr_status status = run(&plain, (hr_loader_options){.workers = 2}, NULL);
    assert_true(disarm_fault());
    assert_int_equal(status, HR_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(without_workers),    TEST(with_threads),
        TEST(with_processes),     TEST(while_recovering_from_a_death),
        TEST(inside_the_workers), TEST(memfd_create_is_not_needed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
