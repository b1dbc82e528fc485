/* A probe for systems whose /proc has too little detail. A signal makes each thread report its own
 * state.
 *
 * The kernel restarts a futex wait that has no timeout after a signal handler, so the handler finds
 * the call in the thread's registers. The threads stay in their handlers until all have arrived, so
 * the reports describe one moment. A sleep or a poll ends with EINTR, as after any signal. */
#ifndef HR_OS_SIGNAL_PROBE_H
#define HR_OS_SIGNAL_PROBE_H

#include "os/probe.h"

#include <stdatomic.h>

enum {
    HR_MAX_PROBED_THREADS = 256,
};

/* It lives in memory that both processes share. A zeroed probe has no handler. */
typedef struct hr_signal_probe {
    atomic_bool is_installed;
    atomic_int round;
    atomic_int arrived;
    atomic_int released; /* the last round whose threads may report and go on */
    atomic_int reported;
    struct hr_thread_report {
        pid_t thread;
        hr_thread_state state;
        bool expects_a_signal;
        uint64_t address; /* of its futex, or 0 */
        bool is_private;  /* if false, the mapping decides */
    } reports[HR_MAX_PROBED_THREADS];
} hr_signal_probe;

/* Installs the handler, in the process that will be probed. Does nothing if a library already
 * handles the signal. */
void hr_signal_probe_install(hr_signal_probe *probe);

/* Blocks for up to 0.2 s. If the signal ends the main thread's wait, that thread is reported as
 * sleeping. */
hr_threads hr_signal_probe_run(hr_signal_probe *probe, pid_t pid);

#endif
