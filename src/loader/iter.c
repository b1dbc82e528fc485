#include "batch/batch.h"
#include "loader/iter_state.h"

#include <inttypes.h>
#include <stdlib.h>

/* Plans tasks until `wanted` batches are in flight. */
static hr_status submit_tasks(hr_iter *iter, int wanted, hr_error *err) {
    while (!iter->plan_has_ended && iter->in_flight < wanted) {
        hr_job *job;
        HR_TRY(hr_job_new(&job, err));
        job->task.sequence = iter->planned;
        iter->plan->pool_is_busy = hr_queue_fills_pool(iter->queue);
        hr_error failure;
        int64_t began_at = hr_os_now_ns();
        hr_status status = iter->plan->ops->next(iter->plan, &job->task, &failure);
        iter->call.sampling += hr_os_now_ns() - began_at;
        if (status == HR_END || status == HR_TIMEOUT || status == HR_INTERRUPTED) {
            hr_job_release(job);
            iter->plan_has_ended = status == HR_END;
            return status == HR_INTERRUPTED ? status : HR_OK;
        }
        if (status != HR_OK) hr_job_fail(job, &failure);
        job->task.dataset_epoch = iter->options.dataset_epoch;
        if (job->task.kind == HR_TASK_BATCH) {
            if (iter->options.in_turn && job->task.worker == HR_ANY_WORKER)
                job->task.worker =
                    (int32_t)(iter->planned % hr_pool_get_options(iter->pool)->workers);
            if (status == HR_OK && iter->options.previous)
                hr_preload_take_batch(iter->options.previous, job);
            iter->planned++;
            iter->in_flight++;
        }
        hr_queue_submit(iter->queue, job);
    }
    return HR_OK;
}

void hr_iter_enter(hr_iter *iter) {
    iter->unpacking_at = 0;
    if (iter->pool) hr_pool_adopt(iter->pool);
    if (iter->pool && hr_pool_is_usable(iter->pool))
        iter->call = hr_statistics_enter(iter->statistics);
    if (iter->call.began_at && iter->left_at) iter->step_ns += iter->call.began_at - iter->left_at;
}

void hr_iter_leave(hr_iter *iter) {
    if (!iter->call.began_at) return;
    int64_t now = iter->left_at = hr_os_now_ns();
    if (iter->unpacking_at) iter->call.unpacking = now - iter->unpacking_at;
    hr_statistics_leave(iter->statistics, &iter->call, now);
    iter->call.began_at = 0;
    if (!iter->pool) hr_statistics_pause(iter->statistics);
}

hr_status hr_iter_new(hr_pool *pool, hr_plan *plan, const hr_iter_options *options, hr_iter **out,
                      hr_error *err) {
    *out = NULL;
    if (options->lazy_source) {
        hr_resources_keep_buffers(hr_pool_resources(pool));
        int early_loads = (hr_pool_get_options(pool)->workers + 1) / 2;
        HR_TRY(hr_plan_chunks(plan, options->lazy_source, early_loads, &plan, err));
    }
    hr_iter *iter = malloc(sizeof *iter);
    if (!iter) {
        plan->ops->destroy(plan);
        return hr_fail_memory(err, "an iterator");
    }
    *iter = (hr_iter){.refs = 1, .options = *options, .pool = hr_pool_retain(pool), .plan = plan};
    if (options->preload.key) hr_iter_begin_preload(iter);
    iter->statistics = hr_statistics_retain(hr_pool_statistics(pool));
    hr_statistics_pause(iter->statistics);
    hr_iter_enter(iter);
    hr_status status = hr_queue_open(pool, options->ordered, &iter->queue, err);
    if (status == HR_OK && hr_iter_prefetches(iter))
        status = submit_tasks(iter, hr_pool_max_in_flight(pool), err);
    iter->options.previous = NULL;
    hr_iter_leave(iter);
    /* Frameworks may validate before they take the first batch. */
    hr_statistics_pause(iter->statistics);
    if (status == HR_OK)
        *out = iter;
    else
        hr_iter_release(iter);
    return status;
}

static bool is_wholly_skipped(const hr_job *job) {
    if (job->status != HR_OK) return false;
    const hr_outcome *outcome = hr_outcome_of(job->slab);
    return outcome->rows == 0 && outcome->skips.size && !outcome->root.size && !job->owned.object;
}

static void fail_for_want_of_rows(const hr_iter *iter, hr_job *job) {
    job->status = HR_DATA;
    hr_bytes_print(&job->report,
                   "every sample of a batch has failed, and without it this rank would fall out of "
                   "step with the others; the last, %s",
                   hr_bytes_text(&iter->last_skip));
}

