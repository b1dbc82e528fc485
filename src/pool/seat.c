/* Starting, waking, hearing and ending the worker in one seat. */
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

static hr_status new_worker(hr_pool *pool, hr_seat *seat, int channel, hr_worker **out,
                            hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a worker");
    hr_worker_init(*out, pool->board, hr_desk_of(pool, seat), pool->source, channel);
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
    worker->desk->phase = HR_GONE;
    hr_channel_hang_up(worker->channel);
    hr_os_close(&worker->channel);
    free(worker);
    hr_pool_let_go(pool);
    return NULL;
}

static hr_status start_thread(hr_pool *pool, hr_seat *seat, int *channel, hr_error *err) {
    hr_worker *worker;
    HR_TRY(new_worker(pool, seat, *channel, &worker, err));
    worker->after_load = release_batches;
    worker->context = pool;
    int code = pthread_create(&seat->thread, NULL, thread_main, worker);
    if (code != 0) {
        free(worker);
        return hr_fail_os(err, code, "starting a thread");
    }
    *channel = -1;
    return HR_OK;
}

static hr_status start_process(hr_pool *pool, hr_seat *seat, int channel, hr_error *err) {
    hr_mail mail = {HR_MAIL_BOARD, seat->id, 0};
    hr_status status =
        hr_channel_send(seat->channel, &mail, sizeof mail, pool->board_memory.fd, err);
    if (status != HR_OK) return status;
    int ends[2];
    HR_TRY(hr_lifeline_open(ends, err));
    seat->lifeline = ends[0];

    const hr_launcher *launcher = &pool->options.launcher;
    hr_launch launch = {pool->source, seat->id, channel, ends[1], seat->way == HR_WAY_CLEAN};
    hr_child child = {.state = HR_CHILD_RUNNING, .status_fd = -1};
    seat->left_threads_behind =
        launcher->forks && hr_os_count_threads() > 1 + pool->has_lock_monitor;
    hr_pool_unlock(pool);
    status = launcher->start(&launch, &child, err);
    hr_pool_lock(pool);
    if (status == HR_OK) {
        seat->child = child;
        status = hr_lifeline_tie(ends[0], child.pid, err);
    }
    if (status == HR_OK) status = hr_lifeline_tie(ends[1], child.pid, err);
    hr_os_close(&ends[1]);
    return status;
}

static void clear_desk(hr_pool *pool, hr_seat *seat, hr_worker_kind kind) {
    hr_desk *desk = hr_desk_of(pool, seat);
    seat->generation += seat->has_published;
    seat->has_published = false;
    seat->started_at = kind == HR_INLINE ? 0 : hr_os_now_ns();
    seat->hung_up = false;
    seat->words.size = 0;
    seat->check = (hr_deadlock_check){0};
    seat->left_a_lock = false;
    if (seat->mailed) memset(seat->mailed, 0, (size_t)pool->board->n_slots * sizeof *seat->mailed);
    desk->identity = (hr_identity){{seat->id, pool->options.workers}, kind, seat->generation};
    desk->position = HR_NOWHERE;
    desk->phase = HR_STARTING;
    desk->asleep = false;
    desk->error.message[0] = '\0';
    desk->probe.is_answered = false;
    hr_lock_record_clear(&desk->locks);
    if (seat->way == HR_WAY_CLEAN && pool->clean != HR_CLEAN_TRUSTED) desk->on_probation = true;
}

hr_status hr_seat_start(hr_pool *pool, hr_seat *seat, hr_error *err) {
    hr_worker_kind kind = seat->way == HR_WAY_INLINE ? HR_INLINE : pool->options.launcher.kind;
    clear_desk(pool, seat, kind);
    hr_status status;
    if (kind == HR_INLINE) {
        status = new_worker(pool, seat, -1, &seat->inline_worker, err);
    } else {
        int ends[2];
        status = hr_channel_open(ends, err);
        seat->channel = ends[0];
        if (status == HR_OK && kind == HR_THREAD) {
            hr_refs_add(&pool->holders);
            status = start_thread(pool, seat, &ends[1], err);
            if (status != HR_OK) hr_refs_drop(&pool->holders);
        } else if (status == HR_OK) {
            status = start_process(pool, seat, ends[1], err);
        }
        hr_os_close(&ends[1]);
    }
    if (status != HR_OK) {
        hr_seat_vacate(pool, seat);
        return status;
    }
    seat->kind = kind;
    pool->mail_is_due = true;
    return HR_OK;
}

