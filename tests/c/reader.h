/* One rank's view of an order, with no source and no workers: a schedule and its newest plan.
 * These functions fail the test if they do not succeed. */
#ifndef TESTS_READER_H
#define TESTS_READER_H

#include "support.h"

#include "loader/schedule.h"

typedef struct reader {
    hr_schedule schedule;
    hr_plan *plan;
    hr_task task; /* the newest batch */
    const int64_t *rows;
    int64_t count;
} reader;

void open_reader(reader *self, int64_t count, hr_loader_options options);
void close_reader(reader *self);

void begin_epoch(reader *self);
bool take_batch(reader *self); /* false at the epoch's end */
void take_batches(reader *self, int64_t count);

/* Begins an epoch, and puts all of its rows in `seen`, which has room for `most`. */
int64_t read_epoch(reader *self, int64_t *seen, int64_t most);

void set_epoch(reader *self, int64_t epoch);
int64_t length_of(reader *self);
const char *state_of(reader *self); /* borrowed until the next call */
void load_state(reader *self, const char *state);

/* Has `self` be a reader with these options, which goes on from where it was. */
void reopen_reader(reader *self, hr_loader_options options);

#endif
