/* Validates a worker that was spawned in place of a forked one. It lacks any state that the program
 * set up at run time, so its samples could be silently wrong. It is accepted once some of its
 * samples equal those that the consumer fetches. */
#include "pool/internal.h"

#include <string.h>

/* The consumer will fetch the same samples, so they must not crash it. Chooses a whole batch if one
 * is known to be safe, and otherwise a sample next to the one that kills workers. */
static const hr_task *choose_test_sample(hr_pool *pool, const hr_job *failed_job,
                                         bool is_safe_in_consumer, int64_t *test_sample) {
    *test_sample = HR_NO_SAMPLE;
    if (is_safe_in_consumer) return &failed_job->task;
    if (pool->safe_task.iterator && !pool->source->is_stream) return &pool->safe_task;
    bool first_is_safe = failed_job->lost_at > 0 && !hr_task_omits(&failed_job->task, 0);
    *test_sample = first_is_safe ? 0 : failed_job->lost_at + 1; /* the source wraps this around */
    return &failed_job->task;
}

void hr_validation_begin(hr_pool *pool, hr_worker_slot *worker, const hr_job *failed_job,
                         bool is_safe_in_consumer) {
    if (pool->spawn_verdict == HR_SPAWN_VALIDATED) return;
    hr_worker_status_of(pool, worker)->in_validation = true;
    int64_t test_sample;
    const hr_task *task = choose_test_sample(pool, failed_job, is_safe_in_consumer, &test_sample);
    worker->validates_failed_job = is_safe_in_consumer && failed_job->tries_spawn;
    /* If memory runs out, the next review tries again. */
    if (hr_job_new(&worker->validation_job, NULL) != HR_OK) return;
    hr_task *validation = &worker->validation_job->task;
    if (hr_task_copy(validation, task, NULL) != HR_OK) {
        hr_job_release(worker->validation_job);
        worker->validation_job = NULL;
        return;
    }
    validation->kind = HR_TASK_VALIDATE;
    validation->worker = worker->id;
    validation->test_sample = test_sample;
    pool->has_backlog = true;
}

void hr_validation_end(hr_pool *pool, hr_worker_slot *worker) {
    if (worker->validation_job) {
        hr_withdraw(pool, worker->validation_job);
        worker->validation_job->next = pool->jobs_to_free;
        pool->jobs_to_free = worker->validation_job;
        worker->validation_job = NULL;
    }
    hr_worker_status_of(pool, worker)->in_validation = false;
    pool->has_backlog = pool->must_resend = true;
}

/* Does the validation task in the consumer, with the worker's identity. */
static hr_status fetch_in_consumer(hr_pool *pool, const hr_worker_slot *worker, hr_slab **slab,
                                   hr_error *err) {
    const hr_task *task = &worker->validation_job->task;
    size_t size = HR_TASK_OFFSET + hr_task_size(task);
    HR_TRY(hr_slab_new(size, false, slab, err));
    hr_outcome_of(*slab)->used = size;
    hr_task_write(task, (*slab)->memory.base + HR_TASK_OFFSET);
    hr_worker_status worker_status = {.identity = hr_worker_status_of(pool, worker)->identity};
    worker_status.identity.kind = HR_INLINE;
    hr_worker local;
    hr_worker_init(&local, pool->task_table, &worker_status, pool->source, -1);
    hr_pool_unlock(pool);
    hr_status status = hr_worker_do(&local, *slab);
    hr_worker_close(&local);
    hr_pool_lock(pool);
    return status;
}

static bool same_digest(const hr_slab *ours, const hr_slab *theirs) {
    hr_span a = hr_outcome_of(ours)->root;
    hr_span b = hr_outcome_of(theirs)->root;
    return a.size == b.size &&
           memcmp(ours->memory.base + a.offset, theirs->memory.base + b.offset, a.size) == 0;
}

/* Returns HR_OK if the worker's samples are right, HR_INTERRUPTED, or a failure with the reason. */
static hr_status check_result(hr_pool *pool, const hr_worker_slot *worker, hr_error *reason) {
    const hr_job *validation = worker->validation_job;
    if (pool->spawn_verdict == HR_SPAWN_VALIDATED) return HR_OK;
    if (pool->spawn_verdict == HR_SPAWN_REJECTED)
        return hr_fail(reason, HR_WORKER, "it was rejected earlier");
    if (validation->status != HR_OK)
        return hr_fail(reason, HR_WORKER, "it failed: %.900s", hr_job_report(validation));
    if (hr_begin_inline_work(pool, worker) != HR_OK) return HR_INTERRUPTED;
    hr_slab *slab;
    hr_status status = fetch_in_consumer(pool, worker, &slab, reason);
    if (status != HR_INTERRUPTED && hr_end_inline_work(pool) != HR_OK) status = HR_INTERRUPTED;
    if (status == HR_OK && hr_outcome_of(slab)->status != HR_OK)
        status = hr_fail(reason, HR_WORKER,
                         "it cannot be checked, because the training process failed: %.900s",
                         hr_outcome_of(slab)->error.message);
    if (status == HR_OK && !same_digest(slab, validation->slab))
        status = hr_fail(reason, HR_WORKER,
                         "its sample differs from the training process's, so it lacks some state");
    hr_slab_release(slab);
    return status;
}

hr_status hr_validation_review(hr_pool *pool, hr_worker_slot *worker) {
    if (worker->kind != HR_PROCESS || !hr_worker_status_of(pool, worker)->in_validation)
        return HR_OK;
    if (!worker->validation_job) {
        /* A fallback from an earlier epoch is validated again, because the program's state may have
         * changed. */
        hr_queue *queue;
        const hr_job *job = hr_first_job_for(pool, worker, &queue);
        if (pool->spawn_verdict == HR_SPAWN_VALIDATED)
            hr_validation_end(pool, worker);
        else if (job)
            hr_validation_begin(pool, worker, job, true);
        return HR_OK;
    }
    if (worker->validation_job->state != HR_FINISHED) return HR_OK;

    hr_error reason;
    hr_status status = check_result(pool, worker, &reason);
    if (status == HR_INTERRUPTED) return status;
    /* The validation task may have advanced a stream that stores its own position. */
    if (status != HR_OK || pool->source->is_stream) hr_worker_slot_stop(pool, worker);
    if (status == HR_OK) {
        pool->spawn_verdict = HR_SPAWN_VALIDATED;
        hr_validation_end(pool, worker);
    } else {
        hr_reject_spawn(pool, worker, reason.message);
    }
    return hr_start_missing_workers(pool, false, NULL) == HR_INTERRUPTED ? HR_INTERRUPTED : HR_OK;
}
