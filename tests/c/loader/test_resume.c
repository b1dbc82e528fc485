/* Epochs, states and shards, through the public interface and with real workers. */
#include "support.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum {
    COUNT = 103,
    ROOM = 1024,
};

static const rows plain = {.count = COUNT};
static const hr_loader_options shuffled = {.flags = HR_SHUFFLE, .seed = 7, .batch_size = 8};

static const char *state_of(hr_loader *loader) {
    hr_error err;
    const char *state;
    expect_ok(hr_loader_save_state(loader, &state, &err), &err);
    return state;
}

static int64_t length_of(hr_loader *loader) {
    hr_error err;
    int64_t length = -1;
    expect_ok(hr_loader_length(loader, &length, &err), &err);
    return length;
}

static hr_loader *resume(const rows *description, hr_loader_options options, const char *state) {
    hr_error err;
    hr_loader *loader = new_loader(description, options);
    expect_ok(hr_loader_load_state(loader, state, &err), &err);
    return loader;
}

static void take(hr_iter *iter, int batches) {
    while (batches--) {
        hr_batch *batch = next_batch(iter);
        assert_non_null(batch);
        hr_batch_release(batch);
    }
}

static void peek(hr_loader *loader, int batches) {
    hr_iter *iter = new_iter(loader);
    take(iter, batches);
    hr_iter_release(iter);
}

static int64_t read_epoch(const rows *description, hr_loader *loader, int64_t *seen) {
    hr_iter *iter = new_iter(loader);
    int64_t count = drain(description, iter, seen);
    hr_iter_release(iter);
    return count;
}

/* The loader's next iterator gives this epoch of `shuffled`, but for its first batches. */
static void expect_rest(hr_loader *loader, int64_t epoch, int64_t batches) {
    int64_t whole[COUNT];
    int64_t seen[COUNT];
    hr_loader *reference = new_loader(&plain, shuffled);
    for (int64_t i = 0; i <= epoch; i++) read_epoch(&plain, reference, whole);
    hr_loader_release(reference);
    int64_t done = batches * shuffled.batch_size;
    shared->reads = 0;
    assert_int_equal(read_epoch(&plain, loader, seen), COUNT - done);
    assert_int_equal(shared->reads, COUNT - done);
    assert_memory_equal(seen, whole + done, (size_t)(COUNT - done) * sizeof *seen);
}

static void a_state_counts_batches_delivered_and_not_those_prefetched(void **state) {
    (void)state;
    hr_loader_options options = shuffled;
    options.workers = 3;
    options.flags |= HR_THREADS;
    hr_loader *loader = new_loader(&plain, options);
    hr_iter *iter = new_iter(loader);
    take(iter, 2);
    for (int waited = 0; shared->reads < 6 * options.batch_size; waited++) {
        assert_true(waited < 30000);
        sleep_ms(1);
    }
    char saved[ROOM];
    snprintf(saved, sizeof saved, "%s", state_of(loader));
    hr_iter_release(iter);
    assert_string_equal(state_of(loader), saved);
    hr_loader_release(loader);

    options = shuffled;
    for (options.workers = 0; options.workers < 3; options.workers++) {
        loader = resume(&plain, options, saved);
        assert_int_equal(length_of(loader), 13);
        expect_rest(loader, 0, 2);
        expect_rest(loader, 1, 0);
        hr_loader_release(loader);
    }
}

static void a_state_after_the_last_batch_opens_the_next_epoch(void **state) {
    (void)state;
    hr_loader *loader = new_loader(&plain, shuffled);
    peek(loader, 13);
    hr_loader *resumed = resume(&plain, shuffled, state_of(loader));
    expect_rest(resumed, 1, 0);
    expect_rest(loader, 1, 0);
    hr_loader_release(resumed);
    hr_loader_release(loader);
}

static void set_epoch_keeps_a_loaded_position_in_that_epoch_only(void **state) {
    (void)state;
    hr_loader *loader = new_loader(&plain, shuffled);
    assert_int_equal(hr_loader_set_epoch(loader, 2, NULL), HR_OK);
    peek(loader, 5);
    for (int64_t epoch = 1; epoch < 4; epoch++) {
        hr_loader *resumed = resume(&plain, shuffled, state_of(loader));
        assert_int_equal(hr_loader_set_epoch(resumed, epoch, NULL), HR_OK);
        expect_rest(resumed, epoch, epoch == 2 ? 5 : 0);
        hr_loader_release(resumed);
    }
    assert_int_equal(hr_loader_set_epoch(loader, 2, NULL), HR_OK);
    expect_rest(loader, 2, 0);
    hr_loader_release(loader);
}

