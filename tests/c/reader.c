#include "reader.h"

#include <string.h>

void open_reader(reader *self, int64_t count, hr_loader_options options) {
    *self = (reader){0};
    hr_error err;
    expect_ok(hr_schedule_init(&self->schedule, &(hr_source){.rows = count}, &options, &err), &err);
}

void close_reader(reader *self) {
    if (self->plan) self->plan->ops->destroy(self->plan);
    hr_task_free(&self->task);
    hr_schedule_free(&self->schedule);
}

void begin_epoch(reader *self) {
    if (self->plan) self->plan->ops->destroy(self->plan);
    hr_error err;
    expect_ok(hr_schedule_open(&self->schedule, &self->plan, &err), &err);
}

bool take_batch(reader *self) {
    self->task.parts[HR_ROWS].size = 0;
    hr_error err;
    hr_status status = self->plan->ops->next(self->plan, &self->task, &err);
    if (status == HR_END) {
        self->plan->ops->ended(self->plan);
        return false;
    }
    expect_ok(status, &err);
    self->plan->ops->delivered(self->plan, &self->task, HR_OK);
    self->rows = hr_task_numbers(&self->task, HR_ROWS);
    self->count = (int64_t)hr_task_count(&self->task, HR_ROWS);
    assert_true(self->count > 0);
    return true;
}

void take_batches(reader *self, int64_t count) {
    while (count--) assert_true(take_batch(self));
}

int64_t read_epoch(reader *self, int64_t *seen, int64_t most) {
    int64_t count = 0;
    for (begin_epoch(self); take_batch(self); count += self->count) {
        assert_true(count + self->count <= most);
        memcpy(seen + count, self->rows, (size_t)self->count * sizeof *seen);
    }
    return count;
}

void set_epoch(reader *self, int64_t epoch) {
    hr_error err;
    expect_ok(hr_schedule_set_epoch(&self->schedule, epoch, &err), &err);
}

int64_t length_of(reader *self) {
    hr_error err;
    int64_t length = -1;
    expect_ok(hr_schedule_length(&self->schedule, &length, &err), &err);
    return length;
}

const char *state_of(reader *self) {
    hr_error err;
    const char *state;
    expect_ok(hr_schedule_save(&self->schedule, &state, &err), &err);
    return state;
}

void load_state(reader *self, const char *state) {
    hr_error err;
    expect_ok(hr_schedule_load(&self->schedule, state, false, &err), &err);
}

void reopen_reader(reader *self, hr_loader_options options) {
    reader successor;
    open_reader(&successor, self->schedule.start.order->options.rows, options);
    load_state(&successor, state_of(self));
    close_reader(self);
    *self = successor;
}
