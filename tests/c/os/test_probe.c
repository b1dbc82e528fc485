/* Both probes tell a process whose threads are all blocked from one that may go on. */
#include "support.h"

#include "os/signal_probe.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    TRIES = 3000,
};

static struct common {
    hr_signal_probe probe;
    sem_t gate;
    atomic_int threads_ready;
} *common;

typedef void *(*waiter)(void *nothing);

static void *block(void *nothing) {
    sem_t never;
    sem_init(&never, 0, 0);
    common->threads_ready++;
    while (sem_wait(&never) != 0) continue;
    return nothing;
}

static void *wait_with_a_timeout(void *nothing) {
    sem_t never;
    sem_init(&never, 0, 0);
    common->threads_ready++;
    while (sem_timedwait(&never, &(struct timespec){.tv_sec = time(NULL) + 600}) != 0) continue;
    return nothing;
}

static void *wait_for_another_process(void *nothing) {
    common->threads_ready++;
    while (sem_wait(&common->gate) != 0) continue;
    return nothing;
}

static void *wait_for_input(void *nothing) {
    int ends[2];
    if (pipe(ends) != 0) _exit(1);
    common->threads_ready++;
    if (read(ends[0], &(char){0}, 1) < 0) _exit(1); /* so the probe must not interrupt it */
    return nothing;
}

static void ignore(int number) {
    (void)number;
}

static void *block_until_an_alarm(void *nothing) {
    signal(SIGALRM, ignore);
    return block(nothing);
}

static hr_threads probe(pid_t pid, bool by_signal) {
    hr_threads threads = {0};
    if (by_signal) return hr_signal_probe_ask(&common->probe, pid);
    hr_os_read_threads(pid, &threads);
    return threads;
}

/* A busy machine may make a probe miss a wait, but no probe may find a deadlock that is none. */
static void expect(waiter first, waiter second, hr_thread_state state, bool others_are_blocked) {
    common = mmap(NULL, sizeof *common, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&common->gate, 1, 0);
    pid_t pid = fork();
    if (pid == 0) {
        alarm(120);
        hr_signal_probe_answer(&common->probe);
        pthread_t thread;
        pthread_create(&thread, NULL, second, NULL);
        first(NULL);
        _exit(0);
    }
    while (common->threads_ready < 2 || !hr_os_is_asleep(pid)) sleep_ms(1);
    bool is_deadlocked = state == HR_THREAD_BLOCKED && others_are_blocked;
    int found = !hr_os_read_threads(pid, &(hr_threads){0}); /* gVisor has only the second probe */
    bool was_wrong = false;
    for (int i = 0; found < 2 && i < TRIES; i++, sleep_ms(5)) {
        hr_threads seen = probe(pid, found == 1);
        was_wrong |= !is_deadlocked && seen.main == HR_THREAD_BLOCKED && seen.others_are_blocked;
        found += seen.main == state &&
                 (state == HR_THREAD_ACTIVE || seen.others_are_blocked == others_are_blocked);
    }
    kill(pid, SIGKILL);
    int status;
    waitpid(pid, &status, 0);
    munmap(common, sizeof *common);
    assert_int_equal(found, 2);
    assert_false(was_wrong);
    assert_true(WIFSIGNALED(status));
}

static void threads_that_all_wait_for_each_other_are_blocked(void **state) {
    (void)state;
    expect(block, block, HR_THREAD_BLOCKED, true);
}

static void a_timeout_may_end_a_wait(void **state) {
    (void)state;
    expect(wait_with_a_timeout, block, HR_THREAD_SLEEPING, true);
    expect(block, wait_with_a_timeout, HR_THREAD_BLOCKED, false);
}

static void so_may_another_process(void **state) {
    (void)state;
    expect(wait_for_another_process, block, HR_THREAD_ACTIVE, true);
    expect(block, wait_for_another_process, HR_THREAD_BLOCKED, false);
    expect(wait_for_input, block, HR_THREAD_ACTIVE, true);
    expect(block, wait_for_input, HR_THREAD_BLOCKED, false);
}

static void so_may_a_signal_that_is_expected(void **state) {
    (void)state;
    expect(block_until_an_alarm, block, HR_THREAD_BLOCKED, false);
}

int main(void) {
#ifdef __SANITIZE_THREAD__
    return 77; /* it delays signal handlers, and has a thread of its own that keeps waking */
#endif
    const struct CMUnitTest tests[] = {
        TEST(threads_that_all_wait_for_each_other_are_blocked),
        TEST(a_timeout_may_end_a_wait),
        TEST(so_may_another_process),
        TEST(so_may_a_signal_that_is_expected),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
