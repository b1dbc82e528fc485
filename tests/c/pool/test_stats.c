/* A loader's figures, and the advice that follows from them. A busy machine only makes things take
 * longer, so times are bounded below by what was slept, and above by the test's own clock. */
#include "support.h"

#include "loader/advice.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

static const hr_loader_options slots[] = {
    {.batch_size = 4},
    {.batch_size = 4, .workers = 2},
    {.batch_size = 4, .workers = 2, .flags = HR_THREADS | HR_PERSISTENT},
};

enum {
    N_PLACES = sizeof slots / sizeof *slots,
};

static double now(void) {
    return (double)hr_os_now_ns() / 1e9;
}

static hr_stats stats_of(hr_loader *loader) {
    hr_stats stats = {.struct_size = sizeof stats};
    hr_error err;
    expect_ok(hr_loader_stats(loader, &stats, &err), &err);
    return stats;
}

static void expect_between(double value, double least, double most) {
    if (!(value >= least && value <= most)) fail_msg("%f is not in [%f, %f]", value, least, most);
}

/* Returns how long it took. */
static double run_epoch(hr_loader *loader, int step_ms) {
    double start = now();
    hr_iter *iter = new_iter(loader);
    for (hr_batch *batch; (batch = next_batch(iter)); hr_batch_release(batch))
        if (step_ms) sleep_ms(step_ms);
    hr_iter_release(iter);
    return now() - start;
}

static hr_status nap(int64_t index, hr_error *err) {
    (void)err;
    sleep_ms(index == 5 ? 60 : 1);
    return HR_OK;
}

static void test_figures_add_up_over_epochs_wherever_the_work_is_done(void **state) {
    (void)state;
    rows description = {.count = 14, .mischief = nap};
    for (int i = 0; i < N_PLACES; i++) {
        hr_loader *loader = new_loader(&description, slots[i]);
        double elapsed = run_epoch(loader, 2);
        sleep_ms(30);
        elapsed += run_epoch(loader, 2);
        hr_stats stats = stats_of(loader);
        assert_int_equal(stats.rows, 28);
        assert_int_equal(stats.batches, 8);
        assert_int_equal(stats.n_workers, slots[i].workers ? 2 : 1);
        expect_between(stats.seconds, 0.1, elapsed);
        expect_between(stats.rows_per_second * stats.seconds, 27.99, 28.01);
        expect_between(stats.waiting, 0, stats.seconds - 8 * 0.002);
        expect_between(stats.fetching, 2 * 0.072, stats.n_workers * elapsed);
        expect_between(stats.on_cpu, 1e-9, stats.fetching + stats.collating);

        int64_t batches = 0;
        hr_worker_stats worker = {.struct_size = sizeof worker};
        for (int32_t id = 0; hr_loader_worker_stats(loader, id, &worker, NULL) == HR_OK; id++) {
            batches += worker.batches;
            expect_between(worker.starting + worker.fetching + worker.collating + worker.idle,
                           stats.seconds - 1e-6, elapsed);
        }
        assert_int_equal(batches, 8);

        assert_int_equal(stats.n_slowest, HR_MOST_SLOWEST);
        int listed = 0;
        for (int j = 0; j < stats.n_slowest; j++) {
            listed += stats.slowest[j].index == 5;
            expect_between(stats.slowest[j].seconds, stats.slowest[j].index == 5 ? 0.059 : 0.0009,
                           j ? stats.slowest[j - 1].seconds : elapsed);
        }
        assert_int_equal(listed, 1);
        hr_loader_release(loader);
    }
}

static void test_the_clock_runs_only_from_the_first_batch_asked_for_to_the_last(void **state) {
    (void)state;
    rows description = {.count = 100};
    hr_loader *loader = new_loader(&description, slots[2]);
    double elapsed = -now();
    hr_iter *iter = new_iter(loader);
    elapsed += now();
    sleep_ms(20);
    elapsed -= now();
    hr_batch_release(next_batch(iter));
    elapsed += now();
    double seconds = stats_of(loader).seconds;
    expect_between(seconds, 0, elapsed);
    sleep_ms(20);
    expect_between(stats_of(loader).seconds, seconds, seconds);
    elapsed += run_epoch(loader, 0);
    hr_iter_release(iter);
    expect_between(stats_of(loader).seconds, seconds, elapsed);
    hr_loader_release(loader);
}

static hr_status die_once_and_fail(int64_t index, hr_error *err) {
    if (index == 2 && !atomic_exchange(&shared->fired, 1)) raise(SIGKILL);
    return index == 9 ? hr_fail(err, HR_DATA, "it is bad") : HR_OK;
}

