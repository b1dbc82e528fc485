/* A job: a task, with its state and its result. */
#ifndef HR_POOL_JOB_H
#define HR_POOL_JOB_H

#include "batch/writer.h"

typedef enum hr_job_state {
    HR_WAITING, /* for a slot, a chunk or a validated worker */
    HR_DISPATCHED,
    HR_FINISHED,
    HR_DELIVERED, /* given to the consumer, so it cannot be done again */
} hr_job_state;

typedef struct hr_job {
    hr_refs refs;
    struct hr_job *next;
    hr_task task;
    hr_job_state state;
    int slot;

    /* The result. With HR_OK there is a slab; otherwise `report` describes the failure. */
    hr_status status;
    int os_error;
    int made_by; /* which worker */
    hr_slab *slab;
    hr_owned_ptr owned;
    hr_bytes report;
    bool is_fatal; /* every later batch would fail in the same way */

    /* The workers that were lost while they did this job. */
    int64_t lost_at;      /* the position of the sample at which the last one was lost */
    bool tries_spawn;     /* a spawned worker is being tried for this job */
    bool by_deadlock;     /* the first one was deadlocked */
    bool lost_after_fork; /* the first one was forked, which may have been the cause */
    hr_bytes loss;        /* what happened to the first one */
} hr_job;

hr_status hr_job_new(hr_job **out, hr_error *err);

/* Finishes a job with an error. The job must not be posted. */
void hr_job_fail(hr_job *job, const hr_error *err);

/* Never empty, even if there was no memory to store the report. */
const char *hr_job_report(const hr_job *job);

hr_job *hr_job_retain(hr_job *job);

/* Accepts NULL. It may drop owned pointers, so no lock may be held. */
void hr_job_release(hr_job *job);

#endif
