#include "pool/worker.h"

#include "os/channel.h"
#include "os/fork.h"

#include <stdlib.h>
#include <string.h>

static hr_worker_status *own_worker_status;
static uint64_t own_fork_depth;

void hr_worker_init(hr_worker *worker, hr_task_table *task_table, hr_worker_status *worker_status,
                    hr_source *source, int channel) {
    *worker = (hr_worker){
        .task_table = task_table, .status = worker_status, .source = source, .channel = channel};
    worker->writer.may_skip = task_table->may_skip;
    worker->writer.is_local = worker_status->identity.kind != HR_PROCESS;
    worker->writer.position = &worker_status->position;
    worker->writer.stop = &task_table->stop;
    worker->writer.recovery_data = worker_status->recovery_data;
}

static hr_status open_source(hr_worker *worker) {
    if (worker->has_opened) return HR_OK;
    hr_worker_status *worker_status = worker->status;
    worker_status->phase = HR_OPENING;
    hr_identity identity = worker_status->identity;
    identity.stop = &worker->task_table->stop;
    hr_status status =
        worker->source->ops->open(worker->source, &identity, &worker->state, &worker->open_error);
    if (status == HR_INTERRUPTED) return status;
    if (status != HR_OK)
        hr_error_prefix(&worker->open_error, "opening the source in worker %d",
                        worker_status->identity.info.id);
    worker->has_opened = true;
    worker->opened = status;
    worker->writer.stopwatch.timing.ready_at = hr_os_now_ns();
    worker_status->phase = HR_READY;
    return HR_OK;
}

static hr_status perform(hr_worker *worker, hr_error *err) {
    const hr_task *task = &worker->task;
    const hr_source_ops *ops = worker->source->ops;
    if (worker->opened != HR_OK) {
        *err = worker->open_error;
        return worker->opened;
    }
    if (task->kind == HR_TASK_LOAD) return ops->load(worker->state, task, err);
    const int64_t *omitted = hr_task_numbers(task, HR_OMITTED);
    for (size_t i = 0; i < hr_task_count(task, HR_OMITTED); i++)
        HR_TRY(hr_writer_skip(&worker->writer, omitted[i], "it keeps killing workers", err));
    return ops->fill(worker->state, task, &worker->writer, err);
}

hr_status hr_worker_do(hr_worker *worker, hr_slab *slab) {
    HR_TRY(open_source(worker));
    hr_writer *writer = &worker->writer;
    hr_error *err = &writer->outcome.error;
    hr_writer_begin(writer, slab);
    hr_status status = hr_region_grow(&slab->memory, hr_outcome_of(slab)->used, err);
    if (status == HR_OK)
        status = hr_task_read(&worker->task, slab->memory.base + HR_TASK_OFFSET, err);
    hr_stopwatch_start(&writer->stopwatch, worker->task.kind == HR_TASK_LOAD);
    if (status == HR_OK) status = perform(worker, err);
    if (status == HR_INTERRUPTED) return status;
    hr_writer_at(writer, HR_NO_SAMPLE);
    hr_stopwatch_stop(&writer->stopwatch);
    hr_writer_end(writer, status);
    return HR_OK;
}

static hr_status find_slab(hr_worker *worker, int slot, hr_slab **slab) {
    if (!worker->slabs) {
        *slab = hr_task_table_slot(worker->task_table, slot)->address;
        return HR_OK;
    }
    hr_received_slab *received = &worker->slabs[slot];
    if (!received->slab) {
        int fd = received->fd;
        received->fd = -1;
        HR_TRY(hr_slab_map(fd, received->serial, &received->slab, &worker->status->error));
    }
    *slab = received->slab;
    return HR_OK;
}

static void wake_consumer(hr_worker *worker, int slot) {
    int awaited = worker->task_table->awaited;
    if (worker->channel < 0 || (awaited != slot && awaited != HR_AWAIT_ANY)) return;
    if (atomic_exchange(&worker->task_table->awaited, HR_AWAIT_NOTHING) != HR_AWAIT_NOTHING)
        hr_channel_send(worker->channel, "", 1, -1, NULL);
}

