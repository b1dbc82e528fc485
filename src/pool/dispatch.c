/* Posting jobs to the task table, and collecting their results. */
#include "pool/internal.h"

static void clear_slot(hr_pool *pool, hr_job *job, bool intact, bool keep_slab) {
    hr_task_table_write(pool->task_table, job->slot, (hr_slot_state){.state = HR_FREE});
    pool->posted[job->slot] = NULL;
    hr_slab_pool_finish(pool->slab_pool, job->slot, intact);
    if (keep_slab) return;
    hr_slab_release(job->slab);
    job->slab = NULL;
}

void hr_take_back(hr_pool *pool, hr_job *job, bool intact) {
    clear_slot(pool, job, intact, false);
    job->state = HR_WAITING;
    pool->has_backlog = true;
}

bool hr_withdraw(hr_pool *pool, hr_job *job) {
    if (job->state != HR_DISPATCHED) return true;
    hr_slot_state slot_state = hr_task_table_read(pool->task_table, job->slot);
    if (slot_state.state != HR_POSTED ||
        !hr_task_table_replace(pool->task_table, job->slot, slot_state, HR_FREE, 0))
        return false;
    hr_take_back(pool, job, true);
    return true;
}

static void add_statistics(hr_pool *pool, hr_worker_slot *worker, const hr_outcome *outcome) {
    hr_statistics *statistics = pool->resources->statistics;
    if (worker->started_at)
        hr_statistics_add_start(statistics, worker->id, worker->started_at,
                                outcome->timing.ready_at);
    worker->started_at = 0;
    hr_statistics_add_task(statistics, worker->id, outcome);
}

static void collect(hr_pool *pool, hr_job *job, hr_worker_slot *worker) {
    hr_error err;
    bool intact = hr_outcome_receive(job->slab, &err) == HR_OK;
    hr_outcome *outcome = hr_outcome_of(job->slab);
    if (worker->kind != HR_PROCESS) job->owned = outcome->owned;
    job->state = HR_FINISHED;
    job->status = outcome->status;
    job->made_by = worker->id;
    if (intact) add_statistics(pool, worker, outcome);
    if (!intact) {
        hr_job_fail(job, &err);
    } else if (job->status != HR_OK && job->status != HR_END) {
        outcome->error.status = job->status;
        hr_job_fail(job, &outcome->error);
    }
    clear_slot(pool, job, intact, job->status == HR_OK && job->task.kind != HR_TASK_LOAD);
    if (job->task.kind != HR_TASK_VALIDATE) worker->has_published = true;
    pool->finished_jobs++;
    hr_note_recovery(pool, worker, job);
}

/* Sends the job's slab to each worker that may take it and lacks it, and wakes one of them. */
static void announce(hr_pool *pool, const hr_job *job) {
    bool for_any = job->task.worker == HR_ANY_WORKER;
    hr_worker_slot *first = &pool->workers[for_any ? 0 : job->task.worker];
    hr_worker_slot *end = for_any ? pool->workers + pool->n_workers : first + 1;
    bool woken = false;
    for (hr_worker_slot *worker = first; worker < end; worker++) {
        if (worker->kind == HR_PROCESS && worker->sent[job->slot] != job->slab->serial) {
            hr_message message = {HR_MESSAGE_SLAB, job->slot, job->slab->serial};
            if (hr_send_to_worker(pool, worker, message, job->slab->memory.fd))
                worker->sent[job->slot] = message.serial;
        } else if (!woken && !(for_any && hr_worker_status_of(pool, worker)->in_validation)) {
            woken = hr_wake_worker(pool, worker);
        }
    }
}

static bool post(hr_pool *pool, hr_job *job) {
    size_t size = HR_TASK_OFFSET + hr_task_size(&job->task);
    if (hr_slab_pool_take(pool->slab_pool, size, &job->slot, &pool->slab_error) != HR_OK ||
        job->slot < 0)
        return false;
    job->slab = pool->slab_pool->slots[job->slot].slab;
    hr_outcome_of(job->slab)->used = size;
    hr_task_write(&job->task, job->slab->memory.base + HR_TASK_OFFSET);
    job->state = HR_DISPATCHED;
    pool->posted[job->slot] = job;
    hr_task_slot *slot = hr_task_table_slot(pool->task_table, job->slot);
    atomic_store_explicit(&slot->serial, job->slab->serial, memory_order_relaxed);
    atomic_store_explicit(&slot->address, job->slab, memory_order_relaxed);
    hr_task_table_post(pool->task_table, job->slot, job->task.worker);
    announce(pool, job);
    return true;
}

