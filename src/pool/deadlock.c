/* Decides whether a worker that makes no progress is deadlocked. Time alone never decides that.
 *
 * There are two proofs: every thread is blocked; or the main thread repeats a loop in which nothing
 * changes, while the other threads are blocked. A third finding is only evidence: the worker waits
 * for work that it gave to a thread that does not exist after the fork. That counts only if a
 * restart can do no harm. */
#include "pool/internal.h"

enum {
    /* One repeat would be proof if /proc could be read atomically. More allow for its races. */
    BLOCKED_PROBES = 3,
    LOST_THREAD_REPORTS = 3,
    /* Counted in health checks. The longer a sample takes, the less often it is signalled. */
    SHORTEST_PAUSE = 5,
    LONGEST_PAUSE = 100,
};

static hr_threads probe_by_signal(hr_pool *pool, const hr_worker_slot *worker) {
    pid_t pid = worker->child.pid;
    void *token = hr_pool_begin_wait(pool);
    hr_threads threads = hr_signal_probe_run(&hr_worker_status_of(pool, worker)->probe, pid);
    hr_pool_end_wait(pool, token);
    return threads;
}

static void compare_with_last(hr_deadlock_check *check, hr_threads now) {
    hr_threads last = check->threads;
    check->threads = now;
    bool others_stayed = now.others_are_blocked && last.others_are_blocked &&
                         now.others_signature == last.others_signature;
    bool all_stayed = others_stayed && now.main == HR_THREAD_BLOCKED &&
                      last.main == HR_THREAD_BLOCKED && now.main_signature == last.main_signature;
    check->blocked_probes = all_stayed ? check->blocked_probes + 1 : 0;
    if (!others_stayed) check->had_endless_round = false;
}

/* Whether the worker's tasks can simply be done again, by another fork or by a fallback. */
static bool can_restart_harmlessly(hr_pool *pool, const hr_worker_slot *worker) {
    if (!pool->options.retries || !worker->forked_with_threads ||
        worker->start_mode != HR_START_DEFAULT ||
        hr_lock_record_holds_any(&hr_worker_status_of(pool, worker)->locks))
        return false;
    for (const hr_queue *queue = pool->queues; queue; queue = queue->next)
        if (pool->source->is_stream && !queue->closed && queue->streams[worker->id].delivered)
            return false;
    return true;
}

static void ask_about_wait(hr_pool *pool, hr_worker_slot *worker) {
    int number = pool->options.launcher.wait_signal;
    if (number && hr_worker_status_of(pool, worker)->phase != HR_STARTING &&
        hr_child_running(&worker->child))
        hr_os_signal_main_thread(worker->child.pid, number);
}

static void pause_signals(hr_deadlock_check *check) {
    int pause = check->health_checks < LONGEST_PAUSE ? check->health_checks : LONGEST_PAUSE;
    check->next_signal = check->health_checks + pause;
}

bool hr_is_deadlocked(hr_pool *pool, hr_worker_slot *worker) {
    hr_deadlock_check *check = &worker->check;
    int report = atomic_exchange(&hr_worker_status_of(pool, worker)->wait_report, 0);
    if (++check->health_checks == 1) {
        report = 0; /* the report was about an earlier sample */
        check->next_signal = SHORTEST_PAUSE;
    }
    if ((report & HR_WAIT_FOR_LOST_THREAD) && can_restart_harmlessly(pool, worker)) {
        if (++check->lost_thread_reports >= LOST_THREAD_REPORTS) return true;
        check->next_signal = check->health_checks + SHORTEST_PAUSE;
    }
    bool may_signal = check->health_checks >= check->next_signal;

    hr_threads threads;
    bool is_in_proc = hr_os_read_threads(worker->child.pid, &threads);
    if (!is_in_proc) {
        bool was_blocked =
            check->threads.main == HR_THREAD_BLOCKED && check->threads.others_are_blocked;
        if (!may_signal && !was_blocked && !(report & HR_WAIT_ENDLESS)) return false;
        if (!hr_os_is_asleep(worker->child.pid)) return false;
        threads = probe_by_signal(pool, worker);
    }
    compare_with_last(check, threads);
    if (check->blocked_probes >= BLOCKED_PROBES) return true;
    if ((report & HR_WAIT_ENDLESS) && threads.others_are_blocked) {
        /* Another thread may have answered just before it blocked. The next round shows that. */
        if (threads.others_signature == 0 || check->had_endless_round) return true;
        check->had_endless_round = true;
    }

    bool is_blocked = threads.main == HR_THREAD_BLOCKED && threads.others_are_blocked;
    bool asks = may_signal && threads.main != HR_THREAD_ACTIVE && !is_blocked;
    if (asks) ask_about_wait(pool, worker);
    if (asks || (may_signal && !is_in_proc)) pause_signals(check);
    return false;
}