static void a_peek_uses_up_an_epoch_unless_the_loader_is_sharded(void **state) {
    (void)state;
    hr_loader_options options = shuffled;
    for (options.world_size = 0; options.world_size < 2; options.world_size++) {
        hr_loader *loader = new_loader(&plain, options);
        peek(loader, 1);
        expect_rest(loader, options.world_size ? 0 : 1, 0);
        peek(loader, 4);
        assert_int_equal(hr_loader_load_state(loader, state_of(loader), NULL), HR_OK);
        peek(loader, 1);
        expect_rest(loader, options.world_size ? 1 : 3, options.world_size ? 4 : 0);
        peek(loader, 2);
        expect_rest(loader, options.world_size ? 3 : 5, 0);
        hr_loader_release(loader);
    }
}

static void only_the_newest_iterator_moves_the_state(void **state) {
    (void)state;
    hr_loader *loader = new_loader(&plain, shuffled);
    hr_iter *older = new_iter(loader);
    peek(loader, 3);
    take(older, 13);
    hr_iter_release(older);
    hr_loader *resumed = resume(&plain, shuffled, state_of(loader));
    expect_rest(resumed, 1, 3);
    hr_loader_release(resumed);
    hr_loader_release(loader);
}

static void with_batches_per_epoch_rows_carry_on_from_an_abandoned_iterator(void **state) {
    (void)state;
    hr_loader *loader =
        new_loader(&plain, (hr_loader_options){.batch_size = 2, .batches_per_epoch = 5});
    peek(loader, 3);
    int64_t seen[COUNT];
    assert_int_equal(read_epoch(&plain, loader, seen), 10);
    for (int i = 0; i < 10; i++) assert_int_equal(seen[i], 6 + i);
    hr_loader_release(loader);
}

static void *count_batches(void *iter) {
    hr_batch *batch;
    for (; hr_iter_next(iter, 30000, &batch, NULL) == HR_OK; shared->fired++)
        hr_batch_release(batch);
    return NULL;
}

static void a_state_can_be_taken_while_another_thread_iterates(void **state) {
    (void)state;
    hr_loader_options options = shuffled;
    options.batches_per_epoch = 3000; /* so that both threads pass from lap to lap */
    hr_loader *loader = new_loader(&plain, options);
    hr_iter *iter = new_iter(loader);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, count_batches, iter), 0);
    while (!strstr(state_of(loader), "\"epoch\": 1")) {
        char saved[ROOM];
        snprintf(saved, sizeof saved, "%s", state_of(loader));
        const char *batches = strstr(saved, "\"batches\":");
        long count = batches ? strtol(strchr(batches, ':') + 1, NULL, 10) : 0;
        assert_true(count <= shared->fired + 1);
        assert_int_equal(length_of(loader), 3000);
    }
    pthread_join(thread, NULL);
    assert_int_equal(shared->fired, 3000);
    hr_iter_release(iter);
    hr_loader_release(loader);
}

static void rows_that_are_repeated_are_reported_and_none_is_left_out(void **state) {
    (void)state;
    int came[4][COUNT] = {{0}};
    hr_loader_options options = {.world_size = 5};
    for (; options.rank < options.world_size; options.rank++) {
        hr_loader *loader = new_loader(&plain, options);
        for (int epoch = 0; epoch < 4; epoch++) {
            int64_t seen[COUNT];
            events = (heard){0};
            assert_int_equal(read_epoch(&plain, loader, seen), 21);
            for (int i = 0; i < 21; i++) came[epoch][seen[i]]++;
            assert_int_equal(events.uneven, 1);
            expect_text(events.last_message, "2 of the 5 ranks will get a repeated row");
        }
        hr_loader_release(loader);
    }
    for (int row = 0; row < COUNT; row++)
        for (int epoch = 0; epoch < 4; epoch++) assert_int_equal(came[epoch][row], row < 2 ? 2 : 1);
}

static void a_tail_shorter_than_the_world_is_reported(void **state) {
    (void)state;
    static const rows ten = {.count = 10};
    for (int64_t per_epoch = 0; per_epoch <= 5; per_epoch += 5) {
        hr_loader_options options = {.batch_size = 2, .batches_per_epoch = per_epoch};
        hr_loader *loader = new_loader(&ten, options);
        peek(loader, 4);
        options.world_size = 4;
        hr_loader *resumed = resume(&ten, options, state_of(loader));
        assert_string_equal(state_of(resumed), state_of(loader));
        int64_t seen[10];
        events = (heard){0};
        assert_int_equal(read_epoch(&ten, resumed, seen), 1);
        assert_int_equal(seen[0], 8);
        assert_int_equal(events.uneven, 1);
        expect_text(events.last_message, "2 of the 4 ranks");
        assert_true(read_epoch(&ten, resumed, seen) > 0);
        assert_int_equal(events.uneven, 1);
        hr_loader_release(resumed);
        hr_loader_release(loader);
    }
}

