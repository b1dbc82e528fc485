/* A launcher: how workers are started. */
#ifndef HR_POOL_LAUNCHER_H
#define HR_POOL_LAUNCHER_H

#include "os/process.h"
#include "pool/source.h"

/* What a new process needs. It calls hr_os_become_worker, then hr_worker_serve, and then ends. */
typedef struct hr_launch {
    hr_source *source;
    int worker;
    int channel;  /* borrowed; the process must get a copy */
    int lifeline; /* the same */
    bool spawn;   /* start a new program instead of forking */
} hr_launch;

typedef struct hr_launcher {
    hr_worker_kind kind;

    /* The rest is for HR_PROCESS. `start` sets the child's pid, and perhaps its status_fd. */
    hr_status (*start)(const hr_launch *launch, hr_child *child, hr_error *err);

    /* Optional; set all three or none. `verify` fails if a worker that started now would see
     * different data from the first workers. Its message must continue the sentence "It cannot be
     * replaced, since". */
    hr_status (*verify)(hr_source *source, bool spawn, hr_error *err);
    /* The consumer has done a worker's task. `verify` must ignore any changes that this made to the
     * data. */
    hr_status (*accept_changes)(hr_source *source);
    /* No more workers will be started. */
    void (*stopped)(hr_source *source);

    bool forks;        /* so workers may inherit locks whose owners do not exist */
    bool can_spawn;    /* and its source can do validation tasks */
    int stack_signal;  /* if not 0, makes a worker write its stack to its channel */
    int unwind_signal; /* if not 0, makes a worker abandon its sample and close */
    int wait_signal;   /* if not 0, makes a worker fill in its wait_report; harmless if unhandled */
    bool expects_locks; /* its workers are likely to take locks that they share with the consumer */
} hr_launcher;

extern const hr_launcher hr_inline_launcher;
extern const hr_launcher hr_thread_launcher;
extern const hr_launcher hr_fork_launcher;

#endif
