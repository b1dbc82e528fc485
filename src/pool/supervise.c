/* Waiting for a job, and supervising the workers meanwhile. */
#include "os/clock.h"
#include "pool/internal.h"

static void wait_for_change(hr_pool *pool, int timeout_ms) {
    uint64_t finished = pool->finished_jobs;
    void *token = hr_pool_begin_wait(pool);
    hr_pool_lock(pool);
    if (pool->has_supervisor && finished == pool->finished_jobs)
        hr_os_cond_wait(&pool->changed, &pool->mutex, timeout_ms);
    hr_pool_unlock(pool);
    hr_pool_end_wait(pool, token);
}

/* Fails at once if this thread is already the supervisor, and has re-entered through a callback. */
bool hr_supervision_begin(hr_pool *pool, int timeout_ms) {
    if (pool->has_supervisor && timeout_ms && !pthread_equal(pool->supervisor, pthread_self())) {
        int64_t deadline = hr_os_now_ms() + timeout_ms;
        while (pool->has_supervisor && hr_os_now_ms() < deadline)
            wait_for_change(pool, HR_HEALTH_CHECK_MS);
    }
    if (pool->has_supervisor) return false;
    pool->has_supervisor = true;
    pool->supervisor = pthread_self();
    return true;
}

void hr_supervision_end(hr_pool *pool) {
    hr_free_finished_jobs(pool);
    if (pool->must_stop && !pool->stopped) hr_shut_down(pool);
    pool->has_supervisor = false;
    pthread_cond_broadcast(&pool->changed);
}

hr_status hr_start_missing_workers(hr_pool *pool, bool all, hr_error *err) {
    hr_status status = HR_OK;
    for (hr_worker_slot *worker = pool->workers;
         status == HR_OK && worker < pool->workers + pool->n_workers;) {
        /* Restart a worker only for a job. The job's retry limit then bounds the restarts. */
        hr_queue *queue;
        if (worker->kind != HR_NO_WORKER || !(all || hr_first_job_for(pool, worker, &queue))) {
            worker++;
            continue;
        }
        HR_TRY(hr_check_replacement(pool, worker));
        hr_error failure;
        status = hr_worker_slot_start(pool, worker, &failure);
        if (status == HR_OK || status == HR_INTERRUPTED) continue;
        if (worker->start_mode == HR_START_SPAWN) {
            hr_reject_spawn(pool, worker, failure.message);
            status = HR_OK;
        } else if (err) {
            *err = failure;
            hr_error_prefix(err, "cannot start worker %d", worker->id);
        }
    }
    return status == HR_OK ? hr_lock_monitor_start(pool, err) : status;
}

/* Does the oldest task that is posted for an inline worker. */
static hr_status work_inline(hr_pool *pool, bool *worked) {
    hr_worker_slot *chosen = NULL;
    hr_slot_state oldest = {0};
    int slot = -1;
    for (hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++) {
        hr_slot_state slot_state;
        int found = worker->kind == HR_INLINE
                        ? hr_task_table_find(pool->task_table, worker->id, &slot_state)
                        : -1;
        if (found < 0 || (chosen && slot_state.stamp > oldest.stamp)) continue;
        chosen = worker;
        oldest = slot_state;
        slot = found;
    }
    *worked = chosen != NULL;
    if (!chosen) return HR_OK;
    HR_TRY(hr_begin_inline_work(pool, chosen));
    hr_pool_unlock(pool);
    hr_status status = hr_worker_take(chosen->inline_worker, slot, oldest);
    hr_pool_lock(pool);
    if (status != HR_OK) hr_take_back(pool, pool->posted[slot], true);
    return status == HR_OK ? hr_end_inline_work(pool) : status;
}

