/* What the files of the pool share.
 *
 * One mutex guards everything here, and every function below is called with it held. It is never
 * held while waiting or while calling a source, a launcher or a host.
 *
 * One thread at a time keeps the watch. Only that thread starts and ends workers, reads their
 * channels and frees jobs and queues; so these stay put while it does without the mutex. */
#ifndef HR_POOL_INTERNAL_H
#define HR_POOL_INTERNAL_H

#include "os/channel.h"
#include "pool/pool.h"
#include "pool/worker.h"

#include <pthread.h>

/* What has been seen of a worker since it last moved on to another sample. */
typedef struct hr_deadlock_check {
    int health_checks;
    int next_signal;        /* the health check at which it may be disturbed again */
    hr_threads threads;     /* at the last probe */
    int blocked_probes;     /* in a row, with the same signatures */
    bool had_endless_round; /* and the other threads have been blocked since */
    int lost_thread_reports;
} hr_deadlock_check;

/* A place for one worker, which outlasts the workers that fill it. */
typedef struct hr_worker_slot {
    int id;
    hr_worker_kind kind; /* of the worker in it now */
    hr_way way;
    int32_t generation;
    bool has_published;
    int64_t started_at; /* until the statistics has been told how long that took; then 0 */

    int channel;
    bool hung_up;
    hr_bytes words; /* text from the channel */
    hr_bytes loss;  /* how the last worker here was lost, if one was */
    hr_worker *inline_worker;
    pthread_t thread;
    hr_child child;
    int lifeline;
    bool left_threads_behind; /* when it was forked */
    uint64_t *sent;           /* by slot: the serial of the slab that it has been sent */

    /* What the last health check saw. */
    uint64_t stamp;
    int64_t position;
    hr_deadlock_check check;

    bool left_a_lock; /* its worker ended while it held one */
    bool held_a_lock_at_shutdown;
    bool was_asked_to_unwind;

    /* A clean worker is on validation until this job's result has been checked. */
    hr_job *probe;
    bool probes_the_suspect;
    bool may_go_inline; /* if it is not trusted */
} hr_worker_slot;

/* One worker's part of one iterator's stream. */
typedef struct hr_worker_stream {
    int64_t delivered;
    hr_bytes state;    /* after the last batch delivered */
    hr_bytes doubt;    /* why there is none */
    bool must_resume;  /* its next task goes to a new worker */
    int64_t over_from; /* batches from this sequence number on are not to be attempted */
    bool is_broken;    /* and the first of those is to fail */
    hr_bytes failure;
} hr_worker_stream;

struct hr_queue {
    hr_queue *next;
    hr_pool *pool;
    uint64_t id;
    bool ordered;
    bool closed;
    hr_job *jobs; /* oldest first */
    hr_worker_stream worker_streams[];
};

struct hr_pool {
    hr_refs users;   /* keep the workers running */
    hr_refs holders; /* keep this memory: the users together, and each worker thread */
    uint64_t lineage;
    hr_pool_options options;
    hr_source *source;
    hr_resources *resources;

    pthread_mutex_t mutex;
    pthread_cond_t changed;
    bool watched;
    pthread_t watcher;
    int followers; /* threads that wait while another keeps the watch */
    atomic_bool must_stop;
    bool hurry;
    bool stopped;
    bool left_mid_epoch; /* by the iterator that was closed last */
    hr_error failure;    /* why it has stopped, if nobody asked it to */

    hr_region task_table_memory;
    hr_task_table *task_table;
    hr_slab_pool *slab_pool;
    hr_job **posted; /* by slot */
    hr_queue *queues;
    uint64_t last_queue;
    hr_job *trash;
    uint64_t finished_jobs;
    bool has_backlog;    /* some jobs may be waiting */
    bool message_is_due; /* some worker may lack the slab of a posted job */
    hr_error shortage;   /* why the last job could not be posted */
    hr_error bounce;     /* why the system refused that message */

    int64_t health_checked_at;
    int64_t stalled_ms;
    uint64_t finished_at_health_check;
    bool told_of_stall;
    bool told_of_deadlock;
    hr_bytes notices;

    enum {
        HR_CLEAN_UNTRIED,
        HR_CLEAN_TRUSTED,
        HR_CLEAN_FUTILE,
    } clean;
    hr_bytes why_futile;
    hr_task survivor; /* the first that a worker finished */

    /* Locks that workers share with other processes. */
    pthread_t lock_monitor;
    bool has_lock_monitor;
    pthread_cond_t stopping; /* wakes the monitor */
    hr_bytes doubtful_locks; /* which a lost worker may have held */

    struct pollfd *channels;
    int n_worker_slots;
    hr_worker_slot worker_slots[];
};

