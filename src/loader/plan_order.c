#include "loader/order_plan.h"
#include "order/sequence.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct order_plan {
    hr_order_plan base;
    hr_cursor cursor; /* behind by `owed` steps, which a failure kept it from taking */
    int64_t owed;
    int64_t left;
    int64_t epoch;
    hr_sequence sequence;
    hr_sorted_bucket sorted;
    int64_t planned_rows;
    bool has_warned;
} order_plan;

static hr_status warn_of_repeats(order_plan *self, hr_error *err) {
    const hr_partition *partition = self->cursor.partition;
    hr_bytes *warning = &self->base.plan.warning;
    if (self->has_warned || !partition->repeats) return HR_OK;
    hr_bytes_print(warning,
                   "Rows are repeated, as DistributedSampler repeats them, since every rank must "
                   "take as many steps as the others, with no batch empty. In the last step over "
                   "the rows, %" PRId64 " of the %" PRId64 " ranks will get a repeated row.",
                   partition->repeats, partition->world);
    if (!warning->size) return hr_fail_memory(err, "a warning of rows that are repeated");
    self->has_warned = true;
    return HR_OK;
}

/* A row comes again in one pass if it is drawn by weight, if it was rolled over from an earlier
 * pass, or if it pads the last step. The task's rows are still positions. */
static hr_status number_draws(const hr_cursor *cursor, hr_slice cut, hr_task *task, hr_error *err) {
    const int64_t *positions = hr_task_numbers(task, HR_ROWS);
    hr_bytes *draws = &task->parts[HR_DRAWS];
    if (hr_partition_is_repeat(cursor->partition, cut))
        return hr_bytes_assign(draws, &(int64_t){INT64_MAX - cut.first}, sizeof(int64_t), err);
    bool is_weighted = cursor->order->values.cumulative != NULL;
    int64_t least = 0;
    for (int64_t i = 0; i < cut.count; i++) least = positions[i] < least ? positions[i] : least;
    if (!is_weighted && least == 0) return HR_OK;
    HR_TRY(hr_bytes_assign(draws, positions, task->parts[HR_ROWS].size, err));
    for (int64_t i = 0; !is_weighted && i < cut.count; i++)
        if (positions[i] > 0) ((int64_t *)draws->data)[i] = 0;
    return HR_OK;
}

static hr_status describe(order_plan *self, hr_task *task, hr_error *err) {
    hr_cursor *cursor = &self->cursor;
    HR_TRY(hr_cursor_advance(cursor, &self->owed, err));
    HR_TRY(hr_cursor_prepare(cursor, err));
    HR_TRY(warn_of_repeats(self, err));
    hr_slice cut;
    HR_TRY(hr_partition_slice(cursor->partition, cursor->order->rank, hr_cursor_step(cursor),
                              &self->sorted, &cut, err));
    self->planned_rows += cut.count; /* a lazy table's plan asks for whole windows at once */
    HR_TRY(hr_check_interrupt(cursor->order->values.interrupt, self->planned_rows - cut.count,
                              cut.count, err));
    int64_t *rows = hr_task_add_rows(task, (size_t)cut.count);
    if (!rows) return hr_fail_memory(err, "the rows of a batch");
    hr_partition_read(cursor->partition, &self->sorted, cut, rows);
    HR_TRY(number_draws(cursor, cut, task, err));
    task->epoch = self->epoch;
    task->seed = hr_pass_key(cursor->seed, cursor->pass, HR_FOR_ROWS);
    task->batch_seed =
        hr_random(hr_pass_key(cursor->seed, cursor->pass, HR_FOR_BATCHES), (uint64_t)rows[0]);
    const hr_stage *first = (const hr_stage *)cursor->stages.data;
    hr_sequence_set_ranks(&self->sequence, first->world, first->batching.batch_size);
    hr_sequence_apply(&self->sequence, cursor->pass, rows, (size_t)cut.count);
    return HR_OK;
}

static hr_status next(hr_plan *plan, hr_task *task, hr_error *err) {
    order_plan *self = (order_plan *)plan;
    if (self->left == 0) return HR_END;
    hr_status status = describe(self, task, err);
    if (status == HR_INTERRUPTED) return status;
    self->left--;
    self->owed++;
    return status;
}

/* Buckets sort a whole pass, which is too much work to do twice. */
static bool enter_next_epoch(hr_plan *plan) {
    order_plan *self = (order_plan *)plan;
    hr_cursor *cursor = &self->cursor;
    if (cursor->order->options.lengths || hr_cursor_advance(cursor, &self->owed, NULL) != HR_OK ||
        hr_cursor_prepare(cursor, NULL) != HR_OK)
        return false;
    self->left = hr_cursor_left(cursor);
    self->epoch = cursor->epoch;
    self->has_warned = true;
    return true;
}

static void destroy(hr_plan *plan) {
    order_plan *self = (order_plan *)plan;
    hr_sorted_bucket_free(&self->sorted);
    hr_sequence_free(&self->sequence);
    hr_cursor_free(&self->cursor);
    hr_order_plan_free(&self->base);
}

hr_status hr_plan_order(const hr_cursor *start, hr_plan **out, hr_plan_progress **progress,
                        hr_error *err) {
    static const hr_plan_ops ops = {.next = next,
                                    .delivered = hr_order_plan_delivered,
                                    .destroy = destroy,
                                    .ended = hr_order_plan_ended,
                                    .enter_next_epoch = enter_next_epoch};
    order_plan *self = malloc(sizeof *self);
    if (!self) return hr_fail_memory(err, "a plan");
    const hr_order_options *options = &start->order->options;
    *self = (order_plan){
        .base.plan = {.ops = &ops,
                      .keeps_step = start->order->is_sharded,
                      .ends_in_window = options->batches_per_epoch != 0,
                      .may_skim = start->order->values.cumulative && options->window_rows &&
                                  !options->bucket_rows,
                      .window_rows = options->window_rows > options->bucket_rows
                                         ? options->window_rows
                                         : options->bucket_rows},
        .left = hr_cursor_left(start),
        .epoch = start->epoch,
    };
    hr_status status = hr_cursor_assign(&self->cursor, start, err);
    if (status == HR_OK) status = hr_sequence_init(&self->sequence, start->order, start->seed, err);
    if (status == HR_OK) status = warn_of_repeats(self, err);
    return hr_order_plan_finish(&self->base, status, out, progress, err);
}