static hr_status give_up_skipping(hr_iter *iter, const char *which, hr_error *err) {
    hr_iter_close(iter, false);
    return hr_fail(err, HR_DATA, "%s has failed, so skipping will not help; the last, %.900s",
                   which, hr_bytes_text(&iter->last_skip));
}

/* Waits one round, within what is left of the timeout. */
static hr_status wait_a_while(hr_iter *iter, int64_t timeout_ms, int64_t *spent_ms, hr_error *err) {
    int64_t left = timeout_ms < 0 ? HR_HEALTH_CHECK_MS : timeout_ms - *spent_ms;
    hr_waited waited;
    hr_status status = hr_queue_wait(
        iter->queue, left < HR_HEALTH_CHECK_MS ? (int)left : HR_HEALTH_CHECK_MS, &waited, err);
    const hr_listener *listener = &iter->options.listener;
    if (status == HR_OK && waited.signalled && !listener->check) status = HR_INTERRUPTED;
    if (status == HR_OK && listener->check) status = listener->check(listener->context);
    *spent_ms = waited.progressed && iter->options.timeout_is_for_any ? 0 : *spent_ms + waited.ms;
    if (status == HR_OK && left == 0 && !waited.progressed) return HR_TIMEOUT;
    return status;
}

static hr_status wait_for_front(hr_iter *iter, int64_t timeout_ms, int64_t *spent_ms, hr_job **job,
                                hr_error *err) {
    if (hr_queue_needs_supervision(iter->queue))
        HR_TRY(hr_queue_wait(iter->queue, 0, &(hr_waited){0}, err));
    for (;;) {
        *job = hr_queue_front(iter->queue);
        HR_TRY(hr_iter_report_warnings(iter));
        if (*job) return HR_OK;
        HR_TRY(wait_a_while(iter, timeout_ms, spent_ms, err));
    }
}

static void end_epoch(hr_iter *iter) {
    if (iter->plan->ops->ended) iter->plan->ops->ended(iter->plan);
    int64_t ending_at = hr_os_now_ns();
    hr_iter_close(iter, false);
    iter->call.starting += hr_os_now_ns() - ending_at;
}

static hr_status wait_for_batch(hr_iter *iter, int64_t timeout_ms, hr_job **job, hr_error *err) {
    for (int64_t spent_ms = 0; iter->pool; hr_iter_advance(iter, *job)) {
        if (hr_pool_is_inherited(iter->pool))
            return hr_fail(err, HR_INVALID,
                           "this iterator belongs to the process that made it; after a fork, "
                           "start a new iterator from the loader");
        if (!hr_pool_is_usable(iter->pool))
            return hr_fail(err, HR_INVALID, "the loader has been closed");
        if (iter->skips_in_a_row >= MOST_SKIPS_IN_A_ROW)
            return give_up_skipping(iter, "a long run of samples", err);
        int most_in_flight = hr_pool_max_in_flight(iter->pool);
        HR_TRY(submit_tasks(iter, most_in_flight, err));
        if (iter->in_flight == 0) {
            HR_TRY(hr_iter_report_warnings(iter));
            /* A stream may have been taken up near its end, and says itself if it only fails. */
            if (iter->last_skip.size && !iter->any_row_came &&
                !hr_pool_source(iter->pool)->is_stream)
                return give_up_skipping(iter, "every sample", err);
            end_epoch(iter);
            break;
        }
        HR_TRY(wait_for_front(iter, timeout_ms, &spent_ms, job, err));
        if ((*job)->status == HR_OK) HR_TRY(hr_iter_review(iter, *job));
        if (iter->plan->keeps_step && is_wholly_skipped(*job)) fail_for_want_of_rows(iter, *job);
        if ((*job)->status == HR_END || is_wholly_skipped(*job)) continue;
        /* Its successor goes out first, so that workers do not wait while this one is unpacked. */
        if (hr_iter_prefetches(iter)) HR_TRY(submit_tasks(iter, most_in_flight + 1, err));
        HR_TRY(hr_iter_submit_early_tasks(iter, most_in_flight + 1));
        iter->unpacking_at = hr_os_now_ns();
        return HR_OK;
    }
    *job = NULL;
    return HR_END;
}

hr_status hr_iter_wait(hr_iter *iter, int64_t timeout_ms, hr_job **job, hr_error *err) {
    hr_status status = wait_for_batch(iter, timeout_ms, job, err);
    hr_status failure = status != HR_OK && iter->pool ? hr_pool_failure(iter->pool, err) : HR_OK;
    if (failure == HR_OK) return status;
    hr_iter_close(iter, false);
    return failure;
}

hr_job *hr_iter_peek(hr_iter *iter) {
    /* After the epoch's last batch, the queue has only those of the next epoch. */
    bool has_more = iter->in_flight && iter->pool && hr_pool_is_usable(iter->pool);
    hr_job *job = has_more ? hr_queue_front(iter->queue) : NULL;
    iter->unpacking_at = hr_os_now_ns();
    return job && job->status == HR_OK && !is_wholly_skipped(job) ? job : NULL;
}

