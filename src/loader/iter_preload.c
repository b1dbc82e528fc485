/* The work that an iterator does for the next epoch. See preload.h. */
#include "loader/iter_state.h"

enum {
    /* A loop that takes this many steps in a row, each this long, leaves workers time for the next
     * epoch. Any other loop would only be slowed by work that may never be used. */
    LEAST_LONG_STEPS = 3,
    LONG_STEP_NS = 1000000,
};

/* Once the epoch has no more tasks, the free places go to the next epoch. One batch for each worker
 * is enough to start that without a wait. A failure only ends this work. */
hr_status hr_iter_submit_early_tasks(hr_iter *iter, int wanted) {
    const hr_preload *preload = iter->preload;
    if (!iter->plan_has_ended || !preload || !preload->looks_ahead) return HR_OK;
    int most = hr_pool_get_options(iter->pool)->workers;
    hr_plan *plan = iter->plan;
    if (!iter->is_in_next_epoch &&
        !(plan->ops->enter_next_epoch && plan->ops->enter_next_epoch(plan)))
        iter->early_batches = most;
    iter->is_in_next_epoch = true;
    while (iter->early_batches < most && iter->in_flight + iter->early_batches < wanted) {
        hr_job *job;
        hr_error err;
        if (hr_job_new(&job, &err) != HR_OK) break;
        job->task.sequence = iter->planned + iter->early_batches;
        job->task.dataset_epoch = iter->options.dataset_epoch;
        plan->pool_is_busy = hr_queue_fills_pool(iter->queue);
        hr_status status = plan->ops->next(plan, &job->task, &err);
        bool is_wanted = status == HR_OK;
        if (is_wanted && job->task.kind == HR_TASK_BATCH) {
            iter->early_batches++;
            is_wanted = preload->options.makes_batches &&
                        hr_bytes_append(&iter->early_jobs, (const void *)&job, sizeof(hr_job *),
                                        NULL) == HR_OK;
        }
        if (is_wanted)
            hr_queue_submit(iter->queue, job);
        else
            hr_job_release(job);
        if (status == HR_INTERRUPTED) return status;
        if (status == HR_TIMEOUT) break;
        if (status != HR_OK) iter->early_batches = most;
    }
    return HR_OK;
}

/* Moves the early batches that are finished to the preload. The next iterator makes again any that
 * failed or skipped a row, so that it reports them as its own options say. */
void hr_iter_keep_early_batches(hr_iter *iter) {
    hr_job **jobs = (hr_job **)iter->early_jobs.data;
    for (size_t i = 0; i < iter->early_jobs.size / sizeof(hr_job *); i++) {
        hr_job *job = jobs[i];
        if (!job || !hr_queue_pop_finished(iter->queue, job)) continue;
        jobs[i] = NULL;
        hr_owned_ptr_drop(&job->task.owned);
        const hr_outcome *outcome = job->status == HR_OK ? hr_outcome_of(job->slab) : NULL;
        if (outcome && outcome->has_nodes && !outcome->skips.size &&
            hr_queue_lend(iter->queue, job, NULL) == HR_OK)
            hr_preload_add_batch(iter->preload, job);
        hr_job_release(job);
    }
}

static bool may_look_ahead(const hr_iter *iter) {
    return iter->preload && iter->options.ordered && hr_iter_prefetches(iter);
}

void hr_iter_time_step(hr_iter *iter) {
    iter->long_steps = iter->step_ns >= LONG_STEP_NS ? iter->long_steps + 1 : 0;
    iter->step_ns = 0;
    if (iter->long_steps < LEAST_LONG_STEPS) return;
    iter->long_steps = 0;
    if (may_look_ahead(iter)) iter->preload->looks_ahead = true;
}

/* Without memory for a preload, the iterator does without. */
void hr_iter_begin_preload(hr_iter *iter) {
    hr_preload *previous = iter->options.previous;
    iter->preload = hr_preload_new(hr_pool_resources(iter->pool), &iter->options.preload);
    if (may_look_ahead(iter) && previous) iter->preload->looks_ahead = previous->looks_ahead;
    if (iter->preload && iter->options.lazy_source)
        hr_plan_chunks_preload(iter->plan, previous, iter->preload);
}
