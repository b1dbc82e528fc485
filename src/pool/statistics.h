/* A statistics: the sums of where a loader's time has gone. Thread-safe, and usable after a fork.
 * Times are nanoseconds, and moments are those of hr_os_now_ns. */
#ifndef HR_POOL_STATISTICS_H
#define HR_POOL_STATISTICS_H

#include "batch/writer.h"

typedef struct hr_statistics hr_statistics;

hr_status hr_statistics_new(hr_statistics **out, hr_error *err);
hr_statistics *hr_statistics_retain(hr_statistics *statistics);
void hr_statistics_release(hr_statistics *statistics); /* accepts NULL */

/* For the loader's slabs; borrowed. */
hr_meter *hr_statistics_meter(const hr_statistics *statistics);

/* The training loop's side. */

/* One call that the loop makes, and what it brings. */
typedef struct hr_timed_call {
    int64_t began_at;
    int64_t starting;
    int64_t sampling;
    int64_t unpacking;
    int64_t batches;
    int64_t rows;
    int64_t skipped;
} hr_timed_call;

/* The time since the last visit now counts as the loop's own, unless there has been a pause. */
hr_timed_call hr_statistics_enter(hr_statistics *statistics);
void hr_statistics_leave(hr_statistics *statistics, const hr_timed_call *visit, int64_t now);

/* Stops the loop's clock, as from the end of the last visit and until the next. */
void hr_statistics_pause(hr_statistics *statistics);

/* The workers' side. */

typedef struct hr_staff {
    int workers; /* 0 if the consumer does the work */
    bool are_threads;
    bool persist;
} hr_staff;

/* These are the workers from now on. */
void hr_statistics_employ(hr_statistics *statistics, hr_staff staff);

void hr_statistics_add_start(hr_statistics *statistics, int worker, int64_t began_at,
                             int64_t ready_at);
void hr_statistics_add_task(hr_statistics *statistics, int worker, const hr_outcome *outcome);
void hr_statistics_add_loss(hr_statistics *statistics);

/* The slowest samples. */

typedef struct hr_slow {
    int64_t index;    /* or the hash of the key */
    hr_owned_ptr key; /* if only the host understands it */
    int worker;
    bool is_item; /* of this worker's stream, so that another's of that number is not the same */
    int64_t time;
} hr_slow;

/* Whether a sample that took so long would be among them. */
bool hr_statistics_is_slow(hr_statistics *statistics, int64_t time);

/* Takes the sample's key. It may drop a key, so no lock may be held. */
void hr_statistics_add_slow(hr_statistics *statistics, hr_slow sample);

/* Borrowed until the next hr_statistics_add_slow; NULL where a sample has none. */
typedef struct hr_slow_keys {
    void *objects[HR_MOST_SLOWEST];
} hr_slow_keys;

hr_slow_keys hr_statistics_keys(hr_statistics *statistics);

/* Reading. */

/* Gives everything but the advice, and returns the latest staff. */
hr_staff hr_statistics_read(hr_statistics *statistics, hr_stats *stats);

/* False if there has been no such worker. */
bool hr_statistics_read_worker(hr_statistics *statistics, int worker, hr_worker_stats *stats);

#endif
