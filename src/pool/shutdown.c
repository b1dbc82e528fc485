/* Stopping the workers: cleanly if they cooperate, and within a time limit if they do not. */
#include "os/clock.h"
#include "os/fork.h"
#include "pool/internal.h"

/* Milliseconds from the start of the shutdown. */
typedef struct time_limits {
    int starting; /* for a worker that has not run the user's code yet, but may have to */
    int unwind;   /* when a worker is told to abandon its sample */
    int working;
    int closing; /* for a worker that is closing its source, and may be writing files */
} time_limits;

static const time_limits after_the_last_batch = {5000, 5000, 5000, 5000};
static const time_limits in_mid_epoch = {0, 500, 2000, 5000};
/* The data that a lock protects may be half changed, so its holder gets longer to finish. */
static const time_limits holding_a_lock = {0, 2000, 4000, 5000};
static const time_limits in_a_hurry = {0, 0, 150, 300};

enum {
    CHECK_MS = 10,
};

static const time_limits *choose_limits(const hr_pool *pool) {
    if (pool->hurry) return &in_a_hurry;
    for (const hr_queue *queue = pool->queues; queue; queue = queue->next)
        if (queue->jobs) return &in_mid_epoch;
    return pool->left_mid_epoch ? &in_mid_epoch : &after_the_last_batch;
}

static bool should_wait_for(hr_pool *pool, hr_worker_slot *worker, const time_limits *limits,
                            int64_t elapsed) {
    if (worker->hung_up || worker->kind == HR_INLINE) return false;
    if (worker->kind == HR_PROCESS && !hr_child_running(&worker->child)) return false;
    if (worker->kind == HR_THREAD && pthread_equal(worker->thread, pthread_self())) return false;
    switch (atomic_load(&hr_worker_status_of(pool, worker)->phase)) {
    case HR_STARTING:
        return elapsed < (worker->kind == HR_THREAD ? limits->working : limits->starting);
    case HR_CLOSING: return elapsed < limits->closing;
    default: return elapsed < limits->working;
    }
}

static void ask_to_unwind(hr_pool *pool, hr_worker_slot *worker) {
    int number = pool->options.launcher.unwind_signal;
    hr_worker_phase phase = hr_worker_status_of(pool, worker)->phase;
    if (number && worker->kind == HR_PROCESS && (phase == HR_OPENING || phase == HR_READY))
        hr_child_signal(&worker->child, number);
}

/* A worker that exits cleanly keeps the locks that its code chose to keep. */
static void end_worker(hr_pool *pool, hr_worker_slot *worker) {
    bool was_process = worker->kind == HR_PROCESS;
    hr_worker_slot_stop(pool, worker);
    bool was_cut_short = hr_task_table_claim_of(pool->task_table, worker->id) >= 0 ||
                         worker->child.exit_code != 0 || worker->was_asked_to_unwind;
    if (was_process && was_cut_short) hr_release_locks_of(pool, worker);
}

/* Waits longer for the worker, signals it or stops it. Returns whether it is still running. */
static bool continue_shutdown(hr_pool *pool, hr_worker_slot *worker, const time_limits *limits,
                              int64_t elapsed) {
    if (worker->kind == HR_NO_WORKER) return false;
    bool holds = limits == &in_mid_epoch &&
                 hr_lock_record_holds_any(&hr_worker_status_of(pool, worker)->locks);
    worker->held_a_lock_at_shutdown |= holds;
    if (!should_wait_for(pool, worker, worker->held_a_lock_at_shutdown ? &holding_a_lock : limits,
                         elapsed)) {
        end_worker(pool, worker);
        return false;
    }
    if (!worker->was_asked_to_unwind && elapsed >= (holds ? &holding_a_lock : limits)->unwind) {
        worker->was_asked_to_unwind = true;
        ask_to_unwind(pool, worker);
    }
    return true;
}

static void stop_workers(hr_pool *pool) {
    const time_limits *limits = choose_limits(pool);
    int64_t start = hr_os_now_ms();
    for (const hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++)
        if (worker->channel >= 0)
            hr_channel_hang_up(worker->channel); /* wakes it, and cannot fail */
    for (bool any = true; any;) {
        int64_t elapsed = hr_os_now_ms() - start;
        any = false;
        for (hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
             worker++)
            any |= continue_shutdown(pool, worker, limits, elapsed);
        if (any) hr_wait_for_workers(pool, CHECK_MS);
    }
}

/* Returns the slabs to the shared resources, except those that a thread is still writing. */
static void return_slab_pool(hr_pool *pool) {
    for (int slot = 0; pool->posted && slot < pool->slab_pool->n_slots; slot++) {
        hr_job *job = pool->posted[slot];
        if (!job || hr_withdraw(pool, job)) continue;
        if (pool->options.launcher.kind == HR_THREAD)
            hr_slab_pool_finish(pool->slab_pool, slot, false);
        else
            hr_take_back(pool, job, false);
    }
    for (hr_queue *queue = pool->queues; queue; queue = queue->next)
        for (hr_job *job = queue->jobs; job && queue->closed; job = job->next)
            if (job->state == HR_WAITING) job->state = HR_FINISHED;
    hr_slab_pool *slab_pool = pool->slab_pool;
    pool->slab_pool = NULL;
    hr_free_finished_jobs(pool);
    hr_resources_store_slab_pool(pool->resources, slab_pool);
}

void hr_shut_down(hr_pool *pool) {
    pool->stopped = true;
    if (pool->task_table) {
        pool->task_table->stop = true;
        hr_lock_monitor_stop(pool);
        stop_workers(pool);
        hr_os_close(&pool->task_table_memory.fd);
    }
    return_slab_pool(pool);
    if (!pool->options.launcher.stopped) return;
    hr_pool_unlock(pool);
    pool->options.launcher.stopped(pool->source);
    hr_pool_lock(pool);
}