static bool needs(const hr_job *job, int64_t chunk) {
    const int64_t *chunks = hr_task_numbers(&job->task, HR_NEEDS);
    for (size_t i = 0; i < hr_task_count(&job->task, HR_NEEDS); i++)
        if (chunks[i] == chunk) return true;
    return false;
}

/* Whether the job's chunks are loaded. If one of them failed to load, the job fails too. */
static bool has_chunks(const hr_queue *queue, hr_job *job) {
    for (const hr_job *load = queue->jobs; load && load != job; load = load->next) {
        if (load->task.kind != HR_TASK_LOAD || !needs(job, load->task.chunk)) continue;
        if (load->state != HR_FINISHED) return false;
        if (load->status == HR_OK) continue;
        hr_error err;
        (void)hr_fail(&err, load->status, "%s", hr_job_report(load));
        err.os_error = load->os_error;
        hr_job_fail(job, &err);
        return false;
    }
    return true;
}

static bool is_ready(hr_pool *pool, hr_queue *queue, hr_job *job) {
    int worker = job->task.worker;
    if (worker != HR_ANY_WORKER && pool->task_table->statuses[worker].in_validation) return false;
    if (pool->source->is_stream && !hr_stream_prepare(queue, job)) return false;
    return hr_task_count(&job->task, HR_NEEDS) == 0 || has_chunks(queue, job);
}

/* Posts the oldest jobs first and stops when the slots run out, so that each worker gets its jobs
 * in order. */
static void post_waiting(hr_pool *pool) {
    pool->has_backlog = false;
    pool->slab_error.status = HR_OK;
    for (hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers; worker++)
        if (worker->validation_job && worker->validation_job->state == HR_WAITING &&
            !post(pool, worker->validation_job))
            goto full;
    for (hr_queue *queue = pool->queues; queue; queue = queue->next) {
        for (hr_job *job = queue->jobs; job; job = job->next) {
            if (job->state != HR_WAITING) continue;
            if (!is_ready(pool, queue, job))
                pool->has_backlog = true;
            else if (!post(pool, job))
                goto full;
        }
    }
    return;
full:
    pool->has_backlog = true;
}

void hr_dispatch(hr_pool *pool) {
    if (!pool->slab_pool) return;
    uint64_t finished = pool->finished_jobs;
    for (int slot = 0; slot < pool->task_table->n_slots; slot++) {
        if (!pool->posted[slot]) continue;
        hr_slot_state slot_state = hr_task_table_read(pool->task_table, slot);
        if (slot_state.state == HR_DONE)
            collect(pool, pool->posted[slot], &pool->workers[slot_state.worker]);
    }
    if (finished != pool->finished_jobs) pthread_cond_broadcast(&pool->changed);
    if (pool->must_stop) return;
    if (pool->must_resend) {
        pool->must_resend = false;
        pool->send_error.status = HR_OK;
        for (int slot = 0; slot < pool->task_table->n_slots; slot++)
            if (pool->posted[slot]) announce(pool, pool->posted[slot]);
    }
    if (pool->has_backlog) post_waiting(pool);
}

hr_job *hr_first_job_for(hr_pool *pool, const hr_worker_slot *worker, hr_queue **queue) {
    hr_job *unaddressed = NULL;
    for (hr_queue *each = pool->queues; each; each = each->next) {
        for (hr_job *job = each->jobs; job && !each->closed; job = job->next) {
            if (job->state >= HR_FINISHED) continue;
            if (job->task.worker == worker->id) {
                *queue = each;
                return job;
            }
            bool is_free = job->state == HR_WAITING ||
                           hr_task_table_read(pool->task_table, job->slot).state == HR_POSTED;
            if (!unaddressed && job->task.worker == HR_ANY_WORKER && is_free) {
                *queue = each;
                unaddressed = job;
            }
        }
    }
    return unaddressed;
}
