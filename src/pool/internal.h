/* What the files of the pool share.
 *
 * One mutex guards everything here, and every function below is called with it held unless its
 * comment says otherwise. The mutex is never held while waiting, or while calling a source, a
 * launcher or a host. Functions marked "may unlock" release it for a while.
 *
 * One thread at a time is the supervisor. Only that thread starts and stops workers, reads their
 * channels, and frees jobs and queues. So those stay valid while it has released the mutex.
 *
 * "Slot" alone always means a slot of the task table. */
#ifndef HR_POOL_INTERNAL_H
#define HR_POOL_INTERNAL_H

#include "os/channel.h"
#include "pool/pool.h"
#include "pool/worker.h"

#include <pthread.h>

/* What has been seen of a worker since it began its current sample. */
typedef struct hr_deadlock_check {
    int health_checks;
    int next_signal;        /* the health check at which it may be signalled again */
    hr_threads threads;     /* at the last probe */
    int blocked_probes;     /* in a row, with the same signatures */
    bool had_endless_round; /* and the other threads have been blocked since */
    int lost_thread_reports;
} hr_deadlock_check;

/* The consumer's record of one worker. If the worker is lost, its replacement takes it over. */
typedef struct hr_worker_slot {
    int id;
    hr_worker_kind kind; /* of the current worker */
    hr_start_mode start_mode;
    int32_t generation;
    bool has_published;
    int64_t started_at; /* 0 once the start-up time is in the statistics */

    int channel;
    bool hung_up;
    hr_bytes output; /* text from the channel */
    hr_bytes loss;   /* how the previous worker was lost, if it was */
    hr_worker *inline_worker;
    pthread_t thread;
    hr_child child;
    int lifeline;
    bool forked_with_threads; /* the consumer had other threads at the fork */
    uint64_t *sent;           /* by slot: the serial of the slab that the worker has been sent */

    /* What the last health check saw. */
    uint64_t stamp;
    int64_t position;
    hr_deadlock_check check;

    bool left_a_lock; /* the worker ended while it held a lock */
    bool held_a_lock_at_shutdown;
    bool was_asked_to_unwind;

    /* A worker of HR_START_SPAWN gets no other job until this job's result has been checked. */
    hr_job *validation_job;
    bool validates_failed_job; /* it fetches the batch on which forked workers were lost */
    bool may_go_inline;        /* if the spawned worker is rejected */
} hr_worker_slot;

/* One worker's part of one iterator's stream. */
typedef struct hr_worker_stream {
    int64_t delivered;
    hr_bytes state;           /* after the last batch delivered */
    hr_bytes no_state_reason; /* why `state` is empty */
    bool must_resume;         /* its next task goes to a new worker */
    int64_t end_sequence;     /* batches from this sequence number on are not attempted */
    bool is_broken;           /* the first of those batches must fail with `failure` */
    hr_bytes failure;
} hr_worker_stream;

struct hr_queue {
    hr_queue *next;
    hr_pool *pool;
    uint64_t id;
    bool ordered;
    bool closed;
    hr_job *jobs;               /* oldest first */
    hr_worker_stream streams[]; /* by worker, if the source is a stream */
};

struct hr_pool {
    hr_refs users; /* keep the workers running */
    hr_refs refs;  /* keep this memory: one for all the users, and one for each worker thread */
    uint64_t fork_depth;
    hr_pool_options options;
    hr_source *source;
    hr_resources *resources;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool has_supervisor;
    pthread_t supervisor;
    int waiters; /* threads that wait for a job while another thread supervises */
    atomic_bool must_stop;
    bool hurry;
    bool stopped;
    bool left_mid_epoch; /* the iterator that was closed last had not finished */
    hr_error failure;    /* why the pool has stopped, if nobody asked it to */

    hr_region task_table_memory;
    hr_task_table *task_table;
    hr_slab_pool *slab_pool;
    hr_job **posted; /* by slot */
    hr_queue *queues;
    uint64_t last_queue;
    hr_job *jobs_to_free; /* freeing a job needs the mutex to be released */
    uint64_t finished_jobs;
    bool has_backlog;    /* some jobs may be waiting */
    bool must_resend;    /* a worker may lack the slab of a posted job, or its wake-up */
    hr_error slab_error; /* why the last job could not be posted */
    hr_error send_error; /* why the last message could not be sent */

    int64_t health_checked_at;
    int64_t stalled_ms;
    uint64_t finished_at_health_check;
    bool warned_of_stall;
    bool warned_of_deadlock;
    hr_bytes warnings;

    /* Whether spawned workers can replace forked ones. */
    enum {
        HR_SPAWN_UNTESTED,
        HR_SPAWN_VALIDATED,
        HR_SPAWN_REJECTED,
    } spawn_verdict;
    hr_bytes spawn_rejection; /* the reason */
    hr_task safe_task;        /* the first batch that a worker finished */

    /* Locks that workers share with other processes. */
    pthread_t lock_monitor;
    bool has_lock_monitor;
    pthread_cond_t stopping;  /* wakes the lock monitor */
    hr_bytes uncertain_locks; /* which a lost worker may have held */

    struct pollfd *channels;
    int n_workers; /* at least 1: without workers, the consumer is an inline worker */
    hr_worker_slot workers[];
};

