/* Worker processes: starting them, tying them to our life, and learning of their end. */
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
    HR_CHILD_VANISHED, /* ended, but another took its status, as when SIGCHLD is ignored */
} hr_child_state;

typedef struct hr_child {
    hr_child_state state;
    pid_t pid;
    int exit_code; /* once ended; minus the number of the signal that killed it */
    /* -1 for a child of ours. For a fork server's child, a pipe on which the server writes the
     * exit code as an int64_t. */
    int status_fd;
} hr_child;

/* Notes the child's end, if it has come, and returns whether it still runs. Never blocks. */
bool hr_child_running(hr_child *child);

/* Does nothing to a child that has ended, whose pid may be another's by now. */
void hr_child_signal(hr_child *child, int number);

/* Appends, say, "is killed by signal: Segmentation fault (SIGSEGV)". */
void hr_child_describe_end(const hr_child *child, hr_bytes *text);

/* Whether it was told to end, by a person or by the kernel for want of memory. */
bool hr_child_was_put_down(const hr_child *child);

/* A lifeline is a pipe. Once it is tied, the kernel kills the worker's process group as soon as
 * either end closes: when we die, however that happens, or when the worker does.
 * ends[0] is ours, which forked children do not inherit; ends[1] is the worker's. */
hr_status hr_lifeline_open(int ends[2], hr_error *err);
hr_status hr_lifeline_tie(int end, pid_t worker, hr_error *err);

/* The first act of a worker process: leads a new session, ties its end of the lifeline, and calls
 * hr_signals_reset. Returns HR_END if the consumer has already gone. */
hr_status hr_os_become_worker(int lifeline, hr_signals survived, hr_error *err);

/* As fork, but the child's read-only files get offsets of their own, and it will not repeat
 * what the parent had yet to write to stdout. Its signals are blocked until it becomes a worker. */
hr_status hr_os_fork(pid_t *pid, hr_error *err);

/* Flushes stdout and ends the process, without the exit handlers that it inherited. */
_Noreturn void hr_os_exit(int code);

#endif
