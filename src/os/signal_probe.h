/* The probe for systems whose /proc says too little: a signal has each thread report for itself.
 *
 * The kernel restarts a futex wait without a timeout after a handler, so the handler finds the call
 * in the thread's registers. The threads stay in their handlers until all have arrived, which makes
 * the reports those of one moment. A sleep or a poll ends with EINTR, as after any signal. */
#ifndef HR_OS_SIGNAL_PROBE_H
#define HR_OS_SIGNAL_PROBE_H

#include "os/probe.h"

#include <stdatomic.h>

enum {
    HR_MOST_PROBED_THREADS = 256,
};

/* In memory that both processes share. Zeroed, it is one that nobody answers. */
typedef struct hr_signal_probe {
    atomic_bool is_answered;
    atomic_int round;
    atomic_int arrived;
    atomic_int released; /* the last round whose threads may report and go on */
    atomic_int reported;
    struct hr_thread_report {
        pid_t thread;
        hr_thread_state state;
        bool expects_a_signal;
        uint64_t address; /* of its futex, or 0 */
        bool is_private;  /* for certain; otherwise the mapping decides */
    } reports[HR_MOST_PROBED_THREADS];
} hr_signal_probe;

/* In the process that is to be probed. Does nothing if a library has taken the signal. */
void hr_signal_probe_answer(hr_signal_probe *probe);

/* Blocks for up to 0.2 s. A main thread whose wait the signal has ended counts as sleeping. */
hr_threads hr_signal_probe_ask(hr_signal_probe *probe, pid_t pid);

#endif