/* Asks the workers for a wake-up, and returns whether there is anything to wait for. */
static bool prepare_to_sleep(hr_queue *queue, bool alone) {
    hr_pool *pool = queue->pool;
    hr_job *job = hr_queue_next_in_turn(queue);
    if (!job || job->state >= HR_FINISHED) return false;
    bool only_this = alone && queue->ordered && job->state == HR_DISPATCHED && !pool->has_backlog;
    pool->task_table->awaited = only_this ? job->slot : HR_AWAIT_ANY;
    uint64_t finished = pool->finished_jobs;
    hr_dispatch(pool);
    return finished == pool->finished_jobs && job->state < HR_FINISHED;
}

static int since(int64_t start, int at_most) {
    int64_t elapsed = hr_os_now_ms() - start;
    return elapsed < at_most ? (int)elapsed : at_most;
}

static bool is_idle(const hr_pool *pool) {
    for (int slot = 0; slot < pool->task_table->n_slots; slot++)
        if (pool->posted[slot]) return false;
    return true;
}

/* Fails if the system refuses a slab or a message, and no running task could free the resource. */
static hr_status check_resources(hr_pool *pool, hr_error *err) {
    bool lacks_slab = pool->slab_error.status != HR_OK && is_idle(pool);
    if (!lacks_slab && !hr_message_is_stuck(pool)) return HR_OK;
    const hr_error *error = lacks_slab ? &pool->slab_error : &pool->send_error;
    if (err) *err = *error;
    return error->status;
}

static hr_status supervise(hr_queue *queue, int timeout_ms, hr_waited *waited, hr_error *err) {
    hr_pool *pool = queue->pool;
    HR_TRY(hr_start_missing_workers(pool, false, err));
    for (int i = 0; i < pool->n_workers; i++) HR_TRY(hr_validation_review(pool, &pool->workers[i]));
    hr_dispatch(pool);
    if (pool->warnings.size) return HR_OK; /* deliver them before any inline work, which may hang */

    hr_job *job = hr_queue_next_in_turn(queue);
    bool needed = job && job->state < HR_FINISHED;
    if (needed) HR_TRY(check_resources(pool, err));
    bool worked = false;
    if (needed) HR_TRY(work_inline(pool, &worked));
    if (pool->options.workers == 0) return HR_OK;

    if (worked || !prepare_to_sleep(queue, pool->waiters == 0)) timeout_ms = 0;
    int64_t start = hr_os_now_ms();
    waited->signalled = hr_wait_for_workers(pool, timeout_ms) == HR_INTERRUPTED;
    pool->task_table->awaited = HR_AWAIT_NOTHING;
    waited->ms = since(start, timeout_ms);
    hr_health_check(pool, waited->ms);
    return HR_OK;
}

static int wait_without_supervising(hr_queue *queue, int timeout_ms) {
    int64_t start = hr_os_now_ms();
    queue->pool->waiters++;
    if (prepare_to_sleep(queue, false) && timeout_ms) wait_for_change(queue->pool, timeout_ms);
    queue->pool->waiters--;
    return since(start, timeout_ms);
}

hr_status hr_queue_wait(hr_queue *queue, int timeout_ms, hr_waited *waited, hr_error *err) {
    hr_pool *pool = queue->pool;
    *waited = (hr_waited){0};
    if (timeout_ms > HR_HEALTH_CHECK_MS) timeout_ms = HR_HEALTH_CHECK_MS;
    hr_status status = HR_OK;
    hr_pool_lock(pool);
    uint64_t finished = pool->finished_jobs;
    if (pool->must_stop) {
        status = hr_fail(err, HR_INVALID, "the loader has been closed");
    } else if (hr_supervision_begin(pool, 0)) {
        status = supervise(queue, timeout_ms, waited, err);
        hr_supervision_end(pool);
    } else if (pthread_equal(pool->supervisor, pthread_self())) {
        status = hr_fail(err, HR_INVALID,
                         "cannot wait for a batch inside the same loader's dataset or callback");
    } else {
        waited->ms = wait_without_supervising(queue, timeout_ms);
    }
    hr_dispatch(pool);
    waited->progressed = finished != pool->finished_jobs;
    hr_pool_unlock(pool);
    return status;
}