static void test_restarts_and_skips_are_counted(void **state) {
    (void)state;
    rows description = {.count = 16, .mischief = die_once_and_fail};
    hr_loader_options options = {.batch_size = 4, .workers = 1, .flags = HR_SKIP_ERRORS};
    hr_loader *loader = new_loader(&description, options);
    run_epoch(loader, 0);
    hr_stats stats = stats_of(loader);
    assert_int_equal(stats.restarts, 1);
    assert_int_equal(stats.skipped, 1);
    assert_int_equal(stats.rows, 15);
    hr_loader_release(loader);
}

static void test_slabs_count_for_as_long_as_they_are_held(void **state) {
    (void)state;
    enum {
        HELD = 24,
        BYTES = sizeof(uint32_t) * 4 * 4096,
    };
    rows description = {.count = (int64_t)4 * HELD, .width = 4096};
    for (int i = 0; i < N_PLACES; i++) {
        hr_loader *loader = new_loader(&description, slots[i]);
        hr_iter *iter = new_iter(loader);
        hr_batch *held[HELD];
        for (int j = 0; j < HELD; j++) held[j] = next_batch(iter);
        hr_iter_release(iter);
        assert_in_range(stats_of(loader).slab_bytes, HELD * BYTES, 3 * HELD * BYTES);
        for (int j = 1; j < HELD; j++) hr_batch_release(held[j]);
        hr_stats stats = stats_of(loader);
        assert_in_range(stats.slab_bytes, BYTES, stats.peak_slab_bytes - (int64_t)8 * BYTES);
        hr_loader_release(loader);
        hr_batch_release(held[0]);
    }
}

static void *watch_rows_rise(void *loader) {
    hr_stats stats = {.struct_size = sizeof stats};
    for (int64_t seen = 0; seen < 2000; seen = stats.rows) {
        if (hr_loader_stats(loader, &stats, NULL) != HR_OK || stats.rows < seen ||
            stats.rows != 4 * stats.batches || stats.waiting > stats.seconds)
            return loader;
        hr_os_sleep_us(20);
    }
    return NULL;
}

static void test_another_thread_may_ask_at_any_time(void **state) {
    (void)state;
    rows description = {.count = 1000};
    hr_loader *loader = new_loader(&description, slots[2]);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, watch_rows_rise, loader), 0);
    run_epoch(loader, 0);
    run_epoch(loader, 0);
    void *fault;
    pthread_join(thread, &fault);
    assert_null(fault);
    hr_loader_release(loader);
}

static void test_the_struct_may_be_older_or_newer_than_the_library(void **state) {
    (void)state;
    rows description = {.count = 4};
    hr_loader *loader = new_loader(&description, slots[0]);
    assert_int_equal(stats_of(loader).n_workers, 0);
    run_epoch(loader, 0);
    struct {
        hr_stats stats;
        int64_t novelty;
    } newer = {{.struct_size = sizeof newer}, -1};
    hr_stats older = {.struct_size = offsetof(hr_stats, batches), .batches = -1};
    hr_error err;
    expect_ok(hr_loader_stats(loader, (hr_stats *)&newer, &err), &err);
    expect_ok(hr_loader_stats(loader, &older, &err), &err);
    assert_true(newer.stats.struct_size == sizeof newer && newer.novelty == 0);
    assert_true(older.rows == 4 && older.batches == -1);

    assert_int_equal(hr_loader_stats(loader, &(hr_stats){0}, &err), HR_INVALID);
    expect_text(err.message, "set it to sizeof(hr_stats)");
    assert_int_equal(hr_loader_stats(NULL, &older, &err), HR_INVALID);
    hr_worker_stats worker = {.struct_size = sizeof worker};
    assert_int_equal(hr_loader_worker_stats(loader, -1, &worker, &err), HR_INVALID);
    expect_text(err.message, "no worker -1");
    hr_loader_release(loader);
}

static void expect_advice(hr_stats stats, hr_worker_setup setup, hr_bottleneck kind,
                          const char *words) {
    hr_advise(&stats, setup);
    expect_text(stats.advice, words);
    assert_int_equal(stats.bottleneck, kind);
    assert_int_equal(stats.advice[strlen(stats.advice) - 1], '.');
}

/* The figures of two workers that compute all the time, but for those given. */
static hr_stats figures(hr_stats given) {
    if (!given.batches) given.batches = 100;
    if (!given.cpus) given.cpus = 8;
    if (given.waiting == 0) given.waiting = 8;
    if (given.fetching == 0) given.fetching = 20 - given.collating - given.idle;
    if (given.on_cpu == 0) given.on_cpu = given.fetching + given.collating - given.queued;
    given.rows = 1000;
    given.seconds = 10;
    return given;
}

