/* A clean worker has lost whatever state the program set up at run time, so its samples could be
 * silently wrong. It is trusted once some of them equal the consumer's own. */
#include "pool/internal.h"

#include <string.h>

/* The consumer will fetch the test sample too: a whole batch, if one is known to be safe there, and
 * otherwise a sample beside the one that has been killing workers. */
static const hr_task *choose_test_sample(hr_pool *pool, const hr_job *suspect, bool safe_here,
                                         int64_t *test_sample) {
    *test_sample = HR_NOWHERE;
    if (safe_here) return &suspect->task;
    if (pool->survivor.iterator && !pool->source->is_stream) return &pool->survivor;
    bool first_is_safe = suspect->lost_at > 0 && !hr_task_omits(&suspect->task, 0);
    *test_sample = first_is_safe ? 0 : suspect->lost_at + 1; /* the source wraps this around */
    return &suspect->task;
}

void hr_validation_begin(hr_pool *pool, hr_worker_slot *worker_slot, const hr_job *suspect,
                         bool safe_here) {
    if (pool->clean == HR_CLEAN_TRUSTED) return;
    hr_worker_status_of(pool, worker_slot)->in_validation = true;
    int64_t test_sample;
    const hr_task *task = choose_test_sample(pool, suspect, safe_here, &test_sample);
    worker_slot->probes_the_suspect = safe_here && suspect->went_clean;
    if (hr_job_new(&worker_slot->probe, NULL) != HR_OK) return; /* the next review tries again */
    hr_task *probe = &worker_slot->probe->task;
    if (hr_task_copy(probe, task, NULL) != HR_OK) {
        hr_job_release(worker_slot->probe);
        worker_slot->probe = NULL;
        return;
    }
    probe->kind = HR_TASK_PROBE;
    probe->worker = worker_slot->id;
    probe->test_sample = test_sample;
    pool->has_backlog = true;
}

void hr_validation_end(hr_pool *pool, hr_worker_slot *worker_slot) {
    if (worker_slot->probe) {
        hr_withdraw(pool, worker_slot->probe);
        worker_slot->probe->next = pool->trash;
        pool->trash = worker_slot->probe;
        worker_slot->probe = NULL;
    }
    hr_worker_status_of(pool, worker_slot)->in_validation = false;
    pool->has_backlog = pool->message_is_due = true;
}

/* Does the probe as the worker slot's worker would, but in this process. */
static hr_status probe_here(hr_pool *pool, const hr_worker_slot *worker_slot, hr_slab **slab,
                            hr_error *err) {
    const hr_task *task = &worker_slot->probe->task;
    size_t size = HR_TASK_OFFSET + hr_task_size(task);
    HR_TRY(hr_slab_new(size, false, slab, err));
    hr_outcome_of(*slab)->used = size;
    hr_task_write(task, (*slab)->memory.base + HR_TASK_OFFSET);
    hr_worker_status worker_status = {.identity = hr_worker_status_of(pool, worker_slot)->identity};
    worker_status.identity.kind = HR_INLINE;
    hr_worker worker;
    hr_worker_init(&worker, pool->task_table, &worker_status, pool->source, -1);
    hr_pool_unlock(pool);
    hr_status status = hr_worker_do(&worker, *slab);
    hr_worker_close(&worker);
    hr_pool_lock(pool);
    return status;
}

static bool same_digest(const hr_slab *ours, const hr_slab *theirs) {
    hr_span a = hr_outcome_of(ours)->root;
    hr_span b = hr_outcome_of(theirs)->root;
    return a.size == b.size &&
           memcmp(ours->memory.base + a.offset, theirs->memory.base + b.offset, a.size) == 0;
}

/* HR_OK for a worker that can be trusted; HR_INTERRUPTED; or the reason for doubt. */
static hr_status judge(hr_pool *pool, const hr_worker_slot *worker_slot, hr_error *doubt) {
    const hr_job *probe = worker_slot->probe;
    if (pool->clean == HR_CLEAN_TRUSTED) return HR_OK;
    if (pool->clean == HR_CLEAN_FUTILE) return hr_fail(doubt, HR_WORKER, "as before");
    if (probe->status != HR_OK)
        return hr_fail(doubt, HR_WORKER, "in it, %.900s", hr_job_report(probe));
    if (hr_begin_inline_work(pool, worker_slot) != HR_OK) return HR_INTERRUPTED;
    hr_slab *slab;
    hr_status status = probe_here(pool, worker_slot, &slab, doubt);
    if (status != HR_INTERRUPTED && hr_end_inline_work(pool) != HR_OK) status = HR_INTERRUPTED;
    if (status == HR_OK && hr_outcome_of(slab)->status != HR_OK)
        status = hr_fail(doubt, HR_WORKER, "it cannot be checked, since here %.900s",
                         hr_outcome_of(slab)->error.message);
    if (status == HR_OK && !same_digest(slab, probe->slab))
        status = hr_fail(doubt, HR_WORKER,
                         "its sample differs from this process's, so it lacks some state");
    hr_slab_release(slab);
    return status;
}

hr_status hr_validation_review(hr_pool *pool, hr_worker_slot *worker_slot) {
    if (worker_slot->kind != HR_PROCESS || !hr_worker_status_of(pool, worker_slot)->in_validation)
        return HR_OK;
    if (!worker_slot->probe) {
        /* The remedy of an earlier epoch is checked again: the program's state may have changed. */
        hr_queue *queue;
        const hr_job *job = hr_first_job_for(pool, worker_slot, &queue);
        if (pool->clean == HR_CLEAN_TRUSTED)
            hr_validation_end(pool, worker_slot);
        else if (job)
            hr_validation_begin(pool, worker_slot, job, true);
        return HR_OK;
    }
    if (worker_slot->probe->state != HR_FINISHED) return HR_OK;

    hr_error doubt;
    hr_status status = judge(pool, worker_slot, &doubt);
    if (status == HR_INTERRUPTED) return status;
    /* The probe may have moved a stream that keeps its position in itself. */
    if (status != HR_OK || pool->source->is_stream) hr_worker_slot_vacate(pool, worker_slot);
    if (status == HR_OK) {
        pool->clean = HR_CLEAN_TRUSTED;
        hr_validation_end(pool, worker_slot);
    } else {
        hr_give_up_on_clean(pool, worker_slot, doubt.message);
    }
    return hr_fill_worker_slots(pool, false, NULL) == HR_INTERRUPTED ? HR_INTERRUPTED : HR_OK;
}
