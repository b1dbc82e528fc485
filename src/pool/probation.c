/* A clean worker has lost whatever state the program set up at run time, so its samples could be
 * silently wrong. It is trusted once some of them equal the consumer's own. */
#include "pool/internal.h"

#include <string.h>

/* The consumer will fetch the witness too: a whole batch, if one is known to be safe there, and
 * otherwise a sample beside the one that has been killing workers. */
static const hr_task *choose_witness(hr_pool *pool, const hr_job *suspect, bool safe_here,
                                     int64_t *witness) {
    *witness = HR_NOWHERE;
    if (safe_here) return &suspect->task;
    if (pool->survivor.iterator && !pool->source->is_stream) return &pool->survivor;
    bool first_is_safe = suspect->lost_at > 0 && !hr_task_omits(&suspect->task, 0);
    *witness = first_is_safe ? 0 : suspect->lost_at + 1; /* the source wraps this around */
    return &suspect->task;
}

void hr_probation_begin(hr_pool *pool, hr_seat *seat, const hr_job *suspect, bool safe_here) {
    if (pool->clean == HR_CLEAN_TRUSTED) return;
    hr_desk_of(pool, seat)->on_probation = true;
    int64_t witness;
    const hr_task *task = choose_witness(pool, suspect, safe_here, &witness);
    seat->probes_the_suspect = safe_here && suspect->went_clean;
    if (hr_job_new(&seat->probe, NULL) != HR_OK) return; /* the next review tries again */
    hr_task *probe = &seat->probe->task;
    if (hr_task_copy(probe, task, NULL) != HR_OK) {
        hr_job_release(seat->probe);
        seat->probe = NULL;
        return;
    }
    probe->kind = HR_TASK_PROBE;
    probe->worker = seat->id;
    probe->witness = witness;
    pool->has_backlog = true;
}

void hr_probation_end(hr_pool *pool, hr_seat *seat) {
    if (seat->probe) {
        hr_withdraw(pool, seat->probe);
        seat->probe->next = pool->trash;
        pool->trash = seat->probe;
        seat->probe = NULL;
    }
    hr_desk_of(pool, seat)->on_probation = false;
    pool->has_backlog = pool->mail_is_due = true;
}

/* Does the probe as the seat's worker would, but in this process. */
static hr_status probe_here(hr_pool *pool, const hr_seat *seat, hr_slab **slab, hr_error *err) {
    const hr_task *task = &seat->probe->task;
    size_t size = HR_TASK_OFFSET + hr_task_size(task);
    HR_TRY(hr_slab_new(size, false, slab, err));
    hr_outcome_of(*slab)->used = size;
    hr_task_write(task, (*slab)->memory.base + HR_TASK_OFFSET);
    hr_desk desk = {.identity = hr_desk_of(pool, seat)->identity};
    desk.identity.kind = HR_INLINE;
    hr_worker worker;
    hr_worker_init(&worker, pool->board, &desk, pool->source, -1);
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
static hr_status judge(hr_pool *pool, const hr_seat *seat, hr_error *doubt) {
    const hr_job *probe = seat->probe;
    if (pool->clean == HR_CLEAN_TRUSTED) return HR_OK;
    if (pool->clean == HR_CLEAN_FUTILE) return hr_fail(doubt, HR_WORKER, "as before");
    if (probe->status != HR_OK)
        return hr_fail(doubt, HR_WORKER, "in it, %.900s", hr_job_report(probe));
    if (hr_begin_inline_work(pool, seat) != HR_OK) return HR_INTERRUPTED;
    hr_slab *slab;
    hr_status status = probe_here(pool, seat, &slab, doubt);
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

hr_status hr_probation_review(hr_pool *pool, hr_seat *seat) {
    if (seat->kind != HR_PROCESS || !hr_desk_of(pool, seat)->on_probation) return HR_OK;
    if (!seat->probe) {
        /* The remedy of an earlier epoch is checked again: the program's state may have changed. */
        hr_queue *queue;
        const hr_job *job = hr_first_job_for(pool, seat, &queue);
        if (pool->clean == HR_CLEAN_TRUSTED)
            hr_probation_end(pool, seat);
        else if (job)
            hr_probation_begin(pool, seat, job, true);
        return HR_OK;
    }
    if (seat->probe->state != HR_FINISHED) return HR_OK;

    hr_error doubt;
    hr_status status = judge(pool, seat, &doubt);
    if (status == HR_INTERRUPTED) return status;
    /* The probe may have moved a stream that keeps its position in itself. */
    if (status != HR_OK || pool->source->is_stream) hr_seat_vacate(pool, seat);
    if (status == HR_OK) {
        pool->clean = HR_CLEAN_TRUSTED;
        hr_probation_end(pool, seat);
    } else {
        hr_give_up_on_clean(pool, seat, doubt.message);
    }
    return hr_fill_seats(pool, false, NULL) == HR_INTERRUPTED ? HR_INTERRUPTED : HR_OK;
}
