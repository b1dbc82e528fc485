#include "loader/order_plan.h"

#include <stdlib.h>

hr_status hr_order_plan_finish(hr_order_plan *self, hr_status status, hr_plan **out,
                               hr_plan_progress **progress, hr_error *err) {
    if (status != HR_OK || !(self->progress = malloc(sizeof *self->progress))) {
        self->plan.ops->destroy(&self->plan);
        return hr_fail_memory(err, "a plan");
    }
    *self->progress = (hr_plan_progress){.refs = 2};
    *progress = self->progress;
    *out = &self->plan;
    return HR_OK;
}

void hr_order_plan_delivered(hr_plan *plan, const hr_task *task, hr_status status) {
    (void)task;
    hr_plan_progress *progress = ((hr_order_plan *)plan)->progress;
    int64_t count = ++progress->delivered;
    if (status == HR_OK) progress->passed = count;
}

void hr_order_plan_ended(hr_plan *plan) {
    hr_plan_progress *progress = ((hr_order_plan *)plan)->progress;
    progress->passed = progress->delivered;
    progress->has_ended = true;
}

void hr_order_plan_free(hr_order_plan *self) {
    hr_plan_progress_release(self->progress);
    hr_bytes_free(&self->plan.warning);
    free(self);
}

void hr_plan_progress_release(hr_plan_progress *progress) {
    if (progress && hr_refs_drop(&progress->refs)) free(progress);
}