static inline hr_worker_status *hr_worker_status_of(const hr_pool *pool,
                                                    const hr_worker_slot *worker) {
    return &pool->task_table->statuses[worker->id];
}

/* pool.c */
void hr_pool_lock(hr_pool *pool);
void hr_pool_unlock(hr_pool *pool);
/* These bracket a wait. They release the mutex and the host's lock, and take both again. */
void *hr_pool_begin_wait(hr_pool *pool);
void hr_pool_end_wait(hr_pool *pool, void *token);
void hr_pool_drop_ref(hr_pool *pool); /* called without the mutex */

/* dispatch.c */
/* Collects finished jobs, and posts waiting ones. */
void hr_dispatch(hr_pool *pool);
/* Takes a job off the task table. Returns false if a worker has already claimed it. */
bool hr_withdraw(hr_pool *pool, hr_job *job);
/* Takes back a job that no worker is doing any more. Its slab is reused only if `intact`. */
void hr_take_back(hr_pool *pool, hr_job *job, bool intact);
hr_job *hr_first_job_for(hr_pool *pool, const hr_worker_slot *worker, hr_queue **queue);

/* queue.c */
hr_job *hr_queue_next_in_turn(hr_queue *queue);
void hr_free_finished_jobs(hr_pool *pool); /* may unlock */
void hr_queue_free(hr_queue *queue);       /* called without the mutex */

/* worker_slot.c; these may unlock */
hr_status hr_worker_slot_start(hr_pool *pool, hr_worker_slot *worker, hr_error *err);
void hr_worker_slot_stop(hr_pool *pool, hr_worker_slot *worker);

/* messages.c */
/* Returns false, and sets must_resend, if the message could not be sent. */
bool hr_send_to_worker(hr_pool *pool, hr_worker_slot *worker, hr_message message, int fd);
bool hr_wake_worker(hr_pool *pool, hr_worker_slot *worker); /* whether it woke the worker */
void hr_read_worker_output(hr_worker_slot *worker);
hr_status hr_wait_for_workers(hr_pool *pool, int timeout_ms); /* may unlock */

/* supervise.c; these may unlock */
/* Makes this thread the supervisor. Returns false if there is still one after the timeout. */
bool hr_supervision_begin(hr_pool *pool, int timeout_ms);
void hr_supervision_end(hr_pool *pool);
/* Unless `all` is set, it starts only the workers for which there is a job. */
hr_status hr_start_missing_workers(hr_pool *pool, bool all, hr_error *err);

/* health_check.c */
void hr_health_check(hr_pool *pool, int slept_ms); /* may unlock */
bool hr_worker_is_busy(hr_pool *pool, const hr_worker_slot *worker);
bool hr_any_worker_is_busy(hr_pool *pool);
bool hr_message_is_stuck(hr_pool *pool);

/* report.c; all but the first may unlock */
void hr_pool_warn(hr_pool *pool, bool is_stall, const hr_bytes *text);
void hr_fetch_stacks(hr_pool *pool, hr_worker_slot *workers, int count);
void hr_describe_work(hr_pool *pool, const hr_worker_slot *worker, hr_bytes *text);
void hr_describe_workers(hr_pool *pool, hr_bytes *text);

/* deadlock.c */
/* Called at each health check that finds the worker at the same sample. May unlock. */
bool hr_is_deadlocked(hr_pool *pool, hr_worker_slot *worker);

/* lost_locks.c */
hr_status hr_lock_monitor_start(hr_pool *pool, hr_error *err);   /* only if it is needed */
void hr_lock_monitor_stop(hr_pool *pool);                        /* may unlock */
void hr_release_locks_of(hr_pool *pool, hr_worker_slot *worker); /* after its process has ended */
/* Fails the pool if the lost worker held a lock. Returns whether the pool has failed. */
bool hr_fail_for_locks(hr_pool *pool, hr_worker_slot *worker, const char *description,
                       const char *output);
void hr_check_uncertain_locks(hr_pool *pool, int slept_ms);

/* recover.c */
void hr_recover(hr_pool *pool, hr_worker_slot *worker, bool deadlocked); /* may unlock */
void hr_note_recovery(hr_pool *pool, const hr_worker_slot *worker, hr_job *job);
void hr_reject_spawn(hr_pool *pool, hr_worker_slot *worker, const char *why);

/* replace.c; these may unlock. If they find changed data, the pool fails and stops. */
hr_status hr_check_replacement(hr_pool *pool, const hr_worker_slot *worker);
hr_status hr_begin_inline_work(hr_pool *pool, const hr_worker_slot *worker);
hr_status hr_end_inline_work(hr_pool *pool);

/* stream.c */
bool hr_stream_prepare(hr_queue *queue, hr_job *job); /* false if it has finished the job */
void hr_stream_deliver(hr_queue *queue, const hr_job *job);
void hr_stream_rewind(hr_queue *queue, int worker, const hr_bytes *loss, const char *output);

/* validation.c */
void hr_validation_begin(hr_pool *pool, hr_worker_slot *worker, const hr_job *failed_job,
                         bool is_safe_in_consumer);
void hr_validation_end(hr_pool *pool, hr_worker_slot *worker);
hr_status hr_validation_review(hr_pool *pool, hr_worker_slot *worker); /* may unlock */

/* shutdown.c */
void hr_shut_down(hr_pool *pool); /* may unlock */

#endif
