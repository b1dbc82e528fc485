/* A plan: which tasks make up one epoch. Each kind embeds an hr_plan as its first member. */
#ifndef HR_LOADER_PLAN_H
#define HR_LOADER_PLAN_H

#include "batch/task.h"

typedef struct hr_plan hr_plan;

/* These are called by the iterator's thread, with none of our locks held. */
typedef struct hr_plan_ops {
    /* Describes the next task, in one that is blank but for its sequence number. Returns HR_OK;
     * HR_END; HR_TIMEOUT if there is none until another batch is delivered; HR_INTERRUPTED; or a
     * failure, which is reported in this batch's turn. Loads take no sequence number. */
    hr_status (*next)(hr_plan *plan, hr_task *task, hr_error *err);

    /* Optional. The batch has had its turn; `status` is HR_END if its stream was over. */
    void (*delivered)(hr_plan *plan, const hr_task *task, hr_status status);

    void (*destroy)(hr_plan *plan);
} hr_plan_ops;

struct hr_plan {
    const hr_plan_ops *ops;
};

typedef struct hr_order_options {
    int64_t rows;
    int64_t batch_size;
    uint64_t seed;
    bool shuffle;
    bool drop_last;
} hr_order_options;

/* Our order: a function of (seed, epoch), in which any worker takes any batch. */
hr_status hr_plan_order(const hr_order_options *options, int64_t epoch, hr_plan **out,
                        hr_error *err);

/* A stream: each worker gives a batch in turn until it has no more. Unless `in_turn`, a worker is
 * asked again as soon as it has given one. */
hr_status hr_plan_stream(int workers, bool in_turn, uint64_t seed, int64_t epoch, hr_plan **out,
                         hr_error *err);

#endif
