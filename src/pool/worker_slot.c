/* Starting and stopping the worker in one worker slot. */
#include "os/clock.h"
#include "os/fork.h"
#include "os/probe.h"
#include "pool/internal.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* A process in uninterruptible sleep, for example on a dead file server, survives SIGKILL. */
    KILL_TIMEOUT_MS = 2000,
};

static hr_status new_worker(hr_pool *pool, hr_worker_slot *worker, int channel, hr_worker **out,
                            hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a worker");
    hr_worker_init(*out, pool->task_table, hr_worker_status_of(pool, worker), pool->source,
                   channel);
    return HR_OK;
}

static void post_waiting_batches(void *pool) {
    hr_pool_lock(pool);
    hr_dispatch(pool);
    hr_pool_unlock(pool);
}

static void *thread_main(void *argument) {
    hr_worker *worker = argument;
    hr_pool *pool = worker->context;
    hr_worker_run(worker);
    worker->status->phase = HR_GONE;
    hr_channel_hang_up(worker->channel);
    hr_os_close(&worker->channel);
    free(worker);
    hr_pool_drop_ref(pool);
    return NULL;
}

static hr_status start_thread(hr_pool *pool, hr_worker_slot *worker, int *channel, hr_error *err) {
    hr_worker *running;
    HR_TRY(new_worker(pool, worker, *channel, &running, err));
    running->after_load = post_waiting_batches;
    running->context = pool;
    int code = pthread_create(&worker->thread, NULL, thread_main, running);
    if (code != 0) {
        free(running);
        return hr_fail_os(err, code, "starting a thread");
    }
    *channel = -1;
    return HR_OK;
}

static hr_status start_process(hr_pool *pool, hr_worker_slot *worker, int channel, hr_error *err) {
    hr_message message = {HR_MESSAGE_TASK_TABLE, worker->id, 0};
    hr_status status =
        hr_channel_send(worker->channel, &message, sizeof message, pool->task_table_memory.fd, err);
    if (status != HR_OK) return status;
    int ends[2];
    HR_TRY(hr_lifeline_open(ends, err));
    worker->lifeline = ends[0];

    const hr_launcher *launcher = &pool->options.launcher;
    hr_launch launch = {pool->source, worker->id, channel, ends[1],
                        worker->start_mode == HR_START_SPAWN};
    hr_child child = {.state = HR_CHILD_RUNNING, .status_fd = -1};
    worker->forked_with_threads =
        launcher->forks && hr_os_count_threads() > 1 + pool->has_lock_monitor;
    hr_pool_unlock(pool);
    status = launcher->start(&launch, &child, err);
    hr_pool_lock(pool);
    if (status == HR_OK) {
        worker->child = child;
        status = hr_lifeline_arm(ends[0], child.pid, err);
    }
    if (status == HR_OK) status = hr_lifeline_arm(ends[1], child.pid, err);
    hr_os_close(&ends[1]);
    return status;
}

static void clear_worker_status(hr_pool *pool, hr_worker_slot *worker, hr_worker_kind kind) {
    hr_worker_status *worker_status = hr_worker_status_of(pool, worker);
    worker->generation += worker->has_published;
    worker->has_published = false;
    worker->started_at = kind == HR_INLINE ? 0 : hr_os_now_ns();
    worker->hung_up = false;
    worker->output.size = 0;
    worker->check = (hr_deadlock_check){0};
    worker->left_a_lock = false;
    if (worker->sent)
        memset(worker->sent, 0, (size_t)pool->task_table->n_slots * sizeof *worker->sent);
    worker_status->identity =
        (hr_identity){{worker->id, pool->options.workers}, kind, worker->generation, NULL};
    worker_status->position = HR_NO_SAMPLE;
    worker_status->phase = HR_STARTING;
    worker_status->asleep = false;
    worker_status->error.message[0] = '\0';
    worker_status->probe.is_installed = false;
    hr_lock_record_clear(&worker_status->locks);
    if (worker->start_mode == HR_START_SPAWN && pool->spawn_verdict != HR_SPAWN_VALIDATED)
        worker_status->in_validation = true;
}

hr_status hr_worker_slot_start(hr_pool *pool, hr_worker_slot *worker, hr_error *err) {
    hr_worker_kind kind =
        worker->start_mode == HR_START_INLINE ? HR_INLINE : pool->options.launcher.kind;
    clear_worker_status(pool, worker, kind);
    hr_status status;
    if (kind == HR_INLINE) {
        status = new_worker(pool, worker, -1, &worker->inline_worker, err);
    } else {
        int ends[2];
        status = hr_channel_open(ends, err);
        worker->channel = ends[0];
        if (status == HR_OK && kind == HR_THREAD) {
            hr_refs_add(&pool->refs);
            status = start_thread(pool, worker, &ends[1], err);
            if (status != HR_OK) hr_refs_drop(&pool->refs);
        } else if (status == HR_OK) {
            status = start_process(pool, worker, ends[1], err);
        }
        hr_os_close(&ends[1]);
    }
    if (status != HR_OK) {
        hr_worker_slot_stop(pool, worker);
        return status;
    }
    worker->kind = kind;
    pool->must_resend = true;
    return HR_OK;
}

static void end_process(hr_pool *pool, hr_worker_slot *worker) {
    hr_os_close(&worker->lifeline); /* this also kills the worker's children */
    hr_child_signal(&worker->child, SIGKILL);
    int64_t deadline = hr_os_now_ms() + KILL_TIMEOUT_MS;
    for (int64_t pause_us = 50; hr_child_running(&worker->child) && hr_os_now_ms() < deadline;) {
        void *token = hr_pool_begin_wait(pool);
        hr_os_sleep_us(pause_us);
        hr_pool_end_wait(pool, token);
        if (pause_us < 1000) pause_us *= 2;
    }
    if (worker->child.state == HR_CHILD_RUNNING) hr_os_close(&worker->child.status_fd);
    worker->hung_up = false; /* its last output may still be in the channel */
    if (worker->channel >= 0) hr_read_worker_output(worker);
}

/* A thread cannot be killed. One that is still working keeps the pool's memory alive, and ends by
 * itself. */
static void end_thread(hr_pool *pool, hr_worker_slot *worker) {
    if (!worker->hung_up) {
        pthread_detach(worker->thread);
        return;
    }
    void *token = hr_pool_begin_wait(pool);
    pthread_join(worker->thread, NULL);
    hr_pool_end_wait(pool, token);
}

static void end_inline(hr_pool *pool, hr_worker_slot *worker) {
    hr_pool_unlock(pool);
    hr_worker_close(worker->inline_worker);
    hr_pool_lock(pool);
    free(worker->inline_worker);
    worker->inline_worker = NULL;
}

void hr_worker_slot_stop(hr_pool *pool, hr_worker_slot *worker) {
    if (worker->kind == HR_INLINE) end_inline(pool, worker);
    if (worker->kind == HR_THREAD) end_thread(pool, worker);
    if (worker->lifeline >= 0) end_process(pool, worker);
    hr_os_close(&worker->channel);
    hr_dispatch(pool); /* collect its finished jobs before its kind is cleared */
    worker->kind = HR_NO_WORKER;
    worker->hung_up = false;
}
