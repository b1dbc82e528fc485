/* The public interface, when nothing goes wrong with the workers. */
#include "support.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum {
    COUNT = 103,
};

static const rows plain = {.count = COUNT};

static const hr_loader_options manners[] = {
    {.batch_size = 8},
    {.batch_size = 8, .workers = 1, .prefetch = 1},
    {.batch_size = 8, .workers = 3},
    {.batch_size = 8, .workers = 3, .flags = HR_THREADS},
    {.batch_size = 8, .workers = 2, .flags = HR_PERSISTENT},
    {.batch_size = 8, .workers = 2, .flags = HR_PERSISTENT | HR_THREADS},
};

#define FOR_EACH_MANNER(options)                                                                   \
    for (size_t m = 0; m < sizeof manners / sizeof *manners && ((options) = manners[m], true); m++)

static void every_row_comes_once_and_in_order(void **state) {
    (void)state;
    hr_loader_options options;
    FOR_EACH_MANNER(options) {
        for (int64_t count = 0; count < COUNT; count = 4 * count + 1) {
            rows some = {.count = count};
            hr_loader *loader = new_loader(&some, options);
            expect_epoch_in_sequence(&some, loader);
            expect_epoch_in_sequence(&some, loader);
            hr_loader_release(loader);
        }
    }
    assert_int_equal(shared->opens, shared->closes);
}

static void take_epoch(hr_loader *loader, int64_t seen[COUNT]) {
    hr_iter *iter = new_iter(loader);
    assert_int_equal(drain(&plain, iter, seen), COUNT);
    hr_iter_release(iter);
    bool came[COUNT] = {false};
    for (int i = 0; i < COUNT; i++) {
        assert_false(came[seen[i]]);
        came[seen[i]] = true;
    }
}

static void a_shuffle_depends_on_seed_and_epoch_alone(void **state) {
    (void)state;
    int64_t first[2][COUNT];
    int64_t seen[2][COUNT];
    hr_loader_options options;
    FOR_EACH_MANNER(options) {
        options.flags |= HR_SHUFFLE;
        options.seed = 7;
        hr_loader *loader = new_loader(&plain, options);
        take_epoch(loader, seen[0]);
        take_epoch(loader, seen[1]);
        hr_loader_release(loader);
        if (m == 0) memcpy(first, seen, sizeof seen);
        assert_memory_equal(first, seen, sizeof seen);
    }
    assert_memory_not_equal(first[0], first[1], sizeof first[0]);
    hr_loader *other = new_loader(&plain, (hr_loader_options){.flags = HR_SHUFFLE, .seed = 8});
    take_epoch(other, seen[0]);
    assert_memory_not_equal(first[0], seen[0], sizeof first[0]);
    hr_loader_release(other);
}

static void a_short_last_batch_can_be_dropped(void **state) {
    (void)state;
    int64_t seen[COUNT];
    hr_loader *loader =
        new_loader(&plain, (hr_loader_options){.batch_size = 10, .flags = HR_DROP_LAST});
    hr_iter *iter = new_iter(loader);
    assert_int_equal(drain(&plain, iter, seen), 100);
    assert_null(next_batch(iter));
    hr_iter_release(iter);
    hr_loader_release(loader);
}

static hr_status hold_first_row_back(int64_t index, hr_error *err) {
    (void)err;
    while (index == 0 && !shared->fired) sleep_ms(1);
    return HR_OK;
}

static void unordered_batches_pass_a_slow_one(void **state) {
    (void)state;
    rows slow = {.count = 20, .mischief = hold_first_row_back};
    hr_loader *loader = new_loader(&slow, (hr_loader_options){.workers = 2, .flags = HR_UNORDERED});
    hr_iter *iter = new_iter(loader);
    for (int64_t i = 1; i <= 20; i++) {
        if (i == 20) shared->fired = 1;
        hr_batch *batch = next_batch(iter);
        assert_int_equal(check_batch(&slow, batch)[0], i % 20);
        hr_batch_release(batch);
    }
    hr_iter_release(iter);
    hr_loader_release(loader);
}

static void objects_are_released_in_any_order(void **state) {
    (void)state;
    hr_loader_options options;
    FOR_EACH_MANNER(options) {
        shared->destroys = 0;
        hr_loader *loader = new_loader(&plain, options);
        hr_iter *iter = new_iter(hr_loader_retain(loader));
        hr_loader_release(loader);
        hr_loader_release(loader);
        hr_batch_release(next_batch(hr_iter_retain(iter)));
        hr_iter_release(iter);
        hr_batch *batch = next_batch(iter);
        assert_int_equal(shared->destroys, 0);
        hr_iter_release(iter);
        assert_int_equal(shared->destroys, 1);
        hr_batch_release(hr_batch_retain(batch));
        assert_int_equal(check_batch(&plain, batch)[0], 8);
        hr_batch_release(batch);
    }
}

