/* Workers that die, deadlock, stall, or outlive their consumer. */
#include "support.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    COUNT = 64,
    BAD = 29,
};

static const hr_loader_options two_workers = {.batch_size = 4, .workers = 2};

static hr_status expect_failure(hr_iter *iter, hr_error *err) {
    hr_status status;
    hr_batch *batch;
    while ((status = hr_iter_next(iter, 30000, &batch, err)) == HR_OK) hr_batch_release(batch);
    return status;
}

static hr_status die_once(int64_t index, hr_error *err) {
    (void)err;
    if (index == BAD && !atomic_exchange(&shared->fired, 1)) raise(SIGKILL);
    return HR_OK;
}

static void a_dead_worker_is_replaced_with_one_warning(void **state) {
    (void)state;
    rows mortal = {.count = COUNT, .mischief = die_once};
    hr_loader *loader = new_loader(&mortal, two_workers);
    expect_epoch_in_sequence(&mortal, loader);
    assert_int_equal(events.recovered, 1);
    expect_text(events.last_message, "is killed by signal: Killed");
    expect_text(events.last_message, "index 29");
    hr_loader_release(loader);
}

static void that_holds_where_sigchld_is_ignored(void **state) {
    (void)state;
    signal(SIGCHLD, SIG_IGN);
    rows mortal = {.count = COUNT, .mischief = die_once};
    hr_loader *loader = new_loader(&mortal, two_workers);
    expect_epoch_in_sequence(&mortal, loader);
    hr_loader_release(loader);
    signal(SIGCHLD, SIG_DFL);
    expect_text(events.last_message, "status is unknown");
}

static hr_status die_leaving_a_child(int64_t index, hr_error *err) {
    (void)err;
    if (index != BAD || atomic_exchange(&shared->fired, 1)) return HR_OK;
    if (fork() == 0) sleep_ms(60000); /* with the worker's end of the channel */
    _exit(3);
}

static void a_death_is_noticed_though_a_child_holds_the_channel(void **state) {
    (void)state;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    rows mortal = {.count = COUNT, .mischief = die_leaving_a_child};
    hr_loader *loader = new_loader(&mortal, two_workers);
    expect_epoch_in_sequence(&mortal, loader);
    hr_loader_release(loader);
    expect_text(events.last_message, "exit code 3");
    int status;
    assert_true(wait(&status) > 0);
    assert_int_equal(WTERMSIG(status), SIGKILL);
    prctl(PR_SET_CHILD_SUBREAPER, 0);
}

static hr_status always_crash(int64_t index, hr_error *err) {
    (void)err;
    if (index == BAD) {
        shared->fired++;
        raise(SIGSEGV);
    }
    return HR_OK;
}

static void a_lethal_row_is_named_after_its_retries(void **state) {
    (void)state;
    rows lethal = {.count = COUNT, .mischief = always_crash};
    for (int retries = HR_NO_RETRIES; retries <= 3; retries += 2) {
        shared->fired = 0;
        hr_loader_options options = two_workers;
        options.retries = retries;
        hr_loader *loader = new_loader(&lethal, options);
        hr_iter *iter = new_iter(loader);
        hr_error err;
        assert_int_equal(expect_failure(iter, &err), HR_WORKER);
        expect_text(err.message, "SIGSEGV");
        expect_text(err.message, "while fetching index 29");
        assert_int_equal(shared->fired, retries < 0 ? 1 : retries + 1);
        int64_t seen[COUNT];
        assert_int_equal(drain(&lethal, iter, seen), COUNT - 32);
        hr_iter_release(iter);
        hr_loader_release(loader);
    }
}

static void a_lethal_row_can_be_skipped(void **state) {
    (void)state;
    rows lethal = {.count = COUNT, .mischief = always_crash};
    hr_loader_options options = two_workers;
    options.flags = HR_SKIP_ERRORS;
    hr_loader *loader = new_loader(&lethal, options);
    hr_iter *iter = new_iter(loader);
    int64_t seen[COUNT];
    assert_int_equal(drain(&lethal, iter, seen), COUNT - 1);
    for (int i = 0; i < COUNT - 1; i++) assert_int_equal(seen[i], i + (i >= BAD));
    assert_int_equal(events.skipped, 1);
    assert_int_equal(events.last_index, BAD);
    hr_iter_release(iter);
    hr_loader_release(loader);
}

