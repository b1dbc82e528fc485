#include "base/random.h"
#include "loader/plan.h"
#include "order/permutation.h"

#include <stdlib.h>

typedef struct order_plan {
    hr_plan plan;
    hr_order_options options;
    int64_t epoch;
    int64_t position;
    hr_permutation permutation;
} order_plan;

static hr_status next(hr_plan *plan, hr_task *task, hr_error *err) {
    order_plan *self = (order_plan *)plan;
    const hr_order_options *options = &self->options;
    int64_t left = options->rows - self->position;
    if (left == 0 || (left < options->batch_size && options->drop_last)) return HR_END;
    size_t count = (size_t)(left < options->batch_size ? left : options->batch_size);
    int64_t *rows = hr_task_add_rows(task, count);
    if (!rows) {
        self->position += (int64_t)count;
        return hr_fail_memory(err, "the rows of a batch");
    }
    for (size_t i = 0; i < count; i++) rows[i] = self->position++;
    if (options->shuffle) hr_permutation_apply(&self->permutation, rows, count);
    task->epoch = self->epoch;
    task->seed = hr_random(options->seed, (uint64_t)self->epoch);
    return HR_OK;
}

static void destroy(hr_plan *plan) {
    free(plan);
}

hr_status hr_plan_order(const hr_order_options *options, int64_t epoch, hr_plan **out,
                        hr_error *err) {
    static const hr_plan_ops ops = {.next = next, .destroy = destroy};
    order_plan *self = malloc(sizeof *self);
    *out = (hr_plan *)self;
    if (!self) return hr_fail_memory(err, "a plan");
    *self = (order_plan){.plan.ops = &ops, .options = *options, .epoch = epoch};
    hr_permutation_init(&self->permutation, options->rows,
                        hr_random(options->seed, (uint64_t)epoch));
    return HR_OK;
}
