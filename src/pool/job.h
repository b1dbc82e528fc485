/* A job: a task, and what has become of it. */
#ifndef HR_POOL_JOB_H
#define HR_POOL_JOB_H

#include "batch/writer.h"

typedef enum hr_job_state {
    HR_WAITING, /* for a slot, a chunk or a trusted worker */
    HR_ON_TASK_TABLE,
    HR_FINISHED,
    HR_PROMISED, /* shown to the consumer, so that it can no longer be done again */
} hr_job_state;

typedef struct hr_job {
    hr_refs refs;
    struct hr_job *next;
    hr_task task;
    hr_job_state state;
    int slot;

    /* The result. With HR_OK there is a slab; a failure is told in `report`. */
    hr_status status;
    int os_error;
    int made_by; /* which worker */
    hr_slab *slab;
    hr_owned_ptr owned;
    hr_bytes report;
    bool is_fatal; /* every later batch would fail in the same way */

    /* The workers that it has cost. */
    int64_t lost_at;  /* the last one's position */
    bool went_clean;  /* a clean worker is being tried for its sake */
    bool by_deadlock; /* the first one was deadlocked */
    bool cost_a_fork; /* the first one was forked, and may have been lost for that */
    hr_bytes loss;    /* what happened to the first one */
} hr_job;

hr_status hr_job_new(hr_job **out, hr_error *err);

/* Finishes a job that is not on the task table. */
void hr_job_fail(hr_job *job, const hr_error *err);

/* Never empty, though memory may have been too short to keep the report. */
const char *hr_job_report(const hr_job *job);

hr_job *hr_job_retain(hr_job *job);

/* Accepts NULL. It may drop owned pointers, so no lock may be held. */
void hr_job_release(hr_job *job);

#endif