static void hundreds_of_iterators_share_persistent_workers(void **state) {
    (void)state;
    enum {
        ITERATORS = 200,
    };
    hr_loader *loader = new_loader(
        &plain, (hr_loader_options){.batch_size = 16, .workers = 2, .flags = HR_PERSISTENT});
    hr_iter *iters[ITERATORS];
    int before = count_descriptors();
    for (int i = 0; i < ITERATORS; i++) iters[i] = new_iter(loader);
    for (int64_t first = 0; first < COUNT; first += 16) {
        for (int i = ITERATORS - 1; i >= 0; i--) {
            hr_batch *batch = next_batch(iters[i]);
            assert_int_equal(check_batch(&plain, batch)[0], first);
            hr_batch_release(batch);
        }
        assert_in_range(count_descriptors(), before, before + 20);
    }
    for (int i = 0; i < ITERATORS; i++) hr_iter_release(iters[i]);
    hr_loader_release(loader);
    assert_int_equal(shared->opens, 2);
}

/* Returns the iterator if all was well: only the main thread may fail a test. */
static void *count_in_sequence(void *iter) {
    int64_t expected = 0;
    hr_batch *batch;
    for (; hr_iter_next(iter, 30000, &batch, NULL) == HR_OK; hr_batch_release(batch)) {
        if (*(int64_t *)hr_batch_values(batch, INDEX_COLUMN) != expected) return NULL;
        expected += hr_batch_rows(batch);
    }
    return expected == 3000 ? iter : NULL;
}

static void iterators_of_one_pool_run_on_different_threads(void **state) {
    (void)state;
    rows many = {.count = 3000};
    for (uint32_t threads = 0; threads <= HR_THREADS; threads += HR_THREADS) {
        hr_loader_options options = {
            .batch_size = 4, .workers = 2, .flags = HR_PERSISTENT | threads};
        hr_loader *loader = new_loader(&many, options);
        pthread_t consumers[3];
        for (int i = 0; i < 3; i++)
            pthread_create(&consumers[i], NULL, count_in_sequence, new_iter(loader));
        hr_loader_release(loader);
        for (int i = 0; i < 3; i++) {
            void *iter;
            pthread_join(consumers[i], &iter);
            assert_non_null(iter);
            hr_iter_release(iter);
        }
    }
}

static hr_status refuse_some(int64_t index, hr_error *err) {
    bool is_bad = index == 17 || (index >= 32 && index < 40);
    return is_bad ? hr_fail(err, HR_DATA, "rotten") : HR_OK;
}

static void a_failure_comes_in_its_turn_and_the_epoch_goes_on(void **state) {
    (void)state;
    rows rotten = {.count = 32, .mischief = refuse_some};
    hr_loader_options options;
    FOR_EACH_MANNER(options) {
        hr_loader *loader = new_loader(&rotten, options);
        hr_iter *iter = new_iter(loader);
        hr_batch_release(next_batch(iter));
        hr_batch_release(next_batch(iter));
        hr_batch *batch;
        hr_error err;
        assert_int_equal(hr_iter_next(iter, -1, &batch, &err), HR_DATA);
        assert_null(batch);
        assert_string_equal(err.message, "reading index 17: rotten");
        batch = next_batch(iter);
        assert_int_equal(check_batch(&rotten, batch)[0], 24);
        hr_batch_release(batch);
        hr_iter_release(iter);
        hr_loader_release(loader);
    }
}

static void bad_rows_can_be_skipped(void **state) {
    (void)state;
    rows rotten = {.count = COUNT, .mischief = refuse_some};
    hr_loader_options options;
    FOR_EACH_MANNER(options) {
        events = (heard){0};
        options.flags |= HR_SKIP_ERRORS;
        hr_loader *loader = new_loader(&rotten, options);
        hr_iter *iter = new_iter(loader);
        int64_t seen[COUNT];
        assert_int_equal(drain(&rotten, iter, seen), COUNT - 9);
        assert_int_equal(seen[17], 18);
        assert_int_equal(events.skipped, 9);
        assert_int_equal(events.last_index, 39);
        assert_string_equal(events.last_message, "index 39 is left out: rotten");
        hr_iter_release(iter);
        hr_loader_release(loader);
    }
}