static hr_status kill_everyone(int64_t index, hr_error *err) {
    (void)index;
    (void)err;
    _exit(0);
}

static void restarts_do_not_go_on_for_ever(void **state) {
    (void)state;
    rows lethal = {.count = 1000000, .mischief = kill_everyone};
    for (int64_t batch_size = 1; batch_size <= 100; batch_size *= 100) {
        hr_loader_options options = {
            .batch_size = batch_size, .workers = 1, .flags = HR_SKIP_ERRORS};
        hr_loader *loader = new_loader(&lethal, options);
        hr_iter *iter = new_iter(loader);
        assert_int_equal(expect_failure(iter, NULL), batch_size == 1 ? HR_DATA : HR_WORKER);
        assert_null(next_batch(iter));
        hr_iter_release(iter);
        hr_loader_release(loader);
    }
}

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int holder_stage;

static hr_status take_lock(int64_t index, hr_error *err) {
    (void)index;
    (void)err;
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    return HR_OK;
}

/* Holds the lock whenever the test forks. */
static void *hold_lock(void *nothing) {
    pthread_mutex_lock(&lock);
    holder_stage = 1;
    while (holder_stage != 2) sleep_ms(1);
    pthread_mutex_unlock(&lock);
    return nothing;
}

static void let_go(void *context, const hr_event *event) {
    (void)context;
    events.recovered++;
    snprintf(events.last_message, sizeof events.last_message, "%s", event->message);
    holder_stage = 2;
}

static void a_fork_deadlock_ends_in_fetching_inline(void **state) {
    (void)state;
    pthread_t holder;
    pthread_create(&holder, NULL, hold_lock, NULL);
    while (!holder_stage) sleep_ms(1);
    rows locked = {.count = COUNT, .mischief = take_lock};
    hr_loader_options options = two_workers;
    options.struct_size = sizeof options;
    options.on_event = let_go;
    hr_source *source;
    hr_loader *loader;
    assert_int_equal(make_source(&locked, &source, NULL), HR_OK);
    assert_int_equal(hr_loader_new(source, &options, &loader, NULL), HR_OK);
    hr_source_release(source);
    expect_epoch_in_sequence(&locked, loader);
    pthread_join(holder, NULL);
    assert_int_equal(events.recovered, 1);
    expect_text(events.last_message, "deadlocked while fetching index");

    expect_epoch_in_sequence(&locked, loader); /* the remedy is remembered */
    assert_int_equal(shared->pids[0], getpid());
    assert_int_equal(events.recovered, 1);
    hr_loader_release(loader);
}

static sem_t *gate;

static hr_status wait_at_gate(int64_t index, hr_error *err) {
    (void)err;
    if (index == BAD && ++shared->fired) sem_wait(gate);
    return HR_OK;
}

