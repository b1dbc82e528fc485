/* One iterator's jobs, from submission to delivery. */
#include "os/clock.h"
#include "pool/idle.h"
#include "pool/internal.h"

#include <stdlib.h>

static int count_streams(const hr_pool *pool) {
    return pool->source->is_stream ? pool->n_workers : 0;
}

hr_status hr_queue_open(hr_pool *pool, bool ordered, hr_queue **out, hr_error *err) {
    hr_queue *queue =
        malloc(sizeof *queue + (size_t)count_streams(pool) * sizeof(hr_worker_stream));
    *out = queue;
    if (!queue) return hr_fail_memory(err, "an iterator");
    hr_pool_lock(pool);
    *queue = (hr_queue){.pool = pool, .id = ++pool->last_queue, .ordered = ordered};
    for (int i = 0; i < count_streams(pool); i++)
        queue->streams[i] = (hr_worker_stream){.end_sequence = INT64_MAX};
    hr_queue **end = &pool->queues;
    while (*end) end = &(*end)->next;
    *end = queue;
    hr_pool_unlock(pool);
    return HR_OK;
}

void hr_queue_free(hr_queue *queue) {
    for (hr_job *next; queue->jobs; queue->jobs = next) {
        next = queue->jobs->next;
        hr_job_release(queue->jobs);
    }
    for (int i = 0; i < count_streams(queue->pool); i++) {
        hr_bytes_free(&queue->streams[i].state);
        hr_bytes_free(&queue->streams[i].no_state_reason);
        hr_bytes_free(&queue->streams[i].failure);
    }
    free(queue);
}

static void free_later(hr_pool *pool, hr_job **link) {
    hr_job *job = *link;
    *link = job->next;
    job->next = pool->jobs_to_free;
    pool->jobs_to_free = job;
}

static void append(hr_queue *queue, hr_job *job) {
    job->task.iterator = queue->id;
    hr_job **link = &queue->jobs;
    while (*link) {
        const hr_job *old = *link;
        /* A finished load is kept only to pass its failure on to batches, until it is retried. */
        bool tried_again = job->task.kind == HR_TASK_LOAD && job->task.chunk == old->task.chunk;
        if (old->task.kind == HR_TASK_LOAD && old->state == HR_FINISHED &&
            (old->status == HR_OK || tried_again))
            free_later(queue->pool, link);
        else
            link = &(*link)->next;
    }
    *link = job;
    queue->pool->has_backlog = true;
}

void hr_queue_submit(hr_queue *queue, hr_job *job) {
    hr_pool_lock(queue->pool);
    append(queue, job);
    hr_dispatch(queue->pool);
    hr_pool_unlock(queue->pool);
}

static bool is_first_in_stream(const hr_queue *queue, const hr_job *job) {
    const hr_job *first = queue->jobs;
    while (first->task.worker != job->task.worker) first = first->next;
    return first == job;
}

/* The batch to deliver next. For an ordered queue it is the oldest; otherwise it is a finished one,
 * if there is any. */
hr_job *hr_queue_next_in_turn(hr_queue *queue) {
    hr_job *chosen = NULL;
    for (hr_job *job = queue->jobs; job; job = job->next) {
        if (job->task.kind != HR_TASK_BATCH) continue;
        if (queue->ordered || job->state == HR_DELIVERED) return job;
        if (!chosen || (chosen->state != HR_FINISHED && job->state == HR_FINISHED &&
                        (!queue->pool->source->is_stream || is_first_in_stream(queue, job))))
            chosen = job;
    }
    return chosen;
}

/* A stream can restart from its beginning only if it has delivered nothing. So a dead worker must
 * be handled before its first batch is delivered. */
static bool must_wait_for_recovery(hr_queue *queue, const hr_job *job) {
    hr_pool *pool = queue->pool;
    if (job->task.worker == HR_ANY_WORKER || queue->streams[job->task.worker].delivered)
        return false;
    hr_worker_slot *worker = &pool->workers[job->task.worker];
    if (worker->kind == HR_PROCESS && !hr_child_running(&worker->child)) worker->hung_up = true;
    return worker->kind == HR_PROCESS && worker->hung_up;
}

