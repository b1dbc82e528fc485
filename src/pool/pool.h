/* A pool: supervised workers that do the jobs of any number of queues, one queue for each iterator.
 *
 * The pool has no supervising thread: the thread that waits for a job supervises the workers
 * meanwhile. Only one thread may use a queue at a time, but different queues may be used by
 * different threads. */
#ifndef HR_POOL_POOL_H
#define HR_POOL_POOL_H

#include "pool/job.h"
#include "pool/launcher.h"
#include "pool/resources.h"

typedef struct hr_pool hr_pool;
typedef struct hr_queue hr_queue;

enum {
    /* How often dead and stalled workers are looked for. No single wait is longer. */
    HR_HEALTH_CHECK_MS = 100,
    /* If this many samples in a row kill workers, the cause is not in the samples. */
    HR_MAX_CRASHING_SAMPLES = 32,
};

/* Lets a consumer release a lock, such as Python's GIL, while it waits. */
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
    bool persistent; /* it will outlive its first iterator */
} hr_pool_options;

/* Starts the workers. The pool takes its own references to `source` and `resources`. */
hr_status hr_pool_new(hr_source *source, hr_resources *resources, const hr_pool_options *options,
                      hr_pool **out, hr_error *err);

hr_source *hr_pool_source(const hr_pool *pool);
hr_resources *hr_pool_resources(const hr_pool *pool);
hr_statistics *hr_pool_statistics(const hr_pool *pool);
const hr_pool_options *hr_pool_get_options(const hr_pool *pool);

/* The greatest number of batches that an iterator has submitted but not delivered. */
int hr_pool_max_in_flight(const hr_pool *pool);

/* Whether this is a forked child's copy of the pool. A copy can only be released or adopted. */
bool hr_pool_is_inherited(const hr_pool *pool);

/* Makes an inherited pool usable in this process, if it has no workers and no batch in progress. */
void hr_pool_adopt(hr_pool *pool);

/* Neither inherited nor stopped. */
bool hr_pool_is_usable(hr_pool *pool);

/* Returns the error with which the pool stopped itself, or HR_OK. It stops if a worker cannot be
 * replaced. */
hr_status hr_pool_failure(hr_pool *pool, hr_error *err);

/* The latest process of that worker; its state is HR_CHILD_NONE if there has been none. */
hr_child hr_pool_child(hr_pool *pool, int worker);

/* Stops the workers, even if the pool is still in use. With `hurry` they get only a few tenths of a
 * second. */
void hr_pool_stop(hr_pool *pool, bool hurry);

/* The last release stops the workers. Accepts NULL; does nothing to an inherited pool. */
hr_pool *hr_pool_retain(hr_pool *pool);
void hr_pool_release(hr_pool *pool, bool hurry);

/* Moves the oldest unread warning to `text`. Returns false if there is none. */
bool hr_pool_take_warning(hr_pool *pool, bool *is_stall, hr_bytes *text);

/* Appends each busy worker's sample and stack. */
void hr_pool_report(hr_pool *pool, hr_bytes *text);

/* The caller must hold a reference to the pool until it has closed the queue. */
hr_status hr_queue_open(hr_pool *pool, bool ordered, hr_queue **out, hr_error *err);

/* job: taken. If it is already finished, it is just delivered in its turn. */
void hr_queue_submit(hr_queue *queue, hr_job *job);

/* Returns the next batch to deliver if it is finished, or NULL. The job is borrowed until
 * hr_queue_pop. Never blocks. */
hr_job *hr_queue_front(hr_queue *queue);

/* Lends the slab of the job at the front; see hr_slab_lend. */
hr_status hr_queue_lend(hr_queue *queue, hr_job *job, hr_error *err);

/* Removes the job at the front, which the caller then owns. */
void hr_queue_pop(hr_queue *queue, hr_job *job);

/* The same for a job whose turn it need not be, if that job is finished. Otherwise false. */
bool hr_queue_pop_finished(hr_queue *queue, hr_job *job);

typedef struct hr_waited {
    int ms;          /* time asleep, not counting time for which the process was stopped */
    bool progressed; /* some job was finished */
    bool signalled;  /* a signal handler ended the sleep */
} hr_waited;

/* One round of supervision. It sleeps until the front job is finished, but for at most timeout_ms
 * or HR_HEALTH_CHECK_MS, so HR_OK does not mean that the job is finished. No job is lost if it
 * fails. */
hr_status hr_queue_wait(hr_queue *queue, int timeout_ms, hr_waited *waited, hr_error *err);

/* Whether the queue has a posted job for every worker. Jobs that wait for a chunk do not count. */
bool hr_queue_fills_pool(hr_queue *queue);

/* Whether supervision is overdue. That happens when batches are always ready, so nobody waits. */
bool hr_queue_needs_supervision(hr_queue *queue);

/* Frees the surplus slabs. Call it after the last job is popped, because the queue may stay open
 * for a long time. */
void hr_queue_trim(hr_queue *queue);

/* Jobs for a particular worker are still done, because they may advance its random generators. */
void hr_queue_close(hr_queue *queue);

#endif