static hr_status refuse_some(int64_t index, hr_error *err) {
    return index >= 7 && index < 16 ? hr_fail(err, HR_DATA, "rotten") : HR_OK;
}

static void a_wholly_skipped_batch_fails_under_sharding_and_counts_as_a_step(void **state) {
    (void)state;
    rows rotten = {.count = COUNT, .mischief = refuse_some};
    hr_loader_options options = {.batch_size = 8, .flags = HR_SKIP_ERRORS, .world_size = 2};
    for (options.workers = 0; options.workers < 3; options.workers += 2) {
        hr_loader *loader = new_loader(&rotten, options);
        hr_iter *iter = new_iter(loader);
        hr_batch *batch = next_batch(iter);
        assert_int_equal(hr_batch_rows(batch), 7);
        hr_batch_release(batch);
        hr_error err;
        assert_int_equal(hr_iter_next(iter, 30000, &batch, &err), HR_DATA);
        expect_text(err.message, "out of step");
        expect_text(err.message, "index 15");
        expect_text(state_of(loader), "\"stages\": [[2, 1]]");
        int64_t seen[COUNT];
        assert_int_equal(drain(&rotten, iter, seen), 52 - 16);
        hr_iter_release(iter);
        hr_loader_release(loader);
    }
}

static hr_status refuse_two_pairs(int64_t index, hr_error *err) {
    return index % 4 == 1 || index % 4 == 2 ? HR_OK : hr_fail(err, HR_DATA, "rotten");
}

static void expect_outcome(hr_loader *loader, hr_iter *iter, hr_status status, const char *part) {
    hr_batch *batch;
    assert_int_equal(hr_iter_next(iter, 30000, &batch, NULL), status);
    hr_batch_release(batch);
    expect_text(state_of(loader), part);
}

static void a_state_stands_before_the_latest_failures(void **state) {
    (void)state;
    rows rotten = {.count = 8, .mischief = refuse_two_pairs};
    for (int workers = 0; workers < 3; workers += 2) {
        hr_loader *loader = new_loader(&rotten, (hr_loader_options){.workers = workers});
        hr_iter *iter = new_iter(loader);
        expect_outcome(loader, iter, HR_DATA, "\"epoch\": 0, \"check\"");
        expect_outcome(loader, iter, HR_OK, "\"batches\": 2");
        expect_outcome(loader, iter, HR_OK, "\"batches\": 3");
        expect_outcome(loader, iter, HR_DATA, "\"batches\": 3");
        expect_outcome(loader, iter, HR_DATA, "\"batches\": 3");
        expect_outcome(loader, iter, HR_OK, "\"batches\": 6");
        expect_outcome(loader, iter, HR_OK, "\"batches\": 7");
        expect_outcome(loader, iter, HR_DATA, "\"epoch\": 0, \"batches\": 7");
        expect_outcome(loader, iter, HR_END, "\"epoch\": 1, \"lap\"");
        hr_iter_release(iter);
        hr_loader_release(loader);
    }
}