hr_status hr_worker_take(hr_worker *worker, int slot, hr_slot_state slot_state) {
    int id = worker->status->identity.info.id;
    if (!hr_task_table_replace(worker->task_table, slot, slot_state, HR_CLAIMED, id)) return HR_OK;
    hr_slab *slab;
    HR_TRY(find_slab(worker, slot, &slab));
    HR_TRY(hr_worker_do(worker, slab));
    if (worker->status->locks.is_used) hr_lock_record_end_task(&worker->status->locks);
    hr_task_table_write(worker->task_table, slot, (hr_slot_state){slot_state.stamp, HR_DONE, id});
    if (worker->task.kind == HR_TASK_LOAD && worker->after_load)
        worker->after_load(worker->context);
    wake_consumer(worker, slot);
    return HR_OK;
}

static void forget(hr_received_slab *received) {
    hr_os_close(&received->fd);
    hr_slab_release(received->slab);
    received->slab = NULL;
}

static hr_status receive(int channel, hr_message *message, int *fd, hr_error *err) {
    hr_status status;
    do status = hr_channel_receive(channel, message, &(size_t){sizeof *message}, fd, true, err);
    while (status == HR_INTERRUPTED);
    return status;
}

static hr_status wait_for_message(hr_worker *worker) {
    hr_message message;
    int fd;
    HR_TRY(receive(worker->channel, &message, &fd, &worker->status->error));
    if (message.kind == HR_MESSAGE_SLAB && worker->slabs) {
        forget(&worker->slabs[message.number]);
        worker->slabs[message.number] = (hr_received_slab){.serial = message.serial, .fd = fd};
    }
    return HR_OK;
}

/* A task whose slab has not arrived yet must wait for the message, and so must later tasks. */
static int find_task(hr_worker *worker, hr_slot_state *slot_state) {
    int slot = hr_task_table_find(worker->task_table, worker->status->identity.info.id, slot_state);
    if (slot < 0 || !worker->slabs) return slot;
    return worker->slabs[slot].serial == hr_task_table_slot(worker->task_table, slot)->serial ? slot
                                                                                              : -1;
}

hr_status hr_worker_run(hr_worker *worker) {
    hr_status status = open_source(worker);
    while (status == HR_OK && !worker->task_table->stop) {
        hr_slot_state slot_state;
        int slot = find_task(worker, &slot_state);
        if (slot >= 0) {
            status = hr_worker_take(worker, slot, slot_state);
            continue;
        }
        worker->status->asleep = true;
        if (!worker->task_table->stop && find_task(worker, &slot_state) < 0)
            status = wait_for_message(worker);
        worker->status->asleep = false;
    }
    if (worker->task_table->stop) worker->status->phase = HR_CLOSING;
    hr_worker_close(worker);
    return status == HR_END && worker->task_table->stop ? HR_OK : status;
}

void hr_worker_close(hr_worker *worker) {
    if (worker->has_opened && worker->opened == HR_OK) worker->source->ops->close(worker->state);
    worker->has_opened = false;
    hr_task_free(&worker->task);
    hr_writer_free(&worker->writer);
}

/* The worker status is not mapped yet, so the error can only go through the channel. */
static hr_status send_error_text(int channel, const hr_error *err) {
    hr_channel_send(channel, err->message, strlen(err->message), -1, NULL);
    return err->status;
}

hr_status hr_worker_serve(hr_source *source, int channel) {
    hr_error err = {.status = HR_END};
    hr_message message;
    int fd;
    hr_region memory;
    if (receive(channel, &message, &fd, &err) != HR_OK ||
        hr_region_attach(&memory, fd, &err) != HR_OK)
        return send_error_text(channel, &err);
    hr_os_close(&memory.fd);

    /* The task table and the slabs stay mapped: exiting unmaps them faster. */
    hr_task_table *task_table = (hr_task_table *)memory.base;
    hr_worker worker;
    hr_worker_init(&worker, task_table, &task_table->statuses[message.number], source, channel);
    own_worker_status = worker.status;
    own_fork_depth = hr_os_fork_depth();
    hr_signal_probe_install(&worker.status->probe);
    worker.slabs = calloc((size_t)task_table->n_slots, sizeof *worker.slabs);
    if (!worker.slabs) return hr_fail_memory(&worker.status->error, "a worker's slabs");
    for (int i = 0; i < task_table->n_slots; i++) worker.slabs[i].fd = -1;
    hr_status status = hr_worker_run(&worker);
    free(worker.slabs);
    return status;
}

hr_worker_status *hr_own_worker_status(void) {
    return own_fork_depth == hr_os_fork_depth() ? own_worker_status : NULL;
}
