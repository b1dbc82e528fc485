#include "pool/worker.h"

#include "os/channel.h"
#include "os/fork.h"

#include <stdlib.h>
#include <string.h>

static hr_desk *own_desk;
static uint64_t own_lineage;

void hr_worker_init(hr_worker *worker, hr_board *board, hr_desk *desk, hr_source *source,
                    int channel) {
    *worker = (hr_worker){.board = board, .desk = desk, .source = source, .channel = channel};
    worker->writer.may_skip = board->may_skip;
    worker->writer.is_local = desk->identity.kind != HR_PROCESS;
    worker->writer.position = &desk->position;
    worker->writer.stop = &board->stop;
    worker->writer.memo = desk->memo;
}

static hr_status open_source(hr_worker *worker) {
    if (worker->has_opened) return HR_OK;
    hr_desk *desk = worker->desk;
    desk->phase = HR_OPENING;
    hr_status status = worker->source->ops->open(worker->source, &desk->identity, &worker->state,
                                                 &worker->open_error);
    if (status == HR_INTERRUPTED) return status;
    if (status != HR_OK)
        hr_error_prefix(&worker->open_error, "opening the source in worker %d",
                        desk->identity.info.id);
    worker->has_opened = true;
    worker->opened = status;
    worker->writer.watch.timing.ready_at = hr_os_now_ns();
    desk->phase = HR_READY;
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
    hr_stopwatch_start(&writer->watch, worker->task.kind == HR_TASK_LOAD);
    if (status == HR_OK) status = perform(worker, err);
    if (status == HR_INTERRUPTED) return status;
    hr_writer_at(writer, HR_NOWHERE);
    hr_stopwatch_stop(&writer->watch);
    hr_writer_end(writer, status);
    return HR_OK;
}

static hr_status find_slab(hr_worker *worker, int slot, hr_slab **slab) {
    if (!worker->mirrors) {
        *slab = hr_board_slot(worker->board, slot)->address;
        return HR_OK;
    }
    hr_mirror *mirror = &worker->mirrors[slot];
    if (!mirror->slab) {
        int fd = mirror->fd;
        mirror->fd = -1;
        HR_TRY(hr_slab_mirror(fd, mirror->serial, &mirror->slab, &worker->desk->error));
    }
    *slab = mirror->slab;
    return HR_OK;
}

static void wake_consumer(hr_worker *worker, int slot) {
    int awaited = worker->board->awaited;
    if (worker->channel < 0 || (awaited != slot && awaited != HR_AWAIT_ANY)) return;
    if (atomic_exchange(&worker->board->awaited, HR_AWAIT_NOTHING) != HR_AWAIT_NOTHING)
        hr_channel_send(worker->channel, "", 1, -1, NULL);
}

hr_status hr_worker_take(hr_worker *worker, int slot, hr_ticket ticket) {
    int id = worker->desk->identity.info.id;
    if (!hr_board_replace(worker->board, slot, ticket, HR_CLAIMED, id)) return HR_OK;
    hr_slab *slab;
    HR_TRY(find_slab(worker, slot, &slab));
    HR_TRY(hr_worker_do(worker, slab));
    if (worker->desk->locks.is_used) hr_lock_record_end_task(&worker->desk->locks);
    hr_board_write(worker->board, slot, (hr_ticket){ticket.stamp, HR_DONE, id});
    if (worker->task.kind == HR_TASK_LOAD && worker->after_load)
        worker->after_load(worker->context);
    wake_consumer(worker, slot);
    return HR_OK;
}

static void forget(hr_mirror *mirror) {
    hr_os_close(&mirror->fd);
    hr_slab_release(mirror->slab);
    mirror->slab = NULL;
}

static hr_status receive(int channel, hr_mail *mail, int *fd, hr_error *err) {
    hr_status status;
    do status = hr_channel_receive(channel, mail, &(size_t){sizeof *mail}, fd, true, err);
    while (status == HR_INTERRUPTED);
    return status;
}

static hr_status wait_for_mail(hr_worker *worker) {
    hr_mail mail;
    int fd;
    HR_TRY(receive(worker->channel, &mail, &fd, &worker->desk->error));
    if (mail.kind == HR_MAIL_SLAB && worker->mirrors) {
        forget(&worker->mirrors[mail.number]);
        worker->mirrors[mail.number] = (hr_mirror){.serial = mail.serial, .fd = fd};
    }
    return HR_OK;
}

/* A task whose slab has not come yet has to wait for the mail, and so do those behind it. */
static int find_task(hr_worker *worker, hr_ticket *ticket) {
    int slot = hr_board_find(worker->board, worker->desk->identity.info.id, ticket);
    if (slot < 0 || !worker->mirrors) return slot;
    return worker->mirrors[slot].serial == hr_board_slot(worker->board, slot)->serial ? slot : -1;
}

hr_status hr_worker_run(hr_worker *worker) {
    hr_status status = open_source(worker);
    while (status == HR_OK && !worker->board->stop) {
        hr_ticket ticket;
        int slot = find_task(worker, &ticket);
        if (slot >= 0) {
            status = hr_worker_take(worker, slot, ticket);
            continue;
        }
        worker->desk->asleep = true;
        if (!worker->board->stop && find_task(worker, &ticket) < 0) status = wait_for_mail(worker);
        worker->desk->asleep = false;
    }
    if (worker->board->stop) worker->desk->phase = HR_CLOSING;
    hr_worker_close(worker);
    return status == HR_END && worker->board->stop ? HR_OK : status;
}

void hr_worker_close(hr_worker *worker) {
    if (worker->has_opened && worker->opened == HR_OK) worker->source->ops->close(worker->state);
    worker->has_opened = false;
    hr_task_free(&worker->task);
    hr_writer_free(&worker->writer);
}

/* Without a desk, the channel is the only place in which to say what went wrong. */
static hr_status give_up(int channel, const hr_error *err) {
    hr_channel_send(channel, err->message, strlen(err->message), -1, NULL);
    return err->status;
}

hr_status hr_worker_serve(hr_source *source, int channel) {
    hr_error err = {.status = HR_END};
    hr_mail mail;
    int fd;
    hr_region memory;
    if (receive(channel, &mail, &fd, &err) != HR_OK || hr_region_attach(&memory, fd, &err) != HR_OK)
        return give_up(channel, &err);
    hr_os_close(&memory.fd);

    /* The board and the slabs stay mapped: the process is about to end, and unmaps them faster. */
    hr_board *board = (hr_board *)memory.base;
    hr_worker worker;
    hr_worker_init(&worker, board, &board->desks[mail.number], source, channel);
    own_desk = worker.desk;
    own_lineage = hr_os_lineage();
    hr_signal_probe_answer(&worker.desk->probe);
    worker.mirrors = calloc((size_t)board->n_slots, sizeof *worker.mirrors);
    if (!worker.mirrors) return hr_fail_memory(&worker.desk->error, "a worker's slabs");
    for (int i = 0; i < board->n_slots; i++) worker.mirrors[i].fd = -1;
    hr_status status = hr_worker_run(&worker);
    free(worker.mirrors);
    return status;
}

hr_desk *hr_worker_own_desk(void) {
    return own_lineage == hr_os_lineage() ? own_desk : NULL;
}
