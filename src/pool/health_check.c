/* Noticing that a worker is dead, deadlocked or stalled, and saying where. */
#include "os/clock.h"
#include "pool/internal.h"

enum {
    MESSAGE_PATIENCE_MS = 200,
    STACK_QUIET_MS = 20,
    STACK_PATIENCE_MS = 500,
};

static bool is_busy(hr_pool *pool, const hr_worker_slot *worker_slot) {
    if (worker_slot->kind != HR_PROCESS && worker_slot->kind != HR_THREAD) return false;
    return hr_worker_status_of(pool, worker_slot)->phase != HR_READY ||
           hr_task_table_claim_of(pool->task_table, worker_slot->id) >= 0;
}

static bool any_is_busy(hr_pool *pool) {
    for (const hr_worker_slot *worker_slot = pool->worker_slots;
         worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++)
        if (is_busy(pool, worker_slot)) return true;
    return false;
}

static bool has_moved(hr_pool *pool, hr_worker_slot *worker_slot) {
    int slot = hr_task_table_claim_of(pool->task_table, worker_slot->id);
    uint64_t stamp = slot < 0 ? 0 : hr_task_table_read(pool->task_table, slot).stamp;
    int64_t position = hr_worker_status_of(pool, worker_slot)->position;
    bool moved = stamp != worker_slot->stamp || position != worker_slot->position;
    worker_slot->stamp = stamp;
    worker_slot->position = position;
    return moved;
}

/* The limit on descriptors in flight eases as workers read their message, which a busy one may yet
 * do.
 */
bool hr_message_is_stuck(hr_pool *pool) {
    return pool->bounce.status != HR_OK && pool->stalled_ms >= MESSAGE_PATIENCE_MS &&
           !any_is_busy(pool);
}

void hr_fetch_stacks(hr_pool *pool, hr_worker_slot *worker_slots, int count) {
    int number = pool->options.launcher.stack_signal;
    int asked = 0;
    for (hr_worker_slot *worker_slot = worker_slots; number && worker_slot < worker_slots + count;
         worker_slot++) {
        /* Until it opens the source, it may have no handler, and the signal would kill it. */
        if (worker_slot->kind != HR_PROCESS || !is_busy(pool, worker_slot) ||
            hr_worker_status_of(pool, worker_slot)->phase == HR_STARTING)
            continue;
        worker_slot->words.size = 0;
        hr_child_signal(&worker_slot->child, number);
        asked++;
    }
    int64_t start = hr_os_now_ms();
    int64_t heard_at = start;
    for (size_t heard = 0; asked && hr_os_now_ms() - start < STACK_PATIENCE_MS;) {
        hr_worker_slots_wait(pool, STACK_QUIET_MS);
        size_t total = 0;
        int answered = 0;
        for (hr_worker_slot *worker_slot = worker_slots; worker_slot < worker_slots + count;
             worker_slot++) {
            total += worker_slot->words.size;
            answered += worker_slot->words.size > 0;
        }
        if (total != heard) heard_at = hr_os_now_ms();
        heard = total;
        if (answered >= asked && hr_os_now_ms() - heard_at >= STACK_QUIET_MS) break;
    }
}

void hr_describe_work(hr_pool *pool, const hr_worker_slot *worker_slot, hr_bytes *text) {
    const hr_worker_status *worker_status = hr_worker_status_of(pool, worker_slot);
    int slot = hr_task_table_claim_of(pool->task_table, worker_slot->id);
    if (slot < 0) {
        hr_bytes_print(text,
                       worker_status->phase == HR_READY ? "between batches" : "while starting");
        return;
    }
    hr_job *job = hr_job_retain(pool->posted[slot]);
    int64_t position = worker_status->position;
    hr_bytes_print(text, position == HR_NOWHERE ? "while making " : "while fetching ");
    hr_pool_unlock(pool);
    hr_source_name(pool->source, &job->task, position, text);
    hr_job_release(job);
    hr_pool_lock(pool);
}

static void report(hr_pool *pool, hr_bytes *text) {
    hr_fetch_stacks(pool, pool->worker_slots, pool->n_worker_slots);
    bool is_any_busy = any_is_busy(pool);
    for (hr_worker_slot *worker_slot = pool->worker_slots;
         worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++) {
        /* If none is at work, then one that should be is stopped, or held up between batches. */
        if (is_any_busy ? !is_busy(pool, worker_slot) : worker_slot->kind != HR_PROCESS) continue;
        hr_bytes_print(text, "\nWorker %d ", worker_slot->id);
        if (worker_slot->kind == HR_PROCESS)
            hr_bytes_print(text, "(pid %d) ", (int)worker_slot->child.pid);
        hr_bytes_print(text, is_any_busy ? "is held up " : "is waiting or stopped ");
        hr_describe_work(pool, worker_slot, text);
        hr_bytes_print(text, ".%s%s", worker_slot->words.size ? "\n" : "",
                       hr_bytes_text(&worker_slot->words));
        worker_slot->words.size = 0;
        if (worker_slot->kind != HR_THREAD || !pool->source->ops->stack) continue;
        hr_pool_unlock(pool);
        pool->source->ops->stack(pool->source, worker_slot->id, text);
        hr_pool_lock(pool);
    }
}

void hr_pool_report(hr_pool *pool, hr_bytes *text) {
    hr_pool_lock(pool);
    if (hr_watch_begin(pool, 2 * HR_HEALTH_CHECK_MS)) {
        if (!pool->stopped) report(pool, text);
        hr_watch_end(pool);
    }
    hr_pool_unlock(pool);
}

static void look_for_stall(hr_pool *pool, bool progressed) {
    if (progressed) {
        pool->stalled_ms = 0;
        pool->told_of_stall = false;
    }
    if (pool->told_of_stall || pool->stalled_ms < pool->options.stall_ms) return;
    pool->told_of_stall = true;
    hr_bytes text = {0};
    hr_bytes_print(&text, "DataLoader has made no progress for %g seconds, and is still waiting.",
                   (double)pool->options.stall_ms / 1000);
    report(pool, &text);
    hr_pool_notify(pool, true, &text);
    hr_bytes_free(&text);
}

void hr_health_check(hr_pool *pool, int slept_ms) {
    pool->stalled_ms += slept_ms;
    int64_t now = hr_os_now_ms();
    bool due = now - pool->health_checked_at >= HR_HEALTH_CHECK_MS;
    if (due) pool->health_checked_at = now;
    bool progressed = pool->finished_jobs != pool->finished_at_health_check;
    for (hr_worker_slot *worker_slot = pool->worker_slots;
         worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++) {
        bool is_process = worker_slot->kind == HR_PROCESS;
        /* A child of the worker's may hold the channel open, so silence there proves nothing. */
        if (worker_slot->hung_up || (due && is_process && !hr_child_running(&worker_slot->child))) {
            hr_recover(pool, worker_slot, false);
        } else if (due) {
            bool moved = has_moved(pool, worker_slot);
            progressed |= moved;
            if (moved || !is_process || !is_busy(pool, worker_slot))
                worker_slot->check = (hr_deadlock_check){0};
            else if (hr_is_deadlocked(pool, worker_slot))
                hr_recover(pool, worker_slot, true);
        }
    }
    hr_review_doubtful_locks(pool, slept_ms);
    if (!due) return;
    pool->finished_at_health_check = pool->finished_jobs;
    look_for_stall(pool, progressed);
}
