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
    } lanes[];
} stream_plan;

static hr_status next(hr_plan *plan, hr_task *task, hr_error *err) {
    (void)err;
    stream_plan *self = (stream_plan *)plan;
    int chosen = -1;
    for (int i = 0; i < self->workers; i++) {
        int worker = (self->turn + i) % self->workers;
        if (self->lanes[worker].ended) continue;
        if (chosen < 0 || self->lanes[worker].pending < self->lanes[chosen].pending)
            chosen = worker;
        if (self->in_turn) break;
    }
    if (chosen < 0) return HR_END;
    self->turn = chosen + 1;
    self->lanes[chosen].pending++;
    task->worker = chosen;
    task->epoch = self->epoch;
    task->seed = self->seed;
    return HR_OK;
}

static void delivered(hr_plan *plan, const hr_task *task, hr_status status) {
    stream_plan *self = (stream_plan *)plan;
    self->lanes[task->worker].pending--;
    if (status == HR_END) self->lanes[task->worker].ended = true;
}

static void destroy(hr_plan *plan) {
    free(plan);
}

hr_status hr_plan_stream(int workers, bool in_turn, uint64_t seed, int64_t epoch, hr_plan **out,
                         hr_error *err) {
    static const hr_plan_ops ops = {.next = next, .delivered = delivered, .destroy = destroy};
    if (workers == 0) workers = 1;
    stream_plan *self = calloc(1, sizeof *self + (size_t)workers * sizeof self->lanes[0]);
    *out = (hr_plan *)self;
    if (!self) return hr_fail_memory(err, "a plan");
    *self = (stream_plan){
        .plan.ops = &ops, .seed = seed, .epoch = epoch, .in_turn = in_turn, .workers = workers};
    return HR_OK;
}
