#include "loader/schedule.h"

#include "order/state.h"

hr_status hr_schedule_init(hr_schedule *schedule, int64_t rows, const hr_loader_options *options,
                           hr_error *err) {
    *schedule = (hr_schedule){0};
    hr_order *order;
    HR_TRY(hr_order_new(rows, options, &order, err));
    hr_status status = hr_cursor_seek(&schedule->start, order, options->seed, 0, err);
    hr_order_release(order);
    return status;
}

void hr_schedule_forget_plan(hr_schedule *schedule) {
    hr_tally_release(schedule->tally);
    schedule->tally = NULL;
    schedule->follows = false;
}

/* Counts what has been delivered. The end of the plan's epoch is the start of the next plan. */
static hr_status catch_up(hr_schedule *self, hr_error *err) {
    if (!self->tally) return HR_OK;
    int64_t delivered = self->tally->delivered;
    int64_t steps = delivered - self->counted;
    self->follows |= steps > 0;
    hr_status status = hr_cursor_advance(&self->now, &steps, err);
    self->counted = delivered - steps;
    if (status != HR_OK || delivered < self->length) return status;
    HR_TRY(hr_cursor_assign(&self->start, &self->now, err));
    hr_schedule_forget_plan(self);
    return HR_OK;
}

static hr_cursor *place_of(hr_schedule *self) {
    return self->follows ? &self->now : &self->start;
}

hr_status hr_schedule_settle(hr_schedule *schedule, hr_error *err) {
    HR_TRY(catch_up(schedule, err));
    if (schedule->follows && !schedule->start.order->is_sharded)
        HR_TRY(hr_cursor_next_epoch(&schedule->start, &schedule->now, err));
    schedule->follows = false;
    return HR_OK;
}

hr_status hr_schedule_open(hr_schedule *schedule, hr_plan **out, hr_error *err) {
    *out = NULL;
    HR_TRY(hr_schedule_settle(schedule, err));
    hr_schedule_forget_plan(schedule);
    HR_TRY(hr_cursor_prepare(&schedule->start, err));
    HR_TRY(hr_cursor_assign(&schedule->now, &schedule->start, err));
    HR_TRY(hr_plan_order(&schedule->start, out, &schedule->tally, err));
    schedule->counted = 0;
    schedule->length = hr_cursor_left(&schedule->start);
    schedule->follows = true;
    return HR_OK;
}

hr_status hr_schedule_set_epoch(hr_schedule *schedule, int64_t epoch, hr_error *err) {
    HR_TRY(catch_up(schedule, err));
    hr_cursor *start = &schedule->start;
    if (epoch != start->epoch) {
        HR_TRY(hr_cursor_seek(start, start->order, start->seed, epoch, err));
        hr_schedule_forget_plan(schedule);
    }
    schedule->follows = false; /* but only until a plan of this very epoch delivers again */
    return HR_OK;
}

hr_status hr_schedule_length(hr_schedule *schedule, int64_t *batches, hr_error *err) {
    HR_TRY(catch_up(schedule, err));
    hr_cursor *place = place_of(schedule);
    if (!place->order->rules.batches_per_epoch) HR_TRY(hr_cursor_prepare(place, err));
    *batches = place->batches + hr_cursor_left(place);
    return HR_OK;
}

hr_status hr_schedule_save(hr_schedule *schedule, const char **state, hr_error *err) {
    *state = NULL;
    HR_TRY(catch_up(schedule, err));
    HR_TRY(hr_state_write(place_of(schedule), &schedule->text, err));
    *state = schedule->text.data;
    return HR_OK;
}

hr_status hr_schedule_load(hr_schedule *schedule, const char *state, bool any_seed, hr_error *err) {
    HR_TRY(hr_state_read(&schedule->start, state, any_seed, err));
    hr_schedule_forget_plan(schedule);
    return HR_OK;
}

void hr_schedule_free(hr_schedule *schedule) {
    hr_cursor_free(&schedule->start);
    hr_cursor_free(&schedule->now);
    hr_tally_release(schedule->tally);
    hr_bytes_free(&schedule->text);
    *schedule = (hr_schedule){0};
}
