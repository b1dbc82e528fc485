/* Ending the workers: in good order if they will, and within a bound if they will not. */
#include "os/clock.h"
#include "os/fork.h"
#include "pool/internal.h"

/* Milliseconds from the start of the shutdown. */
typedef struct patience {
    int starting; /* it has run none of the user's code, but may be meant to */
    int unwind;   /* when a worker is told to abandon its sample */
    int working;
    int closing; /* it may be writing files */
} patience;

static const patience after_the_last_batch = {5000, 5000, 5000, 5000};
static const patience in_mid_epoch = {0, 500, 2000, 5000};
/* What a lock guards may be half changed, so its holder gets longer to finish. */
static const patience holding_a_lock = {0, 2000, 4000, 5000};
static const patience in_a_hurry = {0, 0, 150, 300};

enum {
    CHECK_MS = 10,
};

static const patience *choose_patience(const hr_pool *pool) {
    if (pool->hurry) return &in_a_hurry;
    for (const hr_queue *queue = pool->queues; queue; queue = queue->next)
        if (queue->jobs) return &in_mid_epoch;
    return pool->left_mid_epoch ? &in_mid_epoch : &after_the_last_batch;
}

static bool is_worth_waiting_for(hr_pool *pool, hr_worker_slot *worker_slot, const patience *limits,
                                 int64_t elapsed) {
    if (worker_slot->hung_up || worker_slot->kind == HR_INLINE) return false;
    if (worker_slot->kind == HR_PROCESS && !hr_child_running(&worker_slot->child)) return false;
    if (worker_slot->kind == HR_THREAD && pthread_equal(worker_slot->thread, pthread_self()))
        return false;
    switch (atomic_load(&hr_worker_status_of(pool, worker_slot)->phase)) {
    case HR_STARTING:
        return elapsed < (worker_slot->kind == HR_THREAD ? limits->working : limits->starting);
    case HR_CLOSING: return elapsed < limits->closing;
    default: return elapsed < limits->working;
    }
}

static void ask_to_unwind(hr_pool *pool, hr_worker_slot *worker_slot) {
    int number = pool->options.launcher.unwind_signal;
    hr_worker_phase phase = hr_worker_status_of(pool, worker_slot)->phase;
    if (number && worker_slot->kind == HR_PROCESS && (phase == HR_OPENING || phase == HR_READY))
        hr_child_signal(&worker_slot->child, number);
}

/* One that ends in good order keeps the locks that its code chose to keep. */
static void end_worker(hr_pool *pool, hr_worker_slot *worker_slot) {
    bool was_process = worker_slot->kind == HR_PROCESS;
    hr_worker_slot_vacate(pool, worker_slot);
    bool was_cut_short = hr_task_table_claim_of(pool->task_table, worker_slot->id) >= 0 ||
                         worker_slot->child.exit_code != 0 || worker_slot->was_asked_to_unwind;
    if (was_process && was_cut_short) hr_release_locks_of(pool, worker_slot);
}

/* Whether the worker is still there. */
static bool tend(hr_pool *pool, hr_worker_slot *worker_slot, const patience *limits,
                 int64_t elapsed) {
    if (worker_slot->kind == HR_NO_WORKER) return false;
    bool holds = limits == &in_mid_epoch &&
                 hr_lock_record_holds_any(&hr_worker_status_of(pool, worker_slot)->locks);
    worker_slot->held_a_lock_at_shutdown |= holds;
    if (!is_worth_waiting_for(pool, worker_slot,
                              worker_slot->held_a_lock_at_shutdown ? &holding_a_lock : limits,
                              elapsed)) {
        end_worker(pool, worker_slot);
        return false;
    }
    if (!worker_slot->was_asked_to_unwind &&
        elapsed >= (holds ? &holding_a_lock : limits)->unwind) {
        worker_slot->was_asked_to_unwind = true;
        ask_to_unwind(pool, worker_slot);
    }
    return true;
}

static void wait_for_workers(hr_pool *pool) {
    const patience *limits = choose_patience(pool);
    int64_t start = hr_os_now_ms();
    for (const hr_worker_slot *worker_slot = pool->worker_slots;
         worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++)
        if (worker_slot->channel >= 0)
            hr_channel_hang_up(worker_slot->channel); /* wakes it, and cannot fail */
    for (bool any = true; any;) {
        int64_t elapsed = hr_os_now_ms() - start;
        any = false;
        for (hr_worker_slot *worker_slot = pool->worker_slots;
             worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++)
            any |= tend(pool, worker_slot, limits, elapsed);
        if (any) hr_worker_slots_wait(pool, CHECK_MS);
    }
}

/* The slabs go back to the shared resources, but for one that a thread is still writing. */
static void return_slab_pool(hr_pool *pool) {
    for (int slot = 0; pool->posted && slot < pool->slab_pool->n_places; slot++) {
        hr_job *job = pool->posted[slot];
        if (!job || hr_withdraw(pool, job)) continue;
        if (pool->options.launcher.kind == HR_THREAD)
            hr_slab_pool_settle(pool->slab_pool, slot, false);
        else
            hr_take_back(pool, job, false);
    }
    for (hr_queue *queue = pool->queues; queue; queue = queue->next)
        for (hr_job *job = queue->jobs; job && queue->closed; job = job->next)
            if (job->state == HR_WAITING) job->state = HR_FINISHED;
    hr_slab_pool *slab_pool = pool->slab_pool;
    pool->slab_pool = NULL;
    hr_queues_sweep(pool);
    hr_resources_leave_slab_pool(pool->resources, slab_pool);
}

void hr_shut_down(hr_pool *pool) {
    pool->stopped = true;
    if (pool->task_table) {
        pool->task_table->stop = true;
        hr_lock_monitor_stop(pool);
        wait_for_workers(pool);
        hr_os_close(&pool->task_table_memory.fd);
    }
    return_slab_pool(pool);
    if (!pool->options.launcher.stopped) return;
    hr_pool_unlock(pool);
    pool->options.launcher.stopped(pool->source);
    hr_pool_lock(pool);
}
