/* Detects workers that are dead, deadlocked or stalled. */
#include "os/clock.h"
#include "pool/internal.h"

enum {
    MESSAGE_TIMEOUT_MS = 200,
};

bool hr_worker_is_busy(hr_pool *pool, const hr_worker_slot *worker) {
    if (worker->kind != HR_PROCESS && worker->kind != HR_THREAD) return false;
    return hr_worker_status_of(pool, worker)->phase != HR_READY ||
           hr_task_table_claim_of(pool->task_table, worker->id) >= 0;
}

bool hr_any_worker_is_busy(hr_pool *pool) {
    for (const hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++)
        if (hr_worker_is_busy(pool, worker)) return true;
    return false;
}

static bool has_progressed(hr_pool *pool, hr_worker_slot *worker) {
    int slot = hr_task_table_claim_of(pool->task_table, worker->id);
    uint64_t stamp = slot < 0 ? 0 : hr_task_table_read(pool->task_table, slot).stamp;
    int64_t position = hr_worker_status_of(pool, worker)->position;
    bool moved = stamp != worker->stamp || position != worker->position;
    worker->stamp = stamp;
    worker->position = position;
    return moved;
}

/* The system limits the descriptors in transit. A busy worker may still read its messages, which
 * makes room. */
bool hr_message_is_stuck(hr_pool *pool) {
    return pool->send_error.status != HR_OK && pool->stalled_ms >= MESSAGE_TIMEOUT_MS &&
           !hr_any_worker_is_busy(pool);
}

static void look_for_stall(hr_pool *pool, bool progressed) {
    if (progressed) {
        pool->stalled_ms = 0;
        pool->warned_of_stall = false;
    }
    if (pool->warned_of_stall || pool->stalled_ms < pool->options.stall_ms) return;
    pool->warned_of_stall = true;
    hr_bytes text = {0};
    hr_bytes_print(&text, "DataLoader has made no progress for %g seconds, and is still waiting.",
                   (double)pool->options.stall_ms / 1000);
    hr_describe_workers(pool, &text);
    hr_pool_warn(pool, true, &text);
    hr_bytes_free(&text);
}

void hr_health_check(hr_pool *pool, int slept_ms) {
    pool->stalled_ms += slept_ms;
    int64_t now = hr_os_now_ms();
    bool due = now - pool->health_checked_at >= HR_HEALTH_CHECK_MS;
    if (due) pool->health_checked_at = now;
    bool progressed = pool->finished_jobs != pool->finished_at_health_check;
    for (hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++) {
        bool is_process = worker->kind == HR_PROCESS;
        /* A child of the worker may keep the channel open, so the process is checked too. */
        if (worker->hung_up || (due && is_process && !hr_child_running(&worker->child))) {
            hr_recover(pool, worker, false);
        } else if (due) {
            bool moved = has_progressed(pool, worker);
            progressed |= moved;
            if (moved || !is_process || !hr_worker_is_busy(pool, worker))
                worker->check = (hr_deadlock_check){0};
            else if (hr_is_deadlocked(pool, worker))
                hr_recover(pool, worker, true);
        }
    }
    hr_check_uncertain_locks(pool, slept_ms);
    if (!due) return;
    pool->finished_at_health_check = pool->finished_jobs;
    look_for_stall(pool, progressed);
}