hr_job *hr_queue_front(hr_queue *queue) {
    hr_pool *pool = queue->pool;
    hr_pool_lock(pool);
    hr_dispatch(pool);
    hr_job *job = hr_queue_next_in_turn(queue);
    if (job && job->state == HR_FINISHED &&
        !(pool->source->is_stream && must_wait_for_recovery(queue, job))) {
        job->state = HR_DELIVERED;
        if (pool->source->is_stream) hr_stream_deliver(queue, job);
    }
    if (job && job->state != HR_DELIVERED) job = NULL;
    hr_pool_unlock(pool);
    return job;
}

hr_status hr_queue_lend(hr_queue *queue, hr_job *job, hr_error *err) {
    hr_pool_lock(queue->pool); /* or the slab pool could be trimming the slab */
    hr_status status = hr_slab_lend(job->slab, err);
    hr_pool_unlock(queue->pool);
    return status;
}

bool hr_queue_pop_finished(hr_queue *queue, hr_job *job) {
    hr_pool_lock(queue->pool);
    hr_dispatch(queue->pool);
    bool is_finished = job->state == HR_FINISHED;
    if (is_finished) job->state = HR_DELIVERED;
    hr_pool_unlock(queue->pool);
    if (is_finished) hr_queue_pop(queue, job);
    return is_finished;
}

void hr_queue_pop(hr_queue *queue, hr_job *job) {
    hr_pool_lock(queue->pool);
    hr_job **link = &queue->jobs;
    while (*link != job) link = &(*link)->next;
    *link = job->next;
    hr_pool_unlock(queue->pool);
}

bool hr_queue_fills_pool(hr_queue *queue) {
    hr_pool_lock(queue->pool);
    int idle = queue->pool->n_workers;
    for (const hr_job *job = queue->jobs; job && idle; job = job->next)
        idle -= job->state == HR_DISPATCHED;
    hr_pool_unlock(queue->pool);
    return idle == 0;
}

bool hr_queue_needs_supervision(hr_queue *queue) {
    hr_pool *pool = queue->pool;
    hr_pool_lock(pool);
    bool overdue =
        !pool->has_supervisor && pool->options.workers &&
        (pool->jobs_to_free || hr_os_now_ms() - pool->health_checked_at >= HR_HEALTH_CHECK_MS);
    hr_pool_unlock(pool);
    return overdue;
}

void hr_queue_trim(hr_queue *queue) {
    hr_pool_release_slabs(queue->pool);
}

static void tell_workers_to_drop_streams(hr_queue *queue) {
    for (int worker = 0; worker < count_streams(queue->pool); worker++) {
        hr_job *job;
        /* Without memory for the job, the worker just keeps its stream until it closes. */
        if (hr_job_new(&job, NULL) != HR_OK) continue;
        job->task.kind = HR_TASK_FORGET;
        job->task.worker = worker;
        append(queue, job);
    }
}

void hr_queue_close(hr_queue *queue) {
    hr_pool *pool = queue->pool;
    if (hr_pool_is_inherited(pool)) return;
    hr_pool_lock(pool);
    queue->closed = true;
    pool->left_mid_epoch = queue->jobs != NULL;
    for (hr_job *job = queue->jobs; job; job = job->next) {
        bool is_needless = job->task.worker == HR_ANY_WORKER || pool->stopped;
        if (is_needless &&
            (job->state != HR_DISPATCHED || (pool->slab_pool && hr_withdraw(pool, job))))
            job->state = HR_FINISHED;
    }
    if (pool->options.persistent && !pool->must_stop) tell_workers_to_drop_streams(queue);
    hr_dispatch(pool);
    if (hr_supervision_begin(pool, 0)) hr_supervision_end(pool);
    hr_pool_unlock(pool);
    hr_pool_release_slabs(pool);
}

void hr_free_finished_jobs(hr_pool *pool) {
    hr_queue **link = &pool->queues;
    while (*link) {
        hr_queue *queue = *link;
        for (hr_job **job = &queue->jobs; queue->closed && *job;) {
            if ((*job)->state >= HR_FINISHED)
                free_later(pool, job);
            else
                job = &(*job)->next;
        }
        if (queue->closed && !queue->jobs) {
            *link = queue->next;
            hr_queue_free(queue);
        } else {
            link = &queue->next;
        }
    }
    while (pool->jobs_to_free) {
        hr_job *job = pool->jobs_to_free;
        pool->jobs_to_free = job->next;
        hr_pool_unlock(pool);
        hr_job_release(job);
        hr_pool_lock(pool);
    }
}