static void test_advice_follows_from_the_figures(void **state) {
    (void)state;
    static const struct {
        hr_stats given;
        hr_worker_setup setup;
        hr_bottleneck kind;
        const char *words;
    } cases[] = {
        {{.batches = 7}, {.workers = 2}, HR_BOTTLENECK_UNKNOWN, "too few batches"},
        {{.waiting = 0.3}, {.workers = 2}, HR_BOTTLENECK_NONE, "waited for 3%"},
        {{.starting = 6}, {.workers = 2}, HR_BOTTLENECK_STARTING, "75% of the wait"},
        {{.starting = 6},
         {.workers = 2, .persist = true},
         HR_BOTTLENECK_UNKNOWN,
         "too few batches"},
        {{.unpacking = 6}, {.workers = 2}, HR_BOTTLENECK_UNPACKING, "75% of the wait"},
        {{.sampling = 6}, {.workers = 2}, HR_BOTTLENECK_SAMPLER, "75% of the wait"},
        {{.outliers = 3, .outlier_seconds = 15, .n_slowest = 3},
         {.workers = 2},
         HR_BOTTLENECK_SLOW_SAMPLES,
         "3 of 1000 took 75%"},
        {{.outliers = 300, .outlier_seconds = 15, .n_slowest = 8},
         {.workers = 2},
         HR_BOTTLENECK_WORKERS,
         "add workers"},
        {{.collating = 16}, {.workers = 2}, HR_BOTTLENECK_COLLATING, "cheaper, or add workers."},
        {{.collating = 16, .cpus = 2}, {.workers = 2}, HR_BOTTLENECK_COLLATING, "cheaper."},
        {{.idle = 15}, {.workers = 2}, HR_BOTTLENECK_PREFETCH, "idled for 75%"},
        {{.on_cpu = 10}, {.workers = 2, .are_threads = true}, HR_BOTTLENECK_LOCK, "The 2 threads"},
        {{.on_cpu = 10}, {.workers = 2}, HR_BOTTLENECK_WORKERS, "1.0 of 8 CPUs"},
        {{.cpus = 8}, {.workers = 2, .are_threads = true}, HR_BOTTLENECK_WORKERS, "2.0 of 8 CPUs"},
        {{.cpus = 2}, {.workers = 2}, HR_BOTTLENECK_CPUS, "wanted 2.0 of 2 and got 2.0"},
        {{.queued = 10}, {.workers = 2}, HR_BOTTLENECK_CPUS, "wanted 2.0 of 8 and got 1.0"},
        {{.on_cpu = 1, .cpus = 1}, {.workers = 2}, HR_BOTTLENECK_WORKERS, "0.1 of 1 CPUs"},
        {{.on_cpu = 1}, {.workers = 2}, HR_BOTTLENECK_WORKERS, "as for storage or a network"},
        {{.on_cpu = 4, .storage = 15}, {.workers = 2}, HR_BOTTLENECK_STORAGE, "storage is 75%"},
        {{.on_cpu = 15, .storage = 5}, {.workers = 2}, HR_BOTTLENECK_WORKERS, "add workers."},
        {{.idle = 12, .on_cpu = 1, .storage = 7}, {.workers = 2}, HR_BOTTLENECK_STORAGE, "disk"},
        {{.copying = 6}, {.workers = 2}, HR_BOTTLENECK_COPYING, "75% of the wait"},
        {{.copying = 6}, {0}, HR_BOTTLENECK_COPYING, "and use workers"},
        {{.queued = 10, .worker_cpus = 1, .permitted_cpus = 8},
         {.workers = 2},
         HR_BOTTLENECK_AFFINITY,
         "in each worker"},
        {{.queued = 10, .cpus = 1, .worker_cpus = 1, .permitted_cpus = 1024},
         {.workers = 1},
         HR_BOTTLENECK_AFFINITY,
         "before making the loader"},
        {{.queued = 10, .cpus = 1, .worker_cpus = 1, .permitted_cpus = 1},
         {.workers = 2},
         HR_BOTTLENECK_CPUS,
         "find more CPUs"},
        {{.worker_cpus = 2, .permitted_cpus = 8},
         {.workers = 2},
         HR_BOTTLENECK_WORKERS,
         "add workers"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        expect_advice(figures(cases[i].given), cases[i].setup, cases[i].kind, cases[i].words);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_figures_add_up_over_epochs_wherever_the_work_is_done),
        TEST(test_the_clock_runs_only_from_the_first_batch_asked_for_to_the_last),
        TEST(test_restarts_and_skips_are_counted),
        TEST(test_slabs_count_for_as_long_as_they_are_held),
        TEST(test_another_thread_may_ask_at_any_time),
        TEST(test_the_struct_may_be_older_or_newer_than_the_library),
        TEST(test_advice_follows_from_the_figures),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
