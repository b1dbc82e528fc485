/* A pool: supervised workers that do the jobs of any number of queues, one for each iterator.
 *
 * The pool has no thread of its own: whoever waits for a job supervises the workers meanwhile.
 * Each queue is used by one thread at a time, but different queues need not share that thread. */
#ifndef HR_POOL_POOL_H
#define HR_POOL_POOL_H

#include "pool/job.h"
#include "pool/launcher.h"
#include "pool/resources.h"

typedef struct hr_pool hr_pool;
typedef struct hr_queue hr_queue;

enum {
    /* Deaths and stalls are looked for this often, and no single wait is longer. */
    HR_HEALTH_CHECK_MS = 100,
    /* No data set has this many lethal samples in a row unless something else is wrong. */
    HR_MOST_LETHAL = 32,
};

/* For a consumer that holds a lock which others need while it waits, such as Python's. */
typedef struct hr_host {
    void *(*before_waiting)(void);
    void (*after_waiting)(void *token);
} hr_host;

typedef struct hr_pool_options {
    hr_launcher launcher;
    const hr_host *host; /* or NULL */
    int workers;         /* 0 for hr_inline_launcher */
    int prefetch;
    int retries;
    int64_t stall_ms;
    bool may_skip;
    bool persistent; /* it will outlast its first iterator */
} hr_pool_options;

/* Starts the workers. source, shared resources: the pool takes references of its own. */
hr_status hr_pool_new(hr_source *source, hr_resources *resources, const hr_pool_options *options,
                      hr_pool **out, hr_error *err);

hr_source *hr_pool_source(const hr_pool *pool);
hr_statistics *hr_pool_statistics(const hr_pool *pool);
const hr_pool_options *hr_pool_get_options(const hr_pool *pool);

/* How many batches an iterator keeps in flight. */
int hr_pool_window(const hr_pool *pool);

/* A forked child's copy of a pool can only be released, or adopted. */
bool hr_pool_is_inherited(const hr_pool *pool);

/* Makes an inherited pool this process's own, if it has no workers and no batch in the making. */
void hr_pool_adopt(hr_pool *pool);

/* Neither inherited nor stopped. */
bool hr_pool_is_usable(hr_pool *pool);

/* Why it has stopped by itself, which it does if a worker cannot be replaced; or HR_OK. */
hr_status hr_pool_failure(hr_pool *pool, hr_error *err);

/* The latest process in a worker slot; its state is HR_CHILD_NONE if there has been none. */
hr_child hr_pool_child(hr_pool *pool, int worker);

/* Ends the workers, whoever still uses them. In a hurry they get a few tenths of a second. */
void hr_pool_stop(hr_pool *pool, bool hurry);

/* The last release stops the workers. Accepts NULL; does nothing to an inherited pool. */
hr_pool *hr_pool_retain(hr_pool *pool);
void hr_pool_release(hr_pool *pool, bool hurry);

/* Moves the oldest warning that nobody has heard yet to `text`; false if there is none. */
bool hr_pool_take_notice(hr_pool *pool, bool *is_stall, hr_bytes *text);

/* Appends each busy worker's sample and stack. */
void hr_pool_report(hr_pool *pool, hr_bytes *text);

/* The caller must hold a reference to the pool until it has closed the queue. */
hr_status hr_queue_open(hr_pool *pool, bool ordered, hr_queue **out, hr_error *err);

/* job: taken. One that is already finished just keeps its turn. */
void hr_queue_submit(hr_queue *queue, hr_job *job);

/* The finished batch whose turn it is, borrowed until hr_queue_pop; or NULL. Never blocks. */
hr_job *hr_queue_front(hr_queue *queue);

/* Lends the slab of the job at the front; see hr_slab_lend. */
hr_status hr_queue_lend(hr_queue *queue, hr_job *job, hr_error *err);

/* Removes the job at the front, which the caller then owns. */
void hr_queue_pop(hr_queue *queue, hr_job *job);

typedef struct hr_waited {
    int ms;          /* asleep, without any time for which the process was stopped */
    bool progressed; /* some job was finished */
    bool signalled;  /* a signal handler ended the sleep */
} hr_waited;

/* One round of supervision, in which it sleeps until the front is finished, for at most
 * timeout_ms or HR_HEALTH_CHECK_MS. HR_OK does not mean that it is. After a failure nothing is
 * lost. */
hr_status hr_queue_wait(hr_queue *queue, int timeout_ms, hr_waited *waited, hr_error *err);

/* Whether it has work for every worker just now. Jobs that wait for a chunk are none. */
bool hr_queue_fills_pool(hr_queue *queue);

/* Whether supervision is overdue, as it gets while batches are always ready. */
bool hr_queue_needs_watching(hr_queue *queue);

/* Its last job has been popped, but it may stay open for long: frees the slabs that are too many.
 */
void hr_queue_rest(hr_queue *queue);

/* Jobs for a particular worker are still done, since it may draw random numbers for them. */
void hr_queue_close(hr_queue *queue);

#endif
