/* What the plans of plan_order.c and plan_mixture.c share: counting the program's progress. */
#ifndef HR_LOADER_ORDER_PLAN_H
#define HR_LOADER_ORDER_PLAN_H

#include "loader/plan.h"

typedef struct hr_order_plan {
    hr_plan plan;
    hr_plan_progress *progress;
} hr_order_plan;

/* Gives a new plan its progress, and hands both over. Destroys it unless the status is HR_OK. */
hr_status hr_order_plan_finish(hr_order_plan *self, hr_status status, hr_plan **out,
                               hr_plan_progress **progress, hr_error *err);

/* See hr_plan_ops. */
void hr_order_plan_delivered(hr_plan *plan, const hr_task *task, hr_status status);
void hr_order_plan_ended(hr_plan *plan);

void hr_order_plan_free(hr_order_plan *self);

#endif