static void a_wait_for_another_process_is_reported_and_left_alone(void **state) {
    (void)state;
    gate = mmap(NULL, sizeof *gate, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(gate, 1, 0);
    rows slow = {.count = COUNT, .mischief = wait_at_gate};
    hr_loader *loader = new_loader(&slow, (hr_loader_options){.workers = 2, .stall_ms = 500});
    hr_iter *iter = new_iter(loader);
    for (int i = 0; i < BAD; i++) hr_batch_release(next_batch(iter));
    events.stalled = 0;
    hr_batch *batch;
    hr_error err;
    assert_int_equal(hr_iter_next(iter, 0, &batch, &err), HR_TIMEOUT);
    assert_int_equal(hr_iter_next(iter, 1500, &batch, &err), HR_TIMEOUT);
    expect_text(err.message, "held up while fetching index 29");
    assert_int_equal(events.stalled, 1);
    expect_text(events.last_message, "held up while fetching index 29");

    sem_post(gate);
    int64_t seen[COUNT];
    assert_int_equal(drain(&slow, iter, seen), COUNT - BAD);
    assert_int_equal(shared->fired, 1);
    hr_iter_release(iter);
    hr_loader_release(loader);
    munmap(gate, sizeof *gate);
}

static hr_status sleep_for_ever(int64_t index, hr_error *err) {
    (void)index;
    (void)err;
    shared->fired++;
    while (pause() < 0) continue;
    return HR_OK;
}

static void ignore(int number) {
    (void)number;
}

static void a_signal_ends_a_wait_and_shutdown_is_bounded(void **state) {
    (void)state;
    rows stuck = {.count = COUNT, .mischief = sleep_for_ever};
    hr_loader *loader = new_loader(&stuck, two_workers);
    hr_iter *iter = new_iter(loader);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 30000}, {0, 30000}}, NULL);
    hr_batch *batch;
    assert_int_equal(hr_iter_next(iter, -1, &batch, NULL), HR_INTERRUPTED);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 0}, {0, 0}}, NULL);
    hr_iter_release(iter);
    hr_loader_release(loader);
}

static hr_status start_a_child_and_sleep(int64_t index, hr_error *err) {
    if (fork() == 0) execlp("sleep", "sleep", "600", (char *)NULL);
    return sleep_for_ever(index, err);
}

static void workers_and_their_children_go_with_the_consumer(void **state) {
    (void)state;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    rows stuck = {.count = COUNT, .mischief = start_a_child_and_sleep};
    pid_t consumer = fork();
    if (consumer == 0) {
        new_iter(new_loader(&stuck, two_workers));
        for (;;) pause();
    }
    while (shared->fired < 2) sleep_ms(1);
    kill(consumer, SIGKILL);
    for (int i = 0, status; i < 5; i++) {
        assert_true(wait(&status) > 0);
        assert_int_equal(WTERMSIG(status), SIGKILL);
    }
    prctl(PR_SET_CHILD_SUBREAPER, 0);
}

static int numbers_file;

static hr_status seek_and_read(int64_t index, hr_error *err) {
    int64_t found = -1;
    lseek(numbers_file, index * (off_t)sizeof found, SEEK_SET);
    sleep_ms(1);
    if (read(numbers_file, &found, sizeof found) == sizeof found && found == index) return HR_OK;
    return hr_fail(err, HR_DATA, "another worker moved the offset");
}

static void workers_have_their_own_offsets_in_inherited_files(void **state) {
    (void)state;
    char path[] = "/tmp/headrace-test-XXXXXX";
    int writing = mkstemp(path);
    for (int64_t i = 0; i < COUNT; i++) assert_int_equal(write(writing, &i, sizeof i), sizeof i);
    numbers_file = open(path, O_RDONLY);
    close(writing);
    unlink(path);
    rows stored = {.count = COUNT, .mischief = seek_and_read};
    hr_loader *loader = new_loader(&stored, two_workers);
    expect_epoch_in_sequence(&stored, loader);
    hr_loader_release(loader);
    assert_int_equal(lseek(numbers_file, 0, SEEK_CUR), 0);
    close(numbers_file);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_dead_worker_is_replaced_with_one_warning),
        TEST(that_holds_where_sigchld_is_ignored),
        TEST(a_death_is_noticed_though_a_child_holds_the_channel),
        TEST(a_lethal_row_is_named_after_its_retries),
        TEST(a_lethal_row_can_be_skipped),
        TEST(restarts_do_not_go_on_for_ever),
        TEST(a_wait_for_another_process_is_reported_and_left_alone),
        TEST(a_signal_ends_a_wait_and_shutdown_is_bounded),
        TEST(workers_and_their_children_go_with_the_consumer),
        TEST(workers_have_their_own_offsets_in_inherited_files),
        TEST(a_fork_deadlock_ends_in_fetching_inline),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
