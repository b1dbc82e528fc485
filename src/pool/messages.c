/* The consumer's side of the workers' channels. */
#include "pool/internal.h"

#include <string.h>

enum {
    MAX_OUTPUT = 16 << 10, /* bytes of text that are kept for each worker */
};

bool hr_send_to_worker(hr_pool *pool, hr_worker_slot *worker, hr_message message, int fd) {
    if (hr_channel_send(worker->channel, &message, sizeof message, fd, &pool->send_error) == HR_OK)
        return true;
    pool->must_resend = true;
    return false;
}

bool hr_wake_worker(hr_pool *pool, hr_worker_slot *worker) {
    hr_worker_status *worker_status = hr_worker_status_of(pool, worker);
    if (worker->channel < 0 || !worker_status->asleep ||
        !atomic_exchange(&worker_status->asleep, false))
        return false;
    if (hr_send_to_worker(pool, worker, (hr_message){.kind = HR_MESSAGE_WAKE}, -1)) return true;
    worker_status->asleep = true;
    return false;
}

void hr_read_worker_output(hr_worker_slot *worker) {
    char received[1024];
    size_t size = sizeof received;
    while (size == sizeof received && !worker->hung_up) {
        hr_status status = hr_channel_receive(worker->channel, received, &size, NULL, false, NULL);
        if (status == HR_END) worker->hung_up = true;
        for (size_t at = 0; at < size && worker->output.size < MAX_OUTPUT; at++) {
            size_t length = strnlen(received + at, size - at);
            if (length) hr_bytes_print(&worker->output, "%.*s", (int)length, received + at);
            at += length;
        }
    }
}

hr_status hr_wait_for_workers(hr_pool *pool, int timeout_ms) {
    for (int i = 0; i < pool->n_workers; i++)
        pool->channels[i].fd = pool->workers[i].hung_up ? -1 : pool->workers[i].channel;
    hr_status status;
    if (timeout_ms == 0) {
        status = hr_channel_wait(pool->channels, (size_t)pool->n_workers, 0);
    } else {
        void *token = hr_pool_begin_wait(pool);
        status = hr_channel_wait(pool->channels, (size_t)pool->n_workers, timeout_ms);
        hr_pool_end_wait(pool, token);
    }
    for (int i = 0; i < pool->n_workers; i++) {
        if (pool->channels[i].fd < 0 || !pool->channels[i].revents) continue;
        hr_read_worker_output(&pool->workers[i]);
        pool->workers[i].hung_up |=
            pool->task_table->statuses[i].phase == HR_GONE; /* in case the read failed */
    }
    return status;
}
