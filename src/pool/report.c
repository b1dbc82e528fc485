/* What the pool tells the user: warnings, and descriptions of what each worker is doing. */
#include "os/clock.h"
#include "pool/internal.h"

#include <string.h>

enum {
    STACK_QUIET_MS = 20, /* a stack is complete after this long without more text */
    STACK_TIMEOUT_MS = 500,
};

/* Each warning is stored as a letter for its kind, followed by a zero-terminated string. */

void hr_pool_warn(hr_pool *pool, bool is_stall, const hr_bytes *text) {
    hr_bytes_print(&pool->warnings, "%c%s%c", is_stall ? 's' : 'r', hr_bytes_text(text), '\0');
}

bool hr_pool_take_warning(hr_pool *pool, bool *is_stall, hr_bytes *text) {
    hr_pool_lock(pool);
    hr_bytes *warnings = &pool->warnings;
    bool any = warnings->size > 0;
    if (any) {
        size_t length = strlen(warnings->data) + 1;
        *is_stall = warnings->data[0] == 's';
        text->size = 0;
        hr_bytes_print(text, "%s", warnings->data + 1);
        warnings->size -= length;
        memmove(warnings->data, warnings->data + length, warnings->size);
    }
    hr_pool_unlock(pool);
    return any;
}

void hr_fetch_stacks(hr_pool *pool, hr_worker_slot *workers, int count) {
    int number = pool->options.launcher.stack_signal;
    int asked = 0;
    for (hr_worker_slot *worker = workers; number && worker < workers + count; worker++) {
        /* Until it opens the source, it may have no handler, and the signal would kill it. */
        if (worker->kind != HR_PROCESS || !hr_worker_is_busy(pool, worker) ||
            hr_worker_status_of(pool, worker)->phase == HR_STARTING)
            continue;
        worker->output.size = 0;
        hr_child_signal(&worker->child, number);
        asked++;
    }
    int64_t start = hr_os_now_ms();
    int64_t received_at = start;
    for (size_t received = 0; asked && hr_os_now_ms() - start < STACK_TIMEOUT_MS;) {
        hr_wait_for_workers(pool, STACK_QUIET_MS);
        size_t total = 0;
        int answered = 0;
        for (hr_worker_slot *worker = workers; worker < workers + count; worker++) {
            total += worker->output.size;
            answered += worker->output.size > 0;
        }
        if (total != received) received_at = hr_os_now_ms();
        received = total;
        if (answered >= asked && hr_os_now_ms() - received_at >= STACK_QUIET_MS) break;
    }
}

void hr_describe_work(hr_pool *pool, const hr_worker_slot *worker, hr_bytes *text) {
    const hr_worker_status *worker_status = hr_worker_status_of(pool, worker);
    int slot = hr_task_table_claim_of(pool->task_table, worker->id);
    if (slot < 0) {
        hr_bytes_print(text,
                       worker_status->phase == HR_READY ? "between batches" : "while starting");
        return;
    }
    hr_job *job = hr_job_retain(pool->posted[slot]);
    int64_t position = worker_status->position;
    hr_bytes_print(text, position == HR_NO_SAMPLE ? "while making " : "while fetching ");
    hr_pool_unlock(pool);
    hr_source_name(pool->source, &job->task, position, text);
    hr_job_release(job);
    hr_pool_lock(pool);
}

void hr_describe_workers(hr_pool *pool, hr_bytes *text) {
    hr_fetch_stacks(pool, pool->workers, pool->n_workers);
    bool is_any_busy = hr_any_worker_is_busy(pool);
    for (hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++) {
        /* If no worker is busy, then one that should be is stopped, or stuck between batches. */
        if (is_any_busy ? !hr_worker_is_busy(pool, worker) : worker->kind != HR_PROCESS) continue;
        hr_bytes_print(text, "\nWorker %d ", worker->id);
        if (worker->kind == HR_PROCESS) hr_bytes_print(text, "(pid %d) ", (int)worker->child.pid);
        hr_bytes_print(text, is_any_busy ? "is held up " : "is waiting or stopped ");
        hr_describe_work(pool, worker, text);
        hr_bytes_print(text, ".%s%s", worker->output.size ? "\n" : "",
                       hr_bytes_text(&worker->output));
        worker->output.size = 0;
        if (worker->kind != HR_THREAD || !pool->source->ops->stack) continue;
        hr_pool_unlock(pool);
        pool->source->ops->stack(pool->source, worker->id, text);
        hr_pool_lock(pool);
    }
}

void hr_pool_report(hr_pool *pool, hr_bytes *text) {
    hr_pool_lock(pool);
    if (hr_supervision_begin(pool, 2 * HR_HEALTH_CHECK_MS)) {
        if (!pool->stopped) hr_describe_workers(pool, text);
        hr_supervision_end(pool);
    }
    hr_pool_unlock(pool);
}
