#include "loader/schedule.h"

#include "loader/source_order.h"
#include "order/mixture_cursor.h"
#include "order/state.h"

#include <inttypes.h>

hr_status hr_schedule_init(hr_schedule *schedule, const hr_source *source,
                           const hr_loader_options *options, hr_error *err) {
    *schedule = (hr_schedule){0};
    hr_order *order;
    HR_TRY(hr_source_order(source, options, &order, err));
    schedule->loaded = (hr_cursor){.order = order, .seed = options->seed};
    return hr_cursor_assign(&schedule->start, &schedule->loaded, err);
}

void hr_schedule_forget_plan(hr_schedule *schedule) {
    hr_plan_progress_release(schedule->progress);
    schedule->progress = NULL;
    schedule->follows = false;
}

typedef enum failures {
    STOP_BEFORE_FAILURES, /* for a state, so that a resume tries those batches again */
    PASS_FAILURES,        /* the program is going on to another plan */
} failures;

/* An epoch of a single batch is over with that batch, since a loop that counts its batches never
 * asks for the end, and cannot be told from a peek. */
static bool is_peek(const hr_schedule *self, bool has_ended) {
    bool had_whole_epoch = !self->is_resumed && self->counted == self->length;
    return self->start.order->is_sharded && self->counted <= 1 && !has_ended && !had_whole_epoch;
}

/* Counts what has been delivered. The end of the plan's epoch is the start of the next plan. */
static hr_status catch_up(hr_schedule *self, failures latest, hr_error *err) {
    if (!self->progress) return HR_OK;
    bool has_ended =
        self->progress->has_ended; /* first, so that the counts are final if it is set */
    int64_t reached = latest == PASS_FAILURES ? self->progress->delivered : self->progress->passed;
    if (reached >= self->counted && self->now.epoch == self->epoch) {
        int64_t steps = reached - self->counted;
        self->follows |= steps > 0;
        hr_status status = hr_cursor_advance(&self->now, &steps, err);
        self->counted = reached - steps;
        HR_TRY(status);
    }
    self->is_peek = is_peek(self, has_ended);
    if (self->counted < self->length || self->is_peek) return HR_OK;
    HR_TRY(hr_cursor_assign(&self->start, &self->now, err));
    hr_schedule_forget_plan(self);
    return HR_OK;
}

static hr_cursor *current_cursor(hr_schedule *self) {
    return self->follows ? &self->now : &self->start;
}

static hr_status settle(hr_schedule *schedule, hr_error *err) {
    HR_TRY(catch_up(schedule, PASS_FAILURES, err));
    if (schedule->follows && !schedule->is_peek)
        HR_TRY(hr_cursor_next_epoch(&schedule->start, &schedule->now, err));
    schedule->follows = false;
    return HR_OK;
}

/* If a resumed epoch had one batch left, a peek looks the same as a loop that counts its steps. To
 * guess would repeat a step in the one, or lose it and put the ranks out of step in the other. */
hr_status hr_schedule_decide_start(hr_schedule *schedule, hr_error *err) {
    HR_TRY(catch_up(schedule, PASS_FAILURES, err));
    if (!schedule->follows || !schedule->is_peek || schedule->length != 1 ||
        schedule->progress->passed != 1)
        return settle(schedule, err);
    return hr_fail(err, HR_INVALID,
                   "epoch %" PRId64 " was resumed at its last batch, and the loader cannot tell "
                   "whether you trained on that batch or only looked at it. Call set_epoch(%" PRId64
                   ") to go on to the next epoch, or set_epoch(%" PRId64 ") to get the batch again",
                   schedule->epoch, schedule->epoch + 1, schedule->epoch);
}

hr_status hr_schedule_open(hr_schedule *schedule, hr_plan **out, hr_error *err) {
    *out = NULL;
    HR_TRY(hr_schedule_decide_start(schedule, err));
    hr_schedule_forget_plan(schedule);
    HR_TRY(hr_cursor_prepare(&schedule->start, err));
    HR_TRY(hr_cursor_assign(&schedule->now, &schedule->start, err));
    HR_TRY((schedule->start.order->mixture ? hr_plan_mixture : hr_plan_order)(
        &schedule->start, out, &schedule->progress, err));
    schedule->counted = 0;
    schedule->length = hr_cursor_left(&schedule->start);
    schedule->epoch = schedule->start.epoch;
    schedule->is_resumed = schedule->start.batches > 0;
    schedule->follows = true;
    return HR_OK;
}

