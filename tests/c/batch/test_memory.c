/* Slabs are reused, bounded, and never written while anyone can see them. */
#include "support.h"

#include "os/idle_memory.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const rows wide = {.count = 1200, .width = 3000};

static void slabs_are_reused_across_batches_and_epochs(void **state) {
    (void)state;
    hr_loader *loader = new_loader(&wide, (hr_loader_options){.batch_size = 50, .workers = 2});
    const void *places[64];
    int n_places = 0;
    for (int epoch = 0; epoch < 5; epoch++) {
        hr_iter *iter = new_iter(loader);
        for (hr_batch *batch; (batch = next_batch(iter)); hr_batch_release(batch)) {
            int i = 0;
            while (i < n_places && places[i] != check_batch(&wide, batch)) i++;
            if (i == n_places) places[n_places++] = hr_batch_values(batch, INDEX_COLUMN);
            assert_in_range(n_places, 1, 2 * 2 + 2);
        }
        hr_iter_release(iter);
    }
    hr_loader_release(loader);
}

static void held_batches_stay_whole_and_cost_no_descriptor(void **state) {
    (void)state;
    static hr_batch *held[600];
    for (uint32_t threads = 0; threads <= HR_THREADS; threads += HR_THREADS) {
        hr_loader *loader =
            new_loader(&wide, (hr_loader_options){.batch_size = 2, .workers = 2, .flags = threads});
        hr_iter *iter = new_iter(loader);
        int before = count_descriptors();
        for (int i = 0; i < 600; i++) held[i] = next_batch(iter);
        assert_in_range(count_descriptors(), 0, before + 8);
        assert_null(next_batch(iter));
        for (int64_t i = 0; i < 600; i++) {
            assert_int_equal(check_batch(&wide, held[i])[0], 2 * i);
            hr_batch_release(held[i]);
        }
        assert_in_range(count_shared_mappings(), 0, 2 * 2 + 2);
        hr_iter_release(iter);
        hr_loader_release(loader);
    }
}

static void a_forked_childs_batch_is_not_overwritten(void **state) {
    (void)state;
    hr_loader *loader = new_loader(&wide, (hr_loader_options){.batch_size = 50, .workers = 2});
    hr_iter *iter = new_iter(loader);
    hr_batch *batch = next_batch(iter);
    pid_t child = fork();
    if (child == 0) {
        const int64_t *indices = hr_batch_values(batch, INDEX_COLUMN);
        hr_batch *none;
        bool refused = hr_iter_next(iter, 0, &none, NULL) == HR_INVALID;
        hr_iter_release(iter); /* which must not end the parent's workers */
        hr_loader_release(loader);
        shared->fired = 1;
        while (shared->fired != 2) sleep_ms(1);
        _exit(refused && indices[0] == 0 && indices[49] == 49 ? 0 : 1);
    }
    while (!shared->fired) sleep_ms(1);
    hr_batch_release(batch);
    int64_t seen[1200];
    assert_int_equal(drain(&wide, iter, seen), 1150);
    hr_iter_release(iter);
    hr_loader_release(loader);
    shared->fired = 2;
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(events.recovered, 0);
}

static void batches_of_many_megabytes_arrive(void **state) {
    (void)state;
    rows vast = {.count = 12, .width = 700000};
    hr_loader *loader = new_loader(&vast, (hr_loader_options){.batch_size = 2, .workers = 2});
    expect_epoch_in_sequence(&vast, loader);
    expect_epoch_in_sequence(&vast, loader);
    hr_loader_release(loader);
}

static void forget_bytes(hr_idle *idle) {
    idle->bytes = 0;
}

static void put_idle(hr_idle *objects, int count, size_t bytes, bool has_descriptor) {
    for (hr_idle *idle = objects; idle < objects + count; idle++) {
        *idle = (hr_idle){objects, bytes, has_descriptor, forget_bytes, NULL};
        hr_idle_put(idle);
    }
    hr_idle_enforce_budget();
}

static int count_kept(const hr_idle *objects, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++) kept += objects[i].bytes > 0;
    return kept;
}

static void the_budget_frees_the_oldest_bytes_and_the_smallest_descriptors(void **state) {
    (void)state;
    hr_idle first[12];
    hr_idle second[12];
    put_idle(first, 8, 10 << 20, false);
    assert_int_equal(count_kept(first, 8), 8);
    put_idle(second, 8, 10 << 20, false);
    assert_int_equal(count_kept(first + 4, 4), 4);
    assert_int_equal(count_kept(first, 4), 0);
    assert_ptr_equal(hr_idle_take(forget_bytes, NULL, NULL), &second[7]);
    pid_t child = fork();
    if (child == 0) _exit(hr_idle_take(forget_bytes, NULL, NULL) != NULL);
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    setenv("LOCAL_WORLD_SIZE", "1000000", 1);
    hr_idle_enforce_budget();
    unsetenv("LOCAL_WORLD_SIZE");
    assert_null(hr_idle_take(forget_bytes, NULL, NULL));

    put_idle(first, 12, 2000, true);
    put_idle(second, 12, 1000, true);
    hr_idle_free(second);
    assert_int_equal(count_kept(first, 12), 12);
    assert_int_equal(count_kept(second, 12), 0);
    hr_idle_free(first);
}

static void finished_loaders_hold_few_descriptors(void **state) {
    (void)state;
    hr_loader *loaders[12];
    int before = count_descriptors();
    for (int i = 0; i < 12; i++) {
        loaders[i] = new_loader(&wide, (hr_loader_options){.batch_size = 50, .workers = 2});
        expect_epoch_in_sequence(&wide, loaders[i]);
    }
    assert_in_range(count_descriptors(), before, before + 16);
    for (int i = 0; i < 12; i++) {
        expect_epoch_in_sequence(&wide, loaders[i]);
        hr_loader_release(loaders[i]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(slabs_are_reused_across_batches_and_epochs),
        TEST(held_batches_stay_whole_and_cost_no_descriptor),
        TEST(a_forked_childs_batch_is_not_overwritten),
        TEST(batches_of_many_megabytes_arrive),
        TEST(the_budget_frees_the_oldest_bytes_and_the_smallest_descriptors),
        TEST(finished_loaders_hold_few_descriptors),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