static hr_status refuse_all(int64_t index, hr_error *err) {
    (void)index;
    (void)err;
    return HR_END; /* which must not pass for the end of the epoch */
}

static void skipping_everything_is_an_error(void **state) {
    (void)state;
    for (int endless = 0; endless < 2; endless++) {
        rows rotten = {.count = endless ? HR_MAX_ROWS : 10, .mischief = refuse_all};
        hr_loader *loader =
            new_loader(&rotten, (hr_loader_options){.batch_size = 4, .flags = HR_SKIP_ERRORS});
        hr_iter *iter = new_iter(loader);
        hr_batch *batch;
        hr_error err;
        assert_int_equal(hr_iter_next(iter, -1, &batch, &err), HR_DATA);
        expect_text(err.message, "skipping will not help");
        assert_null(next_batch(iter));
        hr_iter_release(iter);
        hr_loader_release(loader);
    }
}

static void expect_refusal(const hr_loader_options *options, const char *part) {
    hr_source *source;
    hr_loader *loader;
    hr_error err;
    assert_int_equal(make_source(&plain, &source, &err), HR_OK);
    assert_int_equal(hr_loader_new(source, options, &loader, &err), HR_INVALID);
    assert_null(loader);
    expect_text(err.message, part);
    hr_source_release(source);
}

static void bad_options_are_refused_by_name(void **state) {
    (void)state;
    size_t size = sizeof(hr_loader_options);
    expect_refusal(NULL, "hr_loader_options");
    expect_refusal(&(hr_loader_options){.batch_size = 1}, "struct_size");
    expect_refusal(&(hr_loader_options){.struct_size = size, .batch_size = -1}, "batch_size");
    expect_refusal(&(hr_loader_options){.struct_size = size, .workers = 5000}, "workers");
    expect_refusal(&(hr_loader_options){.struct_size = size, .prefetch = -1}, "prefetch");
    expect_refusal(&(hr_loader_options){.struct_size = size, .retries = -2}, "retries");
    expect_refusal(&(hr_loader_options){.struct_size = size, .flags = 1U << 30}, "flags");
    struct {
        hr_loader_options known;
        int64_t newer;
    } later = {{.struct_size = sizeof later}, 1};
    expect_refusal(&later.known, "does not have");
}

#define REFUSED(part, ...)                                                                         \
    expect_refusal(&(hr_loader_options){.struct_size = sizeof(hr_loader_options), __VA_ARGS__},    \
                   part)

static void bad_options_of_the_order_are_refused_by_name(void **state) {
    (void)state;
    double weights[COUNT] = {0};
    int64_t lengths[COUNT] = {0};
    REFUSED("batch_size", .batch_size = INT64_MAX);
    REFUSED("world_size", .world_size = -1);
    REFUSED("world_size", .world_size = HR_MAX_WORLD_SIZE + 1);
    REFUSED("rank is 1", .rank = 1);
    REFUSED("rank is 4, and must be from 0 to 3", .rank = 4, .world_size = 4);
    REFUSED("rank is -1", .rank = -1, .world_size = 4);
    REFUSED("batches_per_epoch", .batches_per_epoch = -1);
    REFUSED("block_rows is -1", .flags = HR_SHUFFLE, .block_rows = -1);
    REFUSED("window_rows is -1", .flags = HR_SHUFFLE, .window_rows = -1);
    REFUSED("need HR_SHUFFLE", .block_rows = 4);
    REFUSED("dropped and rolled over", .flags = HR_DROP_LAST | HR_ROLLOVER);
    REFUSED("need lengths", .max_tokens = 8);
    REFUSED("need lengths", .bucket_rows = 8);
    REFUSED("max_tokens is -1", .lengths = lengths, .max_tokens = -1);
    REFUSED("with max_tokens", .lengths = lengths, .max_tokens = 8, .flags = HR_ROLLOVER);
    REFUSED("bucket_rows is", .lengths = lengths, .bucket_rows = INT64_MAX);
    REFUSED("bucket_noise", .lengths = lengths, .bucket_noise = 1.5);
    REFUSED("bucket_noise", .lengths = lengths, .bucket_noise = NAN);
    REFUSED("in blocks", .weights = weights, .flags = HR_SHUFFLE, .block_rows = 4);
    REFUSED("the sum of weights is 0", .weights = weights);
    weights[0] = weights[1] = 1e308;
    REFUSED("the sum of weights is inf", .weights = weights);
    const double bad_weights[] = {-1, NAN, INFINITY};
    const int64_t bad_lengths[] = {-1, INT32_MAX + INT64_C(1), INT64_MIN};
    for (int i = 0; i < 3; i++) {
        weights[COUNT - 1] = bad_weights[i];
        lengths[COUNT - 1] = bad_lengths[i];
        REFUSED("for row 102", .weights = weights);
        REFUSED("length of row 102", .lengths = lengths);
    }
}