/* The epoch after one that was begun carries on from there. Any other is calculated, and so is
 * that one if the program has only looked at a first batch, as it may before it resumes. */
static hr_status move_to_epoch(hr_schedule *self, int64_t epoch, hr_error *err) {
    const hr_cursor *cursor = current_cursor(self);
    bool is_begun = cursor->batches > (self->start.batches ? 0 : 1);
    if (is_begun && epoch == cursor->epoch + 1)
        return hr_cursor_next_epoch(&self->start, cursor, err);
    return hr_cursor_seek(&self->start, &self->loaded, epoch, err);
}

hr_status hr_schedule_set_epoch(hr_schedule *schedule, int64_t epoch, hr_error *err) {
    HR_TRY(catch_up(schedule, PASS_FAILURES, err));
    if (epoch != schedule->start.epoch) {
        HR_TRY(move_to_epoch(schedule, epoch, err));
        hr_schedule_forget_plan(schedule);
    }
    schedule->follows = false; /* but only until a plan of this very epoch delivers again */
    return HR_OK;
}

hr_status hr_schedule_length(hr_schedule *schedule, int64_t *batches, hr_error *err) {
    HR_TRY(catch_up(schedule, STOP_BEFORE_FAILURES, err));
    hr_cursor *cursor = schedule->is_peek ? &schedule->start : current_cursor(schedule);
    if (!cursor->order->options.batches_per_epoch) HR_TRY(hr_cursor_prepare(cursor, err));
    *batches = cursor->batches + hr_cursor_left(cursor);
    return HR_OK;
}

hr_status hr_schedule_save(hr_schedule *schedule, const char **state, hr_error *err) {
    *state = NULL;
    HR_TRY(catch_up(schedule, STOP_BEFORE_FAILURES, err));
    HR_TRY(hr_state_write(current_cursor(schedule), &schedule->text, err));
    *state = schedule->text.data;
    return HR_OK;
}

hr_status hr_schedule_source_rows(hr_schedule *schedule, int64_t *rows, hr_error *err) {
    HR_TRY(catch_up(schedule, STOP_BEFORE_FAILURES, err));
    hr_tally tally;
    hr_status status = hr_mixture_cursor_tally(current_cursor(schedule), &tally, err);
    if (status == HR_OK) hr_tally_count(&tally, current_cursor(schedule)->position, rows);
    hr_tally_free(&tally);
    return status;
}

/* Settles a twin, so that the schedule itself goes on following its plan. */
hr_status hr_schedule_save_next(hr_schedule *schedule, const char **state, hr_error *err) {
    hr_schedule twin = *schedule;
    twin.start = twin.loaded = twin.now = (hr_cursor){0};
    twin.text = (hr_bytes){0};
    if (twin.progress) hr_refs_add(&twin.progress->refs);
    hr_status status = hr_cursor_assign(&twin.start, &schedule->start, err);
    if (status == HR_OK && twin.progress) status = hr_cursor_assign(&twin.now, &schedule->now, err);
    if (status == HR_OK) status = settle(&twin, err);
    if (status == HR_OK) status = hr_state_write(&twin.start, &schedule->text, err);
    hr_schedule_free(&twin);
    *state = status == HR_OK ? schedule->text.data : NULL;
    return status;
}

hr_status hr_schedule_load(hr_schedule *schedule, const char *state, bool any_seed, hr_error *err) {
    hr_cursor found = {0};
    hr_status status = hr_cursor_assign(&found, &schedule->loaded, err);
    if (status == HR_OK) status = hr_state_read(&found, state, any_seed, err);
    if (status == HR_OK) status = hr_cursor_assign(&schedule->start, &found, err);
    hr_cursor_free(status == HR_OK ? &schedule->loaded : &found);
    HR_TRY(status);
    schedule->loaded = found;
    hr_cursor_drop_partition(&schedule->loaded);
    hr_schedule_forget_plan(schedule);
    return HR_OK;
}

void hr_schedule_free(hr_schedule *schedule) {
    hr_cursor_free(&schedule->start);
    hr_cursor_free(&schedule->loaded);
    hr_cursor_free(&schedule->now);
    hr_plan_progress_release(schedule->progress);
    hr_bytes_free(&schedule->text);
    *schedule = (hr_schedule){0};
}
