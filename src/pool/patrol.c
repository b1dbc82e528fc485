/* Noticing that a worker is dead, deadlocked or stalled, and saying where. */
#include "os/clock.h"
#include "pool/internal.h"

enum {
    MAIL_PATIENCE_MS = 200,
    STACK_QUIET_MS = 20,
    STACK_PATIENCE_MS = 500,
};

static bool is_busy(hr_pool *pool, const hr_seat *seat) {
    if (seat->kind != HR_PROCESS && seat->kind != HR_THREAD) return false;
    return hr_desk_of(pool, seat)->phase != HR_READY ||
           hr_board_claim_of(pool->board, seat->id) >= 0;
}

static bool any_is_busy(hr_pool *pool) {
    for (const hr_seat *seat = pool->seats; seat < pool->seats + pool->n_seats; seat++)
        if (is_busy(pool, seat)) return true;
    return false;
}

static bool has_moved(hr_pool *pool, hr_seat *seat) {
    int slot = hr_board_claim_of(pool->board, seat->id);
    uint64_t stamp = slot < 0 ? 0 : hr_board_read(pool->board, slot).stamp;
    int64_t position = hr_desk_of(pool, seat)->position;
    bool moved = stamp != seat->stamp || position != seat->position;
    seat->stamp = stamp;
    seat->position = position;
    return moved;
}

/* The limit on descriptors in flight eases as workers read their mail, which a busy one may yet do.
 */
bool hr_mail_is_stuck(hr_pool *pool) {
    return pool->bounce.status != HR_OK && pool->stalled_ms >= MAIL_PATIENCE_MS &&
           !any_is_busy(pool);
}

void hr_fetch_stacks(hr_pool *pool, hr_seat *seats, int count) {
    int number = pool->options.launcher.stack_signal;
    int asked = 0;
    for (hr_seat *seat = seats; number && seat < seats + count; seat++) {
        /* Until it opens the source, it may have no handler, and the signal would kill it. */
        if (seat->kind != HR_PROCESS || !is_busy(pool, seat) ||
            hr_desk_of(pool, seat)->phase == HR_STARTING)
            continue;
        seat->words.size = 0;
        hr_child_signal(&seat->child, number);
        asked++;
    }
    int64_t start = hr_os_now_ms();
    int64_t heard_at = start;
    for (size_t heard = 0; asked && hr_os_now_ms() - start < STACK_PATIENCE_MS;) {
        hr_seats_wait(pool, STACK_QUIET_MS);
        size_t total = 0;
        int answered = 0;
        for (hr_seat *seat = seats; seat < seats + count; seat++) {
            total += seat->words.size;
            answered += seat->words.size > 0;
        }
        if (total != heard) heard_at = hr_os_now_ms();
        heard = total;
        if (answered >= asked && hr_os_now_ms() - heard_at >= STACK_QUIET_MS) break;
    }
}

void hr_describe_work(hr_pool *pool, const hr_seat *seat, hr_bytes *text) {
    const hr_desk *desk = hr_desk_of(pool, seat);
    int slot = hr_board_claim_of(pool->board, seat->id);
    if (slot < 0) {
        hr_bytes_print(text, desk->phase == HR_READY ? "between batches" : "while starting");
        return;
    }
    hr_job *job = hr_job_retain(pool->posted[slot]);
    int64_t position = desk->position;
    hr_bytes_print(text, position == HR_NOWHERE ? "while making " : "while fetching ");
    hr_pool_unlock(pool);
    hr_source_name(pool->source, &job->task, position, text);
    hr_job_release(job);
    hr_pool_lock(pool);
}

static void report(hr_pool *pool, hr_bytes *text) {
    hr_fetch_stacks(pool, pool->seats, pool->n_seats);
    bool is_any_busy = any_is_busy(pool);
    for (hr_seat *seat = pool->seats; seat < pool->seats + pool->n_seats; seat++) {
        /* If none is at work, then one that should be is stopped, or held up between batches. */
        if (is_any_busy ? !is_busy(pool, seat) : seat->kind != HR_PROCESS) continue;
        hr_bytes_print(text, "\nWorker %d ", seat->id);
        if (seat->kind == HR_PROCESS) hr_bytes_print(text, "(pid %d) ", (int)seat->child.pid);
        hr_bytes_print(text, is_any_busy ? "is held up " : "is waiting or stopped ");
        hr_describe_work(pool, seat, text);
        hr_bytes_print(text, ".%s%s", seat->words.size ? "\n" : "", hr_bytes_text(&seat->words));
        seat->words.size = 0;
        if (seat->kind != HR_THREAD || !pool->source->ops->stack) continue;
        hr_pool_unlock(pool);
        pool->source->ops->stack(pool->source, seat->id, text);
        hr_pool_lock(pool);
    }
}

void hr_pool_report(hr_pool *pool, hr_bytes *text) {
    hr_pool_lock(pool);
    if (hr_watch_begin(pool, 2 * HR_PATROL_MS)) {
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

void hr_patrol(hr_pool *pool, int slept_ms) {
    pool->stalled_ms += slept_ms;
    int64_t now = hr_os_now_ms();
    bool due = now - pool->patrolled_at >= HR_PATROL_MS;
    if (due) pool->patrolled_at = now;
    bool progressed = pool->finished_jobs != pool->finished_at_patrol;
    for (hr_seat *seat = pool->seats; seat < pool->seats + pool->n_seats; seat++) {
        bool is_process = seat->kind == HR_PROCESS;
        /* A child of the worker's may hold the channel open, so silence there proves nothing. */
        if (seat->hung_up || (due && is_process && !hr_child_running(&seat->child))) {
            hr_recover(pool, seat, false);
        } else if (due) {
            bool moved = has_moved(pool, seat);
            progressed |= moved;
            if (moved || !is_process || !is_busy(pool, seat))
                seat->check = (hr_deadlock_check){0};
            else if (hr_is_deadlocked(pool, seat))
                hr_recover(pool, seat, true);
        }
    }
    hr_review_doubtful_locks(pool, slept_ms);
    if (!due) return;
    pool->finished_at_patrol = pool->finished_jobs;
    look_for_stall(pool, progressed);
}
