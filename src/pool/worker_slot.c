/* Starting, waking, hearing and ending the worker in one worker slot. */
#include "os/clock.h"
#include "os/fork.h"
#include "os/probe.h"
#include "pool/internal.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_WORDS = 16 << 10,
    /* A process in uninterruptible sleep, on a dead file server say, outlasts even SIGKILL. */
    DEATH_THROES_MS = 2000,
};

static hr_status new_worker(hr_pool *pool, hr_worker_slot *worker_slot, int channel,
                            hr_worker **out, hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a worker");
    hr_worker_init(*out, pool->task_table, hr_worker_status_of(pool, worker_slot), pool->source,
                   channel);
    return HR_OK;
}

static void release_batches(void *pool) {
    hr_pool_lock(pool);
    hr_dispatch(pool);
    hr_pool_unlock(pool);
}

static void *thread_main(void *argument) {
    hr_worker *worker = argument;
    hr_pool *pool = worker->context;
    hr_worker_run(worker);
    worker->worker_status->phase = HR_GONE;
    hr_channel_hang_up(worker->channel);
    hr_os_close(&worker->channel);
    free(worker);
    hr_pool_let_go(pool);
    return NULL;
}

static hr_status start_thread(hr_pool *pool, hr_worker_slot *worker_slot, int *channel,
                              hr_error *err) {
    hr_worker *worker;
    HR_TRY(new_worker(pool, worker_slot, *channel, &worker, err));
    worker->after_load = release_batches;
    worker->context = pool;
    int code = pthread_create(&worker_slot->thread, NULL, thread_main, worker);
    if (code != 0) {
        free(worker);
        return hr_fail_os(err, code, "starting a thread");
    }
    *channel = -1;
    return HR_OK;
}

static hr_status start_process(hr_pool *pool, hr_worker_slot *worker_slot, int channel,
                               hr_error *err) {
    hr_message message = {HR_MESSAGE_TASK_TABLE, worker_slot->id, 0};
    hr_status status = hr_channel_send(worker_slot->channel, &message, sizeof message,
                                       pool->task_table_memory.fd, err);
    if (status != HR_OK) return status;
    int ends[2];
    HR_TRY(hr_lifeline_open(ends, err));
    worker_slot->lifeline = ends[0];

    const hr_launcher *launcher = &pool->options.launcher;
    hr_launch launch = {pool->source, worker_slot->id, channel, ends[1],
                        worker_slot->way == HR_WAY_CLEAN};
    hr_child child = {.state = HR_CHILD_RUNNING, .status_fd = -1};
    worker_slot->left_threads_behind =
        launcher->forks && hr_os_count_threads() > 1 + pool->has_lock_monitor;
    hr_pool_unlock(pool);
    status = launcher->start(&launch, &child, err);
    hr_pool_lock(pool);
    if (status == HR_OK) {
        worker_slot->child = child;
        status = hr_lifeline_tie(ends[0], child.pid, err);
    }
    if (status == HR_OK) status = hr_lifeline_tie(ends[1], child.pid, err);
    hr_os_close(&ends[1]);
    return status;
}

static void clear_worker_status(hr_pool *pool, hr_worker_slot *worker_slot, hr_worker_kind kind) {
    hr_worker_status *worker_status = hr_worker_status_of(pool, worker_slot);
    worker_slot->generation += worker_slot->has_published;
    worker_slot->has_published = false;
    worker_slot->started_at = kind == HR_INLINE ? 0 : hr_os_now_ns();
    worker_slot->hung_up = false;
    worker_slot->words.size = 0;
    worker_slot->check = (hr_deadlock_check){0};
    worker_slot->left_a_lock = false;
    if (worker_slot->sent)
        memset(worker_slot->sent, 0, (size_t)pool->task_table->n_slots * sizeof *worker_slot->sent);
    worker_status->identity =
        (hr_identity){{worker_slot->id, pool->options.workers}, kind, worker_slot->generation};
    worker_status->position = HR_NOWHERE;
    worker_status->phase = HR_STARTING;
    worker_status->asleep = false;
    worker_status->error.message[0] = '\0';
    worker_status->probe.is_answered = false;
    hr_lock_record_clear(&worker_status->locks);
    if (worker_slot->way == HR_WAY_CLEAN && pool->clean != HR_CLEAN_TRUSTED)
        worker_status->in_validation = true;
}

hr_status hr_worker_slot_start(hr_pool *pool, hr_worker_slot *worker_slot, hr_error *err) {
    hr_worker_kind kind =
        worker_slot->way == HR_WAY_INLINE ? HR_INLINE : pool->options.launcher.kind;
    clear_worker_status(pool, worker_slot, kind);
    hr_status status;
    if (kind == HR_INLINE) {
        status = new_worker(pool, worker_slot, -1, &worker_slot->inline_worker, err);
    } else {
        int ends[2];
        status = hr_channel_open(ends, err);
        worker_slot->channel = ends[0];
        if (status == HR_OK && kind == HR_THREAD) {
            hr_refs_add(&pool->holders);
            status = start_thread(pool, worker_slot, &ends[1], err);
            if (status != HR_OK) hr_refs_drop(&pool->holders);
        } else if (status == HR_OK) {
            status = start_process(pool, worker_slot, ends[1], err);
        }
        hr_os_close(&ends[1]);
    }
    if (status != HR_OK) {
        hr_worker_slot_vacate(pool, worker_slot);
        return status;
    }
    worker_slot->kind = kind;
    pool->message_is_due = true;
    return HR_OK;
}