bool hr_iter_is_complete(const hr_iter *iter) {
    return iter->plan_has_ended && iter->in_flight == 0;
}

hr_status hr_iter_lend(hr_iter *iter, hr_job *job, hr_error *err) {
    return hr_queue_lend(iter->queue, job, err);
}

void hr_iter_advance(hr_iter *iter, hr_job *job) {
    if (job->status == HR_OK && hr_outcome_of(job->slab)->rows > 0) {
        iter->call.batches++;
        iter->call.rows += hr_outcome_of(job->slab)->rows;
        iter->any_row_came = true;
        iter->skips_in_a_row = 0;
    }
    iter->skips_told = iter->slowest_told = 0;
    iter->in_flight--;
    hr_iter_time_step(iter);
    hr_queue_pop(iter->queue, job);
    if (iter->plan->ops->delivered) iter->plan->ops->delivered(iter->plan, &job->task, job->status);
    bool fatal = job->is_fatal;
    hr_job_release(job);
    if (fatal) {
        hr_iter_close(iter, false);
    } else if (iter->queue && hr_iter_is_complete(iter)) {
        hr_iter_keep_early_batches(
            iter); /* a loop that counts its batches may not close the iterator */
        if (iter->preload && hr_pool_is_usable(iter->pool)) hr_preload_store(iter->preload);
        hr_queue_trim(iter->queue);
    }
}

void hr_iter_report(hr_iter *iter, hr_bytes *text) {
    if (iter->pool) hr_pool_report(iter->pool, text);
}

static hr_status deliver(hr_iter *iter, int64_t timeout_ms, hr_batch **out, hr_error *err) {
    hr_job *job;
    hr_status status = hr_iter_wait(iter, timeout_ms, &job, err);
    if (status == HR_TIMEOUT) {
        iter->text.size = 0;
        hr_iter_report(iter, &iter->text);
        return hr_fail(err, status, "no batch came in %" PRId64 " ms.%.900s", timeout_ms,
                       hr_bytes_text(&iter->text));
    }
    if (status == HR_END) return hr_fail(err, status, "the epoch is over");
    if (status == HR_INTERRUPTED) return hr_fail(err, status, "interrupted by a signal");
    if (status != HR_OK) return status;

    if (job->status == HR_OK) {
        HR_TRY(hr_iter_lend(iter, job, err));
        HR_TRY(hr_batch_new(job->slab, hr_outcome_of(job->slab), hr_pool_source(iter->pool)->schema,
                            out, err));
        hr_batch_take_row_numbers(*out, &job->task);
    } else {
        status = hr_fail(err, job->status, "%s", hr_job_report(job));
        if (err) err->os_error = job->os_error;
    }
    hr_iter_advance(iter, job);
    return status;
}

hr_status hr_iter_next(hr_iter *iter, int64_t timeout_ms, hr_batch **out, hr_error *err) {
    if (out) *out = NULL;
    if (!iter || !out) return hr_fail(err, HR_INVALID, "hr_iter_next needs iter and out");
    hr_iter_enter(iter);
    hr_status status = deliver(iter, timeout_ms, out, err);
    hr_iter_leave(iter);
    return status;
}

void hr_iter_close(hr_iter *iter, bool hurry) {
    hr_pool *pool = iter->pool;
    if (!pool) return;
    iter->pool = NULL;
    if (iter->plan->ops->cancel) iter->plan->ops->cancel(iter->plan);
    hr_statistics_pause(iter->statistics);
    bool keeps_preload = iter->preload && iter->queue && hr_pool_is_usable(pool);
    if (keeps_preload) hr_iter_keep_early_batches(iter);
    if (iter->queue) hr_queue_close(iter->queue);
    iter->queue = NULL;
    if (!hr_pool_get_options(pool)->persistent) hr_pool_stop(pool, hurry);
    if (keeps_preload) hr_preload_store(iter->preload); /* with the loads that have just ended */
    hr_pool_release(pool, hurry);
    iter->plan->ops->destroy(iter->plan);
    iter->plan = NULL;
    hr_preload_release(iter->preload);
    iter->preload = NULL;
}

hr_iter *hr_iter_retain(hr_iter *iter) {
    hr_refs_add(&iter->refs);
    return iter;
}

void hr_iter_release(hr_iter *iter) {
    if (!iter || !hr_refs_drop(&iter->refs)) return;
    hr_iter_close(iter, false);
    hr_statistics_release(iter->statistics);
    hr_bytes_free(&iter->early_jobs);
    hr_bytes_free(&iter->last_skip);
    hr_bytes_free(&iter->text);
    free(iter);
}
