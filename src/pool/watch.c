/* Waiting for a job, and keeping the watch meanwhile. */
#include "os/clock.h"
#include "pool/internal.h"

static void wait_for_change(hr_pool *pool, int timeout_ms) {
    uint64_t finished = pool->finished_jobs;
    void *token = hr_pool_step_out(pool);
    hr_pool_lock(pool);
    if (pool->watched && finished == pool->finished_jobs)
        hr_os_cond_wait(&pool->changed, &pool->mutex, timeout_ms);
    hr_pool_unlock(pool);
    hr_pool_step_in(pool, token);
}

/* Fails at once if this thread has the watch already, and has come back through a callback. */
bool hr_watch_begin(hr_pool *pool, int patience_ms) {
    if (pool->watched && patience_ms && !pthread_equal(pool->watcher, pthread_self())) {
        int64_t deadline = hr_os_now_ms() + patience_ms;
        while (pool->watched && hr_os_now_ms() < deadline)
            wait_for_change(pool, HR_HEALTH_CHECK_MS);
    }
    if (pool->watched) return false;
    pool->watched = true;
    pool->watcher = pthread_self();
    return true;
}

void hr_watch_end(hr_pool *pool) {
    hr_queues_sweep(pool);
    if (pool->must_stop && !pool->stopped) hr_shut_down(pool);
    pool->watched = false;
    pthread_cond_broadcast(&pool->changed);
}

hr_status hr_fill_worker_slots(hr_pool *pool, bool all, hr_error *err) {
    hr_status status = HR_OK;
    for (hr_worker_slot *worker_slot = pool->worker_slots;
         status == HR_OK && worker_slot < pool->worker_slots + pool->n_worker_slots;) {
        /* Only for a job, which then answers for its loss: so restarts cannot go on for ever. */
        hr_queue *queue;
        if (worker_slot->kind != HR_NO_WORKER ||
            !(all || hr_first_job_for(pool, worker_slot, &queue))) {
            worker_slot++;
            continue;
        }
        HR_TRY(hr_check_replacement(pool, worker_slot));
        hr_error failure;
        status = hr_worker_slot_start(pool, worker_slot, &failure);
        if (status == HR_OK || status == HR_INTERRUPTED) continue;
        if (worker_slot->way == HR_WAY_CLEAN) {
            hr_give_up_on_clean(pool, worker_slot, failure.message);
            status = HR_OK;
        } else if (err) {
            *err = failure;
            hr_error_prefix(err, "cannot start worker %d", worker_slot->id);
        }
    }
    return status == HR_OK ? hr_lock_monitor_start(pool, err) : status;
}

/* Does the oldest task that is posted for a worker slot which the consumer fills itself. */
static hr_status work_inline(hr_pool *pool, bool *worked) {
    hr_worker_slot *chosen = NULL;
    hr_slot_state oldest = {0};
    int slot = -1;
    for (hr_worker_slot *worker_slot = pool->worker_slots;
         worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++) {
        hr_slot_state slot_state;
        int found = worker_slot->kind == HR_INLINE
                        ? hr_task_table_find(pool->task_table, worker_slot->id, &slot_state)
                        : -1;
        if (found < 0 || (chosen && slot_state.stamp > oldest.stamp)) continue;
        chosen = worker_slot;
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

/* Asks the workers for a wake-up, and returns whether there is anything to sleep for. */
static bool prepare_to_sleep(hr_queue *queue, bool alone) {
    hr_pool *pool = queue->pool;
    hr_job *job = hr_queue_next_in_turn(queue);
    if (!job || job->state >= HR_FINISHED) return false;
    bool only_this =
        alone && queue->ordered && job->state == HR_ON_TASK_TABLE && !pool->has_backlog;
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

/* Fails if the system refuses something, and no work is under way that could free it. */
static hr_status check_supplies(hr_pool *pool, hr_error *err) {
    bool lacks_slab = pool->shortage.status != HR_OK && is_idle(pool);
    if (!lacks_slab && !hr_message_is_stuck(pool)) return HR_OK;
    const hr_error *refusal = lacks_slab ? &pool->shortage : &pool->bounce;
    if (err) *err = *refusal;
    return refusal->status;
}

static hr_status keep_watch(hr_queue *queue, int timeout_ms, hr_waited *waited, hr_error *err) {
    hr_pool *pool = queue->pool;
    HR_TRY(hr_fill_worker_slots(pool, false, err));
    for (int i = 0; i < pool->n_worker_slots; i++)
        HR_TRY(hr_validation_review(pool, &pool->worker_slots[i]));
    hr_dispatch(pool);
    if (pool->notices.size) return HR_OK; /* they are heard before the consumer risks any work */

    hr_job *job = hr_queue_next_in_turn(queue);
    bool needed = job && job->state < HR_FINISHED;
    if (needed) HR_TRY(check_supplies(pool, err));
    bool worked = false;
    if (needed) HR_TRY(work_inline(pool, &worked));
    if (pool->options.workers == 0) return HR_OK;

    if (worked || !prepare_to_sleep(queue, pool->followers == 0)) timeout_ms = 0;
    int64_t start = hr_os_now_ms();
    waited->signalled = hr_worker_slots_wait(pool, timeout_ms) == HR_INTERRUPTED;
    pool->task_table->awaited = HR_AWAIT_NOTHING;
    waited->ms = since(start, timeout_ms);
    hr_health_check(pool, waited->ms);
    return HR_OK;
}

static int follow(hr_queue *queue, int timeout_ms) {
    int64_t start = hr_os_now_ms();
    queue->pool->followers++;
    if (prepare_to_sleep(queue, false) && timeout_ms) wait_for_change(queue->pool, timeout_ms);
    queue->pool->followers--;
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
    } else if (hr_watch_begin(pool, 0)) {
        status = keep_watch(queue, timeout_ms, waited, err);
        hr_watch_end(pool);
    } else if (pthread_equal(pool->watcher, pthread_self())) {
        status = hr_fail(err, HR_INVALID, "a loader's own work cannot wait for its batches");
    } else {
        waited->ms = follow(queue, timeout_ms);
    }
    hr_dispatch(pool);
    waited->progressed = finished != pool->finished_jobs;
    hr_pool_unlock(pool);
    return status;
}