static void an_older_options_struct_gets_the_defaults(void **state) {
    (void)state;
    hr_source *source;
    hr_loader *loader;
    hr_loader_options older = {
        .struct_size = offsetof(hr_loader_options, seed), .batch_size = 4, .workers = -99};
    assert_int_equal(make_source(&plain, &source, NULL), HR_OK);
    assert_int_equal(hr_loader_new(source, &older, &loader, NULL), HR_OK);
    expect_epoch_in_sequence(&plain, loader);
    hr_loader_release(loader);
    hr_source_release(source);
}

static hr_status read_seed(void *state, int64_t index, hr_row *row, hr_error *err) {
    (void)state;
    (void)index;
    *(uint64_t *)hr_row_values(row, 0) = hr_row_seed(row);
    if (hr_row_values(row, 1) || hr_row_append(row, 0, "x", 1, NULL) != HR_INVALID)
        return hr_fail(err, HR_DATA, "a wrong column was accepted");
    return HR_OK;
}

static hr_status refuse_to_open(void *context, const hr_worker_info *worker, void **state,
                                hr_error *err) {
    (void)context;
    (void)state;
    return hr_fail(err, HR_DATA, "one of %d", (int)worker->count);
}

static hr_status first_value(hr_callbacks callbacks, hr_loader_options options, uint64_t *value,
                             hr_error *err) {
    callbacks.struct_size = sizeof callbacks;
    options.struct_size = sizeof options;
    hr_source *source;
    hr_loader *loader = NULL;
    hr_iter *iter = NULL;
    hr_batch *batch = NULL;
    hr_status status = hr_source_from_callbacks(&callbacks, &source, err);
    if (status == HR_OK) status = hr_loader_new(source, &options, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    if (status == HR_OK) status = hr_iter_next(iter, -1, &batch, err);
    if (status == HR_OK) *value = *(uint64_t *)hr_batch_values(batch, 0);
    hr_batch_release(batch);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(source);
    return status;
}

static void callbacks_get_seeds_and_are_checked(void **state) {
    (void)state;
    hr_column column = {"seed", HR_UINT64, 0};
    hr_callbacks callbacks = {.rows = 9, .columns = &column, .n_columns = 1, .read = read_seed};
    hr_error err;
    uint64_t seeds[3] = {0};
    first_value(callbacks, (hr_loader_options){.seed = 1}, &seeds[0], &err);
    first_value(callbacks, (hr_loader_options){.seed = 1, .workers = 2}, &seeds[1], &err);
    first_value(callbacks, (hr_loader_options){.seed = 2}, &seeds[2], &err);
    assert_int_equal(seeds[0], seeds[1]);
    assert_int_not_equal(seeds[0], seeds[2]);

    callbacks.open = refuse_to_open;
    assert_int_equal(first_value(callbacks, (hr_loader_options){.workers = 1}, seeds, &err),
                     HR_DATA);
    assert_string_equal(err.message, "opening the source in worker 0: one of 1");
    column = (hr_column){"text", HR_UTF8, 4};
    assert_int_equal(first_value(callbacks, (hr_loader_options){0}, seeds, &err), HR_INVALID);
    assert_string_equal(err.message, "column 0: its type cannot have a width of 4");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(every_row_comes_once_and_in_order),
        TEST(a_shuffle_depends_on_seed_and_epoch_alone),
        TEST(a_short_last_batch_can_be_dropped),
        TEST(unordered_batches_pass_a_slow_one),
        TEST(objects_are_released_in_any_order),
        TEST(hundreds_of_iterators_share_persistent_workers),
        TEST(iterators_of_one_pool_run_on_different_threads),
        TEST(a_failure_comes_in_its_turn_and_the_epoch_goes_on),
        TEST(bad_rows_can_be_skipped),
        TEST(skipping_everything_is_an_error),
        TEST(bad_options_are_refused_by_name),
        TEST(bad_options_of_the_order_are_refused_by_name),
        TEST(an_older_options_struct_gets_the_defaults),
        TEST(callbacks_get_seeds_and_are_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
