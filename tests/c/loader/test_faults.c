/* Fails the n-th allocation or system call of an epoch, for every n. Whatever arrives must be
 * right, whatever does not must be reported, and nothing may hang or be left behind. */
#include "faults.h"
#include "support.h"

#include <signal.h>
#include <stdio.h>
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

/* What a script did with the order, as text. A call that fails is made again, and since failing
 * must change nothing, the text is the same wherever a fault strikes. */
typedef struct diary {
    char text[4096];
    size_t size;
} diary;

#define NOTE(log, ...)                                                                             \
    ((log)->size += (size_t)snprintf((log)->text + (log)->size, 512, __VA_ARGS__),                 \
     assert_true((log)->size + 512 < sizeof(log)->text))

static bool must_repeat(hr_status status, const hr_error *err) {
    if (status == HR_OK) return false;
    if (status != HR_NO_MEMORY || !disarm_fault()) fail_msg("status %d: %s", status, err->message);
    return true;
}

#define INSIST(call)                                                                               \
    for (hr_error err; must_repeat(call, &err);) {                                                 \
    }

/* Returns false if a batch was lost to the fault, which its caller was told. */
static bool note_batches(hr_loader *loader, int count, diary *log) {
    hr_iter *iter;
    INSIST(hr_loader_iter(loader, &iter, &err));
    hr_status status = HR_OK;
    for (int taken = 0; taken < count && status == HR_OK; taken++) {
        hr_batch *batch;
        hr_error err;
        status = hr_iter_next(iter, 20000, &batch, &err);
        for (int64_t i = 0; status == HR_OK && i < hr_batch_rows(batch); i++)
            NOTE(log, "%d ", (int)check_batch(&plain, batch)[i]);
        if (status != HR_END) must_repeat(status, &err);
        hr_batch_release(batch);
    }
    hr_iter_release(iter);
    return status == HR_OK || status == HR_END;
}

/* Goes on from one world size to the next, and at last through epochs without shards. */
static bool follow_script(hr_source *source, hr_loader_options options, diary *log) {
    const int32_t worlds[] = {2, 5, 0};
    hr_loader *loader = NULL;
    bool is_whole = true;
    for (int i = 0; i < 3 && is_whole; i++) {
        hr_loader *before = loader;
        const char *saved;
        int64_t length;
        options.world_size = worlds[i];
        INSIST(hr_loader_new(source, &options, &loader, &err));
        if (before) {
            INSIST(hr_loader_save_state(before, &saved, &err));
            NOTE(log, "%s ", saved);
            INSIST(hr_loader_load_state(loader, saved, &err));
        } else {
            INSIST(hr_loader_set_epoch(loader, 3, &err));
        }
        hr_loader_release(before);
        INSIST(hr_loader_length(loader, &length, &err));
        NOTE(log, "of %d, ", (int)length);
        is_whole = note_batches(loader, worlds[i] ? 1 : COUNT, log);
    }
    is_whole = is_whole && note_batches(loader, 1, log) && note_batches(loader, 1, log);
    hr_loader_release(loader);
    return is_whole;
}

static void hear_of_rows(void *log, const hr_event *event) {
    NOTE((diary *)log, "(%.16s) ", event->message);
}

static void sweep_script(hr_loader_options options) {
    hr_source *source;
    assert_int_equal(make_source(&plain, &source, NULL), HR_OK);
    diary log = {0};
    options.struct_size = sizeof options;
    options.on_event = hear_of_rows;
    options.event_context = &log;
    assert_true(follow_script(source, options, &log));
    const diary expected = log;
    fault next = {.kind = FAULT_ALLOCATION, .from_then_on = true};
    for (bool struck = true; struck; next.from_then_on = !next.from_then_on) {
        next.nth += next.from_then_on;
        log = (diary){0};
        arm_fault(next);
        bool is_whole = follow_script(source, options, &log);
        struck = disarm_fault();
        if (strncmp(log.text, expected.text, is_whole ? sizeof log.text : log.size) != 0)
            fail_msg("call %ld:\n%s\nand not\n%s", next.nth, log.text, expected.text);
    }
    assert_true(next.nth > 50);
    hr_source_release(source);
    expect_nothing_left();
}

static void a_call_on_the_order_that_fails_changes_nothing(void **state) {
    (void)state;
    double weights[COUNT];
    int64_t lengths[COUNT];
    for (int row = 0; row < COUNT; row++) {
        weights[row] = row % 3;
        lengths[row] = row * 7 % 11;
    }
    sweep_script((hr_loader_options){.flags = HR_SHUFFLE, .block_rows = 3});
    sweep_script((hr_loader_options){.batch_size = 5, .batches_per_epoch = 4});
    sweep_script((hr_loader_options){.weights = weights, .lengths = lengths, .max_tokens = 16});
    sweep_script((hr_loader_options){.lengths = lengths, .max_tokens = 30, .batches_per_epoch = 9});
    sweep_script((hr_loader_options){.flags = HR_ROLLOVER, .batch_size = 5, .lengths = lengths});
    sweep_script((hr_loader_options){.lengths = lengths, .max_tokens = 30, .bucket_rows = 7});
    sweep_script(
        (hr_loader_options){.flags = HR_ROLLOVER, .batch_size = 5, .batches_per_epoch = 3});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(without_workers),
        TEST(with_threads),
        TEST(with_processes),
        TEST(while_recovering_from_a_death),
        TEST(inside_the_workers),
        TEST(memfd_create_is_not_needed),
        TEST(a_call_on_the_order_that_fails_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
