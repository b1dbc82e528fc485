/* Deciding that a worker which does not move is deadlocked. Time alone never decides that.
 *
 * Two findings are proof: every thread is blocked; or the main thread repeats a loop that nothing
 * changes, and the others are blocked. The third is only evidence: the worker waits for what it
 * gave to a thread that the fork left behind. That counts only where a restart can do no harm. */
#include "pool/internal.h"

enum {
    /* One repeat is proof, as far as /proc can be read in an instant; more allow for its races. */
    BLOCKED_PROBES = 3,
    LOST_THREAD_REPORTS = 3,
    /* In health checks. A slow sample gets signals ever more rarely. */
    SHORTEST_PAUSE = 5,
    LONGEST_PAUSE = 100,
};

static hr_threads probe_by_signal(hr_pool *pool, const hr_worker_slot *worker_slot) {
    pid_t pid = worker_slot->child.pid;
    void *token = hr_pool_step_out(pool);
    hr_threads threads = hr_signal_probe_ask(&hr_worker_status_of(pool, worker_slot)->probe, pid);
    hr_pool_step_in(pool, token);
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

/* Whether the worker's work will simply be done again, by a fork or by a remedy for forks. */
static bool can_restart_harmlessly(hr_pool *pool, const hr_worker_slot *worker_slot) {
    if (!pool->options.retries || !worker_slot->left_threads_behind ||
        worker_slot->way != HR_WAY_USUAL ||
        hr_lock_record_holds_any(&hr_worker_status_of(pool, worker_slot)->locks))
        return false;
    for (const hr_queue *queue = pool->queues; queue; queue = queue->next)
        if (pool->source->is_stream && !queue->closed &&
            queue->worker_streams[worker_slot->id].delivered)
            return false;
    return true;
}

static void ask_about_wait(hr_pool *pool, hr_worker_slot *worker_slot) {
    int number = pool->options.launcher.wait_signal;
    if (number && hr_worker_status_of(pool, worker_slot)->phase != HR_STARTING &&
        hr_child_running(&worker_slot->child))
        hr_os_signal_main_thread(worker_slot->child.pid, number);
}

static void pause_signals(hr_deadlock_check *check) {
    int pause = check->health_checks < LONGEST_PAUSE ? check->health_checks : LONGEST_PAUSE;
    check->next_signal = check->health_checks + pause;
}

bool hr_is_deadlocked(hr_pool *pool, hr_worker_slot *worker_slot) {
    hr_deadlock_check *check = &worker_slot->check;
    int report = atomic_exchange(&hr_worker_status_of(pool, worker_slot)->wait_report, 0);
    if (++check->health_checks == 1) {
        report = 0; /* that was of an earlier sample */
        check->next_signal = SHORTEST_PAUSE;
    }
    if ((report & HR_WAIT_FOR_LOST_THREAD) && can_restart_harmlessly(pool, worker_slot)) {
        if (++check->lost_thread_reports >= LOST_THREAD_REPORTS) return true;
        check->next_signal = check->health_checks + SHORTEST_PAUSE;
    }
    bool may_signal = check->health_checks >= check->next_signal;

    hr_threads threads;
    bool is_in_proc = hr_os_read_threads(worker_slot->child.pid, &threads);
    if (!is_in_proc) {
        bool was_blocked =
            check->threads.main == HR_THREAD_BLOCKED && check->threads.others_are_blocked;
        if (!may_signal && !was_blocked && !(report & HR_WAIT_ENDLESS)) return false;
        if (!hr_os_is_asleep(worker_slot->child.pid)) return false;
        threads = probe_by_signal(pool, worker_slot);
    }
    compare_with_last(check, threads);
    if (check->blocked_probes >= BLOCKED_PROBES) return true;
    if ((report & HR_WAIT_ENDLESS) && threads.others_are_blocked) {
        /* Another thread may have answered just before it blocked, which the next round shows. */
        if (threads.others_signature == 0 || check->had_endless_round) return true;
        check->had_endless_round = true;
    }

    bool is_blocked = threads.main == HR_THREAD_BLOCKED && threads.others_are_blocked;
    bool asks = may_signal && threads.main != HR_THREAD_ACTIVE && !is_blocked;
    if (asks) ask_about_wait(pool, worker_slot);
    if (asks || (may_signal && !is_in_proc)) pause_signals(check);
    return false;
}