bool hr_seat_mail(hr_pool *pool, hr_seat *seat, hr_mail mail, int fd) {
    if (hr_channel_send(seat->channel, &mail, sizeof mail, fd, &pool->bounce) == HR_OK) return true;
    pool->mail_is_due = true;
    return false;
}

bool hr_seat_wake(hr_pool *pool, hr_seat *seat) {
    hr_desk *desk = hr_desk_of(pool, seat);
    if (seat->channel < 0 || !desk->asleep || !atomic_exchange(&desk->asleep, false)) return false;
    if (hr_seat_mail(pool, seat, (hr_mail){.kind = HR_MAIL_WAKE}, -1)) return true;
    desk->asleep = true;
    return false;
}

static void listen_to(hr_seat *seat) {
    char heard[1024];
    size_t size = sizeof heard;
    while (size == sizeof heard && !seat->hung_up) {
        hr_status status = hr_channel_receive(seat->channel, heard, &size, NULL, false, NULL);
        if (status == HR_END) seat->hung_up = true;
        for (size_t at = 0; at < size && seat->words.size < MOST_WORDS; at++) {
            size_t length = strnlen(heard + at, size - at);
            if (length) hr_bytes_print(&seat->words, "%.*s", (int)length, heard + at);
            at += length;
        }
    }
}

hr_status hr_seats_wait(hr_pool *pool, int timeout_ms) {
    for (int i = 0; i < pool->n_seats; i++)
        pool->channels[i].fd = pool->seats[i].hung_up ? -1 : pool->seats[i].channel;
    hr_status status;
    if (timeout_ms == 0) {
        status = hr_channel_wait(pool->channels, (size_t)pool->n_seats, 0);
    } else {
        void *token = hr_pool_step_out(pool);
        status = hr_channel_wait(pool->channels, (size_t)pool->n_seats, timeout_ms);
        hr_pool_step_in(pool, token);
    }
    for (int i = 0; i < pool->n_seats; i++) {
        if (pool->channels[i].fd < 0 || !pool->channels[i].revents) continue;
        listen_to(&pool->seats[i]);
        pool->seats[i].hung_up |= pool->board->desks[i].phase == HR_GONE; /* if listening fails */
    }
    return status;
}

static void end_process(hr_pool *pool, hr_seat *seat) {
    hr_os_close(&seat->lifeline); /* which kills what the worker started, too */
    hr_child_signal(&seat->child, SIGKILL);
    int64_t deadline = hr_os_now_ms() + DEATH_THROES_MS;
    for (int64_t nap = 50; hr_child_running(&seat->child) && hr_os_now_ms() < deadline;) {
        void *token = hr_pool_step_out(pool);
        hr_os_sleep_us(nap);
        hr_pool_step_in(pool, token);
        if (nap < 1000) nap *= 2;
    }
    if (seat->child.state == HR_CHILD_RUNNING) hr_os_close(&seat->child.status_fd);
    seat->hung_up = false; /* its last words may still be in the channel */
    if (seat->channel >= 0) listen_to(seat);
}

/* A thread cannot be killed. One that is still at work holds what it uses, and ends by itself. */
static void end_thread(hr_pool *pool, hr_seat *seat) {
    if (!seat->hung_up) {
        pthread_detach(seat->thread);
        return;
    }
    void *token = hr_pool_step_out(pool);
    pthread_join(seat->thread, NULL);
    hr_pool_step_in(pool, token);
}

static void end_inline(hr_pool *pool, hr_seat *seat) {
    hr_pool_unlock(pool);
    hr_worker_close(seat->inline_worker);
    hr_pool_lock(pool);
    free(seat->inline_worker);
    seat->inline_worker = NULL;
}

void hr_seat_vacate(hr_pool *pool, hr_seat *seat) {
    if (seat->kind == HR_INLINE) end_inline(pool, seat);
    if (seat->kind == HR_THREAD) end_thread(pool, seat);
    if (seat->lifeline >= 0) end_process(pool, seat);
    hr_os_close(&seat->channel);
    hr_dispatch(pool); /* what it published still counts, and as its own */
    seat->kind = HR_NO_WORKER;
    seat->hung_up = false;
}