static void a_new_iterator_goes_on_after_a_failure(void **state) {
    (void)state;
    rows rotten = {.count = 8, .mischief = refuse_two_pairs};
    hr_loader *loader = new_loader(&rotten, (hr_loader_options){.batches_per_epoch = 3});
    hr_iter *iter = new_iter(loader);
    expect_outcome(loader, iter, HR_DATA, "\"epoch\": 0, \"check\"");
    hr_iter_release(iter);
    iter = new_iter(loader);
    expect_outcome(loader, iter, HR_OK, "\"stages\": [[1, 2]]");
    hr_iter_release(iter);
    hr_loader_release(loader);
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Anything that took time for each row, batch or epoch would run into the test's time limit. */
static void ten_billion_rows_start_and_resume_at_once_in_constant_memory(void **state) {
    (void)state;
    static const rows vast = {.count = 10000000007};
    const hr_loader_options kinds[] = {
        {.flags = HR_SHUFFLE},
        {.flags = HR_SHUFFLE | HR_DROP_LAST, .block_rows = 64, .window_rows = 1 << 30},
        {.flags = HR_SHUFFLE | HR_ROLLOVER},
    };
    long before = peak_kib();
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        hr_loader_options options = kinds[i];
        options.batch_size = 2;
        options.batches_per_epoch = 4000000000; /* so that epochs begin deep inside a lap */
        hr_loader *loader = new_loader(&vast, options);
        peek(loader, 1);
        assert_int_equal(hr_loader_set_epoch(loader, 1000000001, NULL), HR_OK);
        for (options.world_size = 1000; options.world_size > 996; options.world_size--) {
            options.rank = options.world_size - 1;
            hr_loader *resumed = resume(&vast, options, state_of(loader));
            hr_loader_release(loader);
            loader = resumed;
            hr_iter *iter = new_iter(loader);
            hr_batch *batch = next_batch(iter);
            check_batch(&vast, batch);
            hr_batch_release(batch);
            hr_iter_release(iter);
        }
        expect_text(state_of(loader), "[1000, 1], [999, 1], [998, 1], [997, 1]]");
        assert_true(strlen(state_of(loader)) < 400);
        hr_loader_release(loader);
    }
    assert_true(peak_kib() - before < 32L * 1024);
}

static void calls_that_cannot_be_met_say_why(void **state) {
    (void)state;
    hr_error err;
    const char *saved = "";
    int64_t length;
    assert_int_equal(hr_loader_set_epoch(NULL, 0, &err), HR_INVALID);
    assert_int_equal(hr_loader_length(NULL, &length, &err), HR_INVALID);
    assert_int_equal(hr_loader_load_state(NULL, "", &err), HR_INVALID);
    assert_int_equal(hr_loader_save_state(NULL, &saved, &err), HR_INVALID);
    assert_null(saved);

    hr_loader *loader = new_loader(&plain, (hr_loader_options){.flags = HR_UNORDERED});
    assert_int_equal(hr_loader_length(loader, NULL, &err), HR_INVALID);
    assert_int_equal(hr_loader_load_state(loader, NULL, &err), HR_INVALID);
    assert_int_equal(hr_loader_save_state(loader, &saved, &err), HR_INVALID);
    expect_text(err.message, "HR_UNORDERED");
    hr_loader_release(loader);

    loader = new_loader(
        &plain,
        (hr_loader_options){.flags = HR_DROP_LAST, .batches_per_epoch = 1, .world_size = 104});
    hr_iter *iter;
    assert_int_equal(hr_loader_iter(loader, &iter, &err), HR_DATA);
    expect_text(err.message, "batches_per_epoch cannot be met: 103 rows make no batch for each");
    hr_loader_release(loader);
}

static void an_epoch_that_no_state_could_hold_is_refused(void **state) {
    (void)state;
    const int64_t epochs[] = {-1, INT64_MIN, INT64_MAX, HR_MAX_ROWS};
    hr_loader_options options = {.batch_size = COUNT, .batches_per_epoch = 7};
    for (options.flags = 0; options.flags <= HR_ROLLOVER; options.flags += HR_ROLLOVER) {
        hr_loader *loader = new_loader(&plain, options);
        for (size_t i = 0; i < sizeof epochs / sizeof *epochs; i++) {
            hr_error err;
            assert_int_equal(hr_loader_set_epoch(loader, epochs[i], &err), HR_INVALID);
            expect_text(err.message, "out of reach");
            expect_text(state_of(loader), "\"epoch\": 0");
        }
        hr_loader_release(loader);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(ten_billion_rows_start_and_resume_at_once_in_constant_memory),
        TEST(a_state_counts_batches_delivered_and_not_those_prefetched),
        TEST(a_state_after_the_last_batch_opens_the_next_epoch),
        TEST(set_epoch_keeps_a_loaded_position_in_that_epoch_only),
        TEST(a_peek_uses_up_an_epoch_unless_the_loader_is_sharded),
        TEST(only_the_newest_iterator_moves_the_state),
        TEST(with_batches_per_epoch_rows_carry_on_from_an_abandoned_iterator),
        TEST(a_state_can_be_taken_while_another_thread_iterates),
        TEST(rows_that_are_repeated_are_reported_and_none_is_left_out),
        TEST(a_tail_shorter_than_the_world_is_reported),
        TEST(a_wholly_skipped_batch_fails_under_sharding_and_counts_as_a_step),
        TEST(a_state_stands_before_the_latest_failures),
        TEST(a_new_iterator_goes_on_after_a_failure),
        TEST(calls_that_cannot_be_met_say_why),
        TEST(an_epoch_that_no_state_could_hold_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
