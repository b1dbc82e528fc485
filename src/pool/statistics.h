/* Statistics: totals of where a loader's time has gone. Thread-safe, and usable after a fork. Times
 * are in nanoseconds, on the clock of hr_os_now_ns. */
#ifndef HR_POOL_STATISTICS_H
#define HR_POOL_STATISTICS_H

#include "batch/writer.h"

typedef struct hr_statistics hr_statistics;

hr_status hr_statistics_new(hr_statistics **out, hr_error *err);
hr_statistics *hr_statistics_retain(hr_statistics *self);
void hr_statistics_release(hr_statistics *self); /* accepts NULL */

/* For the loader's slabs; borrowed. */
hr_meter *hr_statistics_meter(const hr_statistics *self);

/* The training loop's side. */

/* One call from the training loop into the loader: its times, and what it delivered. */
typedef struct hr_timed_call {
    int64_t began_at;
    int64_t starting;
    int64_t sampling;
    int64_t unpacking;
    int64_t batches;
    int64_t rows;
    int64_t skipped;
} hr_timed_call;

/* Bracket a call. The time since the previous call counts as the training loop's own, unless there
 * was a pause. */
hr_timed_call hr_statistics_enter(hr_statistics *self);
void hr_statistics_leave(hr_statistics *self, const hr_timed_call *call, int64_t now);

/* Counts a wait that has just ended, outside any call: for another thread to unpack a batch, and
 * then to copy it to a device. */
void hr_statistics_add_copy(hr_statistics *self, int64_t unpacking, int64_t copying);

/* Pauses the loop's clock, from the end of the last call until the start of the next. */
void hr_statistics_pause(hr_statistics *self);

/* The workers' side. */

typedef struct hr_worker_setup {
    int workers; /* 0 if the consumer does the work */
    bool are_threads;
    bool persist;
} hr_worker_setup;

/* Records the workers that are in use from now on. */
void hr_statistics_set_workers(hr_statistics *self, hr_worker_setup setup);

void hr_statistics_add_start(hr_statistics *self, int worker, int64_t began_at, int64_t ready_at);
void hr_statistics_add_task(hr_statistics *self, int worker, const hr_outcome *outcome);
void hr_statistics_add_loss(hr_statistics *self);

/* The slowest samples. */

typedef struct hr_slow {
    int64_t index;    /* or the hash of the key */
    hr_owned_ptr key; /* set if the sample has a key that only the host language understands */
    int worker;
    bool is_item; /* `index` counts items in this worker's stream, not rows */
    int64_t time;
} hr_slow;

/* Whether a sample that took this long would be one of the slowest. */
bool hr_statistics_is_slow(hr_statistics *self, int64_t time);

/* Takes the sample's key. It may drop a key, so no lock may be held. */
void hr_statistics_add_slow(hr_statistics *self, hr_slow sample);

/* Borrowed until the next hr_statistics_add_slow; NULL where a sample has none. */
typedef struct hr_slow_keys {
    void *objects[HR_MOST_SLOWEST];
} hr_slow_keys;

hr_slow_keys hr_statistics_keys(hr_statistics *self);

/* Reading. */

/* Fills in everything except the advice, and returns the latest worker setup. */
hr_worker_setup hr_statistics_read(hr_statistics *self, hr_stats *stats);

/* False if there has been no such worker. */
bool hr_statistics_read_worker(hr_statistics *self, int worker, hr_worker_stats *stats);

#endif
