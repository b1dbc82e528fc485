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
    HR_THREAD_ACTIVE,   /* it runs, or waits for something outside the process, or is unknown */
    HR_THREAD_SLEEPING, /* in a timed wait, as with Python's locks and time.sleep */
    HR_THREAD_BLOCKED,
} hr_thread_state;

typedef struct hr_threads {
    hr_thread_state main;
    bool others_are_blocked; /* and no signal is expected, so nothing can wake the main thread */
    /* Hashes that differ between two probes if the main thread, or another, has run in between. */
    uint64_t main_signature;
    uint64_t others_signature; /* 0 if there are none */
} hr_threads;

/* Reads /proc, which does not disturb the process. Returns false if /proc has too little detail, as
 * under gVisor. The threads are read one after another, so one result proves nothing; only equal
 * signatures in two results do. */
bool hr_os_read_threads(pid_t pid, hr_threads *out);

/* Whether every thread is asleep, for any reason. This works under gVisor too. */
bool hr_os_is_asleep(pid_t pid);

/* Calls `callback` for each thread, until it returns false. Returns true if every call did. */
bool hr_os_for_each_thread(pid_t pid, bool (*callback)(pid_t pid, pid_t thread, void *context),
                           void *context);

/* The state of a thread in a futex call that has these second and fourth arguments. */
hr_thread_state hr_os_futex_state(uint64_t operation, uint64_t timeout);

/* Bit n - 1 stands for signal n. A timer, a device or another process may send these at any time,
 * so a handler for one of them could end any wait. */
enum {
    HR_EXTERNAL_SIGNALS = 1 << (SIGALRM - 1) | 1 << (SIGCHLD - 1) | 1 << (SIGIO - 1) |
        1 << (SIGUSR1 - 1) | 1 << (SIGUSR2 - 1),
};

void hr_os_signal_main_thread(pid_t pid, int number);

/* How many threads this process has; INT_MAX if that is unknown. */
int hr_os_count_threads(void);

#endif
