/* Kills workers at random moments, and checks every byte that arrives.
 *
 *     test_soak [KILLS [SEED]]
 *
 * A worker sets a timer on itself when it reads a row, so that it may die in the middle of that
 * row, or of publishing, or asleep; and the consumer kills some outright. The seed fixes the
 * loaders and the delays. What each delay hits is the scheduler's choice. */
#include "support.h"

#include "base/random.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    COUNT = 400,
};

static int wanted_kills = 300;
static uint64_t seed = 1;
static uint64_t round_key;

static void die(int number) {
    (void)number;
    shared->fired++;
    raise(SIGKILL);
}

static hr_status light_fuse(int64_t index, hr_error *err) {
    (void)err;
    static pid_t lit_in;
    uint64_t draw = hr_random(round_key + (uint64_t)shared->opens, (uint64_t)index);
    if (lit_in == getpid() || draw % 16) return HR_OK;
    lit_in = getpid();
    signal(SIGALRM, die);
    if (draw >> 8 & 1) die(0);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 1 + (long)(draw >> 16) % 500}},
              NULL);
    return HR_OK;
}

/* Only a child of ours that has not been reaped: any other pid may be a stranger's by now. */
static void kill_a_worker(uint64_t draw, int workers) {
    pid_t pid = shared->pids[draw % (uint64_t)workers];
    siginfo_t info = {0};
    if (pid <= 0 || waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT) != 0) return;
    if (info.si_pid == 0 && kill(pid, SIGKILL) == 0) shared->fired++;
}

static void run_epoch(const rows *description, hr_loader *loader, const hr_loader_options *options,
                      uint64_t key) {
    static hr_batch *held[COUNT];
    int n_held = 0;
    bool came[COUNT] = {false};
    int64_t count = 0;
    hr_iter *iter = new_iter(loader);
    for (hr_batch *batch; (batch = next_batch(iter));) {
        const int64_t *indices = check_batch(description, batch);
        for (int64_t i = 0; i < hr_batch_rows(batch); i++, count++) {
            assert_false(came[indices[i]]);
            came[indices[i]] = true;
            if (!(options->flags & (HR_SHUFFLE | HR_UNORDERED)))
                assert_int_equal(indices[i], count);
        }
        uint64_t draw = hr_random(key, (uint64_t)count);
        if (draw % 16 == 0) kill_a_worker(draw >> 8, options->workers);
        if (draw % 5 == 0)
            held[n_held++] = batch;
        else
            hr_batch_release(batch);
    }
    assert_int_equal(count, COUNT);
    hr_iter_release(iter);
    while (n_held--) {
        check_batch(description, held[n_held]);
        hr_batch_release(held[n_held]);
    }
}

static void nothing_is_lost_or_left(void **state) {
    (void)state;
    for (uint64_t round = 0; shared->fired < wanted_kills; round++) {
        uint64_t key = round_key = hr_random(seed, round);
        rows description = {COUNT, 1 + (int32_t)(hr_random(key, 0) % 4000), light_fuse};
        hr_loader_options options = {
            .batch_size = 1 + (int64_t)(hr_random(key, 1) % 12),
            .workers = 1 + (int32_t)(hr_random(key, 2) % 4),
            .prefetch = 1 + (int32_t)(hr_random(key, 3) % 3),
            .flags = (uint32_t)hr_random(key, 4) & (HR_SHUFFLE | HR_PERSISTENT | HR_UNORDERED),
            .seed = key,
            .retries = 1000,
        };
        hr_loader *loader = new_loader(&description, options);
        run_epoch(&description, loader, &options, hr_random(key, 5));
        hr_iter_release(new_iter(loader));
        run_epoch(&description, loader, &options, hr_random(key, 6));
        hr_loader_release(loader);
        expect_nothing_left();
    }
    printf("%d kills, %d warnings\n", shared->fired, events.recovered);
    assert_true(events.recovered > 0);
}

int main(int argc, char **argv) {
    if (argc > 1) wanted_kills = (int)strtol(argv[1], NULL, 10);
    if (argc > 2) seed = strtoull(argv[2], NULL, 10);
    const struct CMUnitTest tests[] = {TEST(nothing_is_lost_or_left)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
