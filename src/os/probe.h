/* Finding out what the threads of a process wait for, to tell a deadlocked one from a slow one.
 *
 * A thread is blocked if it waits, with no timeout, on a futex in private memory. Only another
 * thread of the process, or a signal, can wake it. */
#ifndef HR_OS_PROBE_H
#define HR_OS_PROBE_H

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef enum hr_thread_state {
    HR_THREAD_ACTIVE,   /* it runs or waits for something outside, or nothing is known */
    HR_THREAD_SLEEPING, /* in a timed wait, such as Python's locks and time.sleep make */
    HR_THREAD_BLOCKED,
} hr_thread_state;

typedef struct hr_threads {
    hr_thread_state main;
    bool others_are_blocked; /* and no signal is expected: nothing can wake the main thread */
    /* Digests, which differ between two probes if such a thread has run in between. */
    uint64_t main_signature;
    uint64_t others_signature; /* 0 if there are none */
} hr_threads;

/* Reads /proc, which the process does not notice. Returns false if /proc does not say enough, as
 * under gVisor. The threads are read one after another, so only equal signatures prove anything. */
bool hr_os_read_threads(pid_t pid, hr_threads *out);

/* Whether every thread is asleep, whatever for. Even gVisor's /proc says that. */
bool hr_os_is_asleep(pid_t pid);

/* Calls `visit` for each thread until it returns false. Returns whether it never did. */
bool hr_os_visit_threads(pid_t pid, bool (*visit)(pid_t pid, pid_t thread, void *context),
                         void *context);

/* Whether a futex call with this second and fourth argument waits, and if so for how long. */
hr_thread_state hr_os_futex_state(uint64_t operation, uint64_t timeout);

/* Bit n - 1 is for signal n. A timer, a device or a helper sends these, so that a handler for one
 * could end any wait. */
enum {
    HR_UNPROMPTED_SIGNALS = 1 << (SIGALRM - 1) | 1 << (SIGCHLD - 1) | 1 << (SIGIO - 1) |
        1 << (SIGUSR1 - 1) | 1 << (SIGUSR2 - 1),
};

void hr_os_signal_main_thread(pid_t pid, int number);

/* How many threads this process has; INT_MAX if that is unknown. */
int hr_os_count_threads(void);

#endif