bool hr_worker_slot_message(hr_pool *pool, hr_worker_slot *worker_slot, hr_message message,
                            int fd) {
    if (hr_channel_send(worker_slot->channel, &message, sizeof message, fd, &pool->bounce) == HR_OK)
        return true;
    pool->message_is_due = true;
    return false;
}

bool hr_worker_slot_wake(hr_pool *pool, hr_worker_slot *worker_slot) {
    hr_worker_status *worker_status = hr_worker_status_of(pool, worker_slot);
    if (worker_slot->channel < 0 || !worker_status->asleep ||
        !atomic_exchange(&worker_status->asleep, false))
        return false;
    if (hr_worker_slot_message(pool, worker_slot, (hr_message){.kind = HR_MESSAGE_WAKE}, -1))
        return true;
    worker_status->asleep = true;
    return false;
}

static void listen_to(hr_worker_slot *worker_slot) {
    char heard[1024];
    size_t size = sizeof heard;
    while (size == sizeof heard && !worker_slot->hung_up) {
        hr_status status =
            hr_channel_receive(worker_slot->channel, heard, &size, NULL, false, NULL);
        if (status == HR_END) worker_slot->hung_up = true;
        for (size_t at = 0; at < size && worker_slot->words.size < MOST_WORDS; at++) {
            size_t length = strnlen(heard + at, size - at);
            if (length) hr_bytes_print(&worker_slot->words, "%.*s", (int)length, heard + at);
            at += length;
        }
    }
}

hr_status hr_worker_slots_wait(hr_pool *pool, int timeout_ms) {
    for (int i = 0; i < pool->n_worker_slots; i++)
        pool->channels[i].fd = pool->worker_slots[i].hung_up ? -1 : pool->worker_slots[i].channel;
    hr_status status;
    if (timeout_ms == 0) {
        status = hr_channel_wait(pool->channels, (size_t)pool->n_worker_slots, 0);
    } else {
        void *token = hr_pool_step_out(pool);
        status = hr_channel_wait(pool->channels, (size_t)pool->n_worker_slots, timeout_ms);
        hr_pool_step_in(pool, token);
    }
    for (int i = 0; i < pool->n_worker_slots; i++) {
        if (pool->channels[i].fd < 0 || !pool->channels[i].revents) continue;
        listen_to(&pool->worker_slots[i]);
        pool->worker_slots[i].hung_up |=
            pool->task_table->worker_statuses[i].phase == HR_GONE; /* if listening fails */
    }
    return status;
}

static void end_process(hr_pool *pool, hr_worker_slot *worker_slot) {
    hr_os_close(&worker_slot->lifeline); /* which kills what the worker started, too */
    hr_child_signal(&worker_slot->child, SIGKILL);
    int64_t deadline = hr_os_now_ms() + DEATH_THROES_MS;
    for (int64_t nap = 50; hr_child_running(&worker_slot->child) && hr_os_now_ms() < deadline;) {
        void *token = hr_pool_step_out(pool);
        hr_os_sleep_us(nap);
        hr_pool_step_in(pool, token);
        if (nap < 1000) nap *= 2;
    }
    if (worker_slot->child.state == HR_CHILD_RUNNING) hr_os_close(&worker_slot->child.status_fd);
    worker_slot->hung_up = false; /* its last words may still be in the channel */
    if (worker_slot->channel >= 0) listen_to(worker_slot);
}

/* A thread cannot be killed. One that is still at work holds what it uses, and ends by itself. */
static void end_thread(hr_pool *pool, hr_worker_slot *worker_slot) {
    if (!worker_slot->hung_up) {
        pthread_detach(worker_slot->thread);
        return;
    }
    void *token = hr_pool_step_out(pool);
    pthread_join(worker_slot->thread, NULL);
    hr_pool_step_in(pool, token);
}

static void end_inline(hr_pool *pool, hr_worker_slot *worker_slot) {
    hr_pool_unlock(pool);
    hr_worker_close(worker_slot->inline_worker);
    hr_pool_lock(pool);
    free(worker_slot->inline_worker);
    worker_slot->inline_worker = NULL;
}

void hr_worker_slot_vacate(hr_pool *pool, hr_worker_slot *worker_slot) {
    if (worker_slot->kind == HR_INLINE) end_inline(pool, worker_slot);
    if (worker_slot->kind == HR_THREAD) end_thread(pool, worker_slot);
    if (worker_slot->lifeline >= 0) end_process(pool, worker_slot);
    hr_os_close(&worker_slot->channel);
    hr_dispatch(pool); /* what it published still counts, and as its own */
    worker_slot->kind = HR_NO_WORKER;
    worker_slot->hung_up = false;
}
