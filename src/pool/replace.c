/* Checks that a replacement worker would see the same data as the other workers. */
#include "pool/internal.h"

/* Unless the status is HR_OK or HR_INTERRUPTED, the pool has failed and will stop. */
static hr_status verify(hr_pool *pool, const hr_worker_slot *worker, bool spawn) {
    hr_error why;
    hr_pool_unlock(pool);
    hr_status status = pool->options.launcher.verify(pool->source, spawn, &why);
    hr_pool_lock(pool);
    if (status == HR_OK || status == HR_INTERRUPTED) return status;
    const char *loss = worker->loss.size ? worker->loss.data : "A DataLoader worker was lost";
    pool->must_stop = true;
    return hr_fail(&pool->failure, status, "%.400s. It cannot be replaced, since %.600s", loss,
                   why.message);
}

hr_status hr_check_replacement(hr_pool *pool, const hr_worker_slot *worker) {
    if (pool->failure.status != HR_OK) return pool->failure.status;
    if (worker->loss.size == 0 || !pool->options.launcher.verify) return HR_OK;
    return verify(pool, worker, worker->start_mode == HR_START_SPAWN);
}

/* If the consumer does the work of every worker, they all see the same data, even if it changes. */
static bool must_match_processes(const hr_pool *pool) {
    for (const hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++)
        if (worker->start_mode != HR_START_INLINE) return pool->options.launcher.verify != NULL;
    return false;
}

hr_status hr_begin_inline_work(hr_pool *pool, const hr_worker_slot *worker) {
    return must_match_processes(pool) ? verify(pool, worker, false) : HR_OK;
}

hr_status hr_end_inline_work(hr_pool *pool) {
    if (!must_match_processes(pool)) return HR_OK;
    hr_pool_unlock(pool);
    hr_status status = pool->options.launcher.accept_changes(pool->source);
    hr_pool_lock(pool);
    return status;
}