static inline hr_worker_status *hr_worker_status_of(const hr_pool *pool,
                                                    const hr_worker_slot *worker_slot) {
    return &pool->task_table->worker_statuses[worker_slot->id];
}

/* pool.c */
void hr_pool_unlock(hr_pool *pool);
void hr_pool_lock(hr_pool *pool);
void *hr_pool_step_out(hr_pool *pool); /* unlocks, and lets the host know of a wait */
void hr_pool_step_in(hr_pool *pool, void *token);
void hr_pool_let_go(hr_pool *pool); /* drops a holder; called without the mutex */
void hr_pool_notify(hr_pool *pool, bool is_stall, const hr_bytes *text);

/* dispatch.c */
void hr_dispatch(hr_pool *pool);              /* collects what is done, and posts what can be */
bool hr_withdraw(hr_pool *pool, hr_job *job); /* false if a worker has claimed it */
void hr_take_back(hr_pool *pool, hr_job *job, bool sound); /* from a worker that has let go */
hr_job *hr_first_job_for(hr_pool *pool, const hr_worker_slot *worker_slot, hr_queue **queue);

/* queue.c */
hr_job *hr_queue_next_in_turn(hr_queue *queue);
void hr_queues_sweep(hr_pool *pool); /* may do without the mutex */
void hr_queue_free(hr_queue *queue); /* called without the mutex */

/* worker_slot.c; all but the first two may do without the mutex */
bool hr_worker_slot_message(hr_pool *pool, hr_worker_slot *worker_slot, hr_message message,
                            int fd);                                  /* false if it is still due */
bool hr_worker_slot_wake(hr_pool *pool, hr_worker_slot *worker_slot); /* false if it was awake */
hr_status hr_worker_slot_start(hr_pool *pool, hr_worker_slot *worker_slot, hr_error *err);
void hr_worker_slot_vacate(hr_pool *pool, hr_worker_slot *worker_slot);
hr_status hr_worker_slots_wait(hr_pool *pool, int timeout_ms);

/* watch.c; these may do without the mutex */
bool hr_watch_begin(hr_pool *pool, int patience_ms);
void hr_watch_end(hr_pool *pool);
hr_status hr_fill_worker_slots(hr_pool *pool, bool all, hr_error *err);

/* health_check.c; these may do without the mutex */
void hr_health_check(hr_pool *pool, int slept_ms);
bool hr_message_is_stuck(hr_pool *pool);
void hr_fetch_stacks(hr_pool *pool, hr_worker_slot *worker_slots, int count);
void hr_describe_work(hr_pool *pool, const hr_worker_slot *worker_slot, hr_bytes *text);

/* deadlock.c; may do without the mutex */
bool hr_is_deadlocked(hr_pool *pool,
                      hr_worker_slot *worker_slot); /* at each health check that finds it unmoved */

/* lost_locks.c */
hr_status hr_lock_monitor_start(hr_pool *pool, hr_error *err);        /* if it is needed by now */
void hr_lock_monitor_stop(hr_pool *pool);                             /* may do without the mutex */
void hr_release_locks_of(hr_pool *pool, hr_worker_slot *worker_slot); /* whose process has ended */
bool hr_fail_for_locks(hr_pool *pool, hr_worker_slot *worker_slot, const char *story,
                       const char *words);
void hr_review_doubtful_locks(hr_pool *pool, int slept_ms);

/* recover.c */
void hr_recover(hr_pool *pool, hr_worker_slot *worker_slot,
                bool deadlocked); /* may do without the mutex */
void hr_note_recovery(hr_pool *pool, const hr_worker_slot *worker_slot, hr_job *job);
void hr_give_up_on_clean(hr_pool *pool, hr_worker_slot *worker_slot, const char *why);

/* replace.c; these may do without the mutex. If they refuse, the pool has a failure and stops. */
hr_status hr_check_replacement(hr_pool *pool, const hr_worker_slot *worker_slot);
hr_status hr_begin_inline_work(hr_pool *pool, const hr_worker_slot *worker_slot);
hr_status hr_end_inline_work(hr_pool *pool);

/* stream.c */
bool hr_worker_stream_prepare(hr_queue *queue,
                              hr_job *job); /* false if that has finished the job */
void hr_worker_stream_deliver(hr_queue *queue, const hr_job *job);
void hr_worker_stream_rewind(hr_queue *queue, int worker, const hr_bytes *loss, const char *words);

/* validation.c */
void hr_validation_begin(hr_pool *pool, hr_worker_slot *worker_slot, const hr_job *suspect,
                         bool safe_here);
void hr_validation_end(hr_pool *pool, hr_worker_slot *worker_slot);
hr_status hr_validation_review(hr_pool *pool,
                               hr_worker_slot *worker_slot); /* may do without the mutex */

/* shutdown.c */
void hr_shut_down(hr_pool *pool); /* may do without the mutex */

#endif
