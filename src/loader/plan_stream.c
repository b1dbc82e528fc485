#include "loader/plan.h"

#include <stdlib.h>

typedef struct stream_plan {
    hr_plan plan;
    uint64_t seed;
    int64_t epoch;
    bool in_turn;
    int workers;
    int turn;
    struct {
        int pending;
        bool ended;
        hr_bytes resume; /* until its first task takes it */
    } worker_streams[];
} stream_plan;

static hr_status next(hr_plan *plan, hr_task *task, hr_error *err) {
    (void)err;
    stream_plan *self = (stream_plan *)plan;
    int chosen = -1;
    for (int i = 0; i < self->workers; i++) {
        int worker = (self->turn + i) % self->workers;
        if (self->worker_streams[worker].ended) continue;
        if (chosen < 0 ||
            self->worker_streams[worker].pending < self->worker_streams[chosen].pending)
            chosen = worker;
        if (self->in_turn) break;
    }
    if (chosen < 0) return HR_END;
    self->turn = chosen + 1;
    self->worker_streams[chosen].pending++;
    task->worker = chosen;
    task->epoch = self->epoch;
    task->seed = self->seed;
    task->parts[HR_RESUME] = self->worker_streams[chosen].resume;
    self->worker_streams[chosen].resume = (hr_bytes){0};
    return HR_OK;
}

static void delivered(hr_plan *plan, const hr_task *task, hr_status status) {
    stream_plan *self = (stream_plan *)plan;
    self->worker_streams[task->worker].pending--;
    if (status == HR_END) self->worker_streams[task->worker].ended = true;
}

static void destroy(hr_plan *plan) {
    stream_plan *self = (stream_plan *)plan;
    for (int i = 0; i < self->workers; i++) hr_bytes_free(&self->worker_streams[i].resume);
    free(self);
}

hr_status hr_plan_stream(const hr_stream_options *options, hr_plan **out, hr_error *err) {
    static const hr_plan_ops ops = {.next = next, .delivered = delivered, .destroy = destroy};
    *out = NULL;
    stream_plan *self =
        calloc(1, sizeof *self + (size_t)options->worker_streams * sizeof self->worker_streams[0]);
    if (!self) return hr_fail_memory(err, "a plan");
    self->plan = (hr_plan){.ops = &ops};
    self->seed = options->seed;
    self->epoch = options->epoch;
    self->in_turn = options->in_turn;
    self->workers = options->worker_streams;
    self->turn = options->first;
    hr_status status = HR_OK;
    for (int i = 0; status == HR_OK && i < options->worker_streams; i++)
        status = hr_bytes_assign(&self->worker_streams[i].resume, options->resume[i].data,
                                 options->resume[i].size, err);
    if (status == HR_OK)
        *out = &self->plan;
    else
        destroy(&self->plan);
    return status;
}
