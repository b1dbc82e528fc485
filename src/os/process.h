/* Worker processes: starting them, making them die with the consumer, and finding out that they
 * have ended. */
#ifndef HR_OS_PROCESS_H
#define HR_OS_PROCESS_H

#include "base/bytes.h"
#include "os/signals.h"

#include <stdbool.h>
#include <sys/types.h>

typedef enum hr_child_state {
    HR_CHILD_NONE,
    HR_CHILD_RUNNING,
    HR_CHILD_ENDED,
    HR_CHILD_STATUS_LOST, /* ended, but its status is lost, as when SIGCHLD is ignored */
} hr_child_state;

typedef struct hr_child {
    hr_child_state state;
    pid_t pid;
    int exit_code; /* once it has ended; -N if signal N killed it */
    /* -1 for a child of ours. For a fork server's child, a pipe on which the server writes the
     * exit code as an int64_t. */
    int status_fd;
} hr_child;

/* Returns whether the child is still running, and records its exit status if not. Never blocks. */
bool hr_child_running(hr_child *child);

/* Does nothing if the child has ended, because its pid may have been reused. */
void hr_child_signal(hr_child *child, int number);

/* Appends text such as "is killed by signal: Segmentation fault (SIGSEGV)". */
void hr_child_describe_end(const hr_child *child, hr_bytes *text);

/* Whether SIGKILL or SIGTERM ended it. Those come from a person, or from the kernel when memory
 * runs out. */
bool hr_child_was_killed(const hr_child *child);

/* A lifeline is a pipe. After hr_lifeline_arm, the kernel kills the worker's process group as soon
 * as either end closes: when the consumer dies, for any reason, or when the worker does.
 * ends[0] is the consumer's, which forked children do not inherit; ends[1] is the worker's. */
hr_status hr_lifeline_open(int ends[2], hr_error *err);
hr_status hr_lifeline_arm(int end, pid_t worker, hr_error *err);

/* The first call in a worker process. It starts a new session, arms the worker's end of the
 * lifeline, and calls hr_signals_reset. Returns HR_END if the consumer has already ended. */
hr_status hr_os_become_worker(int lifeline, hr_signals survived, hr_error *err);

/* Like fork, but the child's read-only files get offsets of their own, and the child drops the
 * parent's buffered stdout. Its signals are blocked until it calls hr_os_become_worker. */
hr_status hr_os_fork(pid_t *pid, hr_error *err);

/* Flushes stdout and ends the process, without the exit handlers that it inherited. */
_Noreturn void hr_os_exit(int code);

#endif
