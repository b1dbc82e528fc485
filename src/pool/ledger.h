/* A ledger: the sums of where a loader's time has gone. Thread-safe, and usable after a fork.
 * Times are nanoseconds, and moments are those of hr_os_now_ns. */
#ifndef HR_POOL_LEDGER_H
#define HR_POOL_LEDGER_H

#include "batch/writer.h"

typedef struct hr_ledger hr_ledger;

hr_status hr_ledger_new(hr_ledger **out, hr_error *err);
hr_ledger *hr_ledger_retain(hr_ledger *ledger);
void hr_ledger_release(hr_ledger *ledger); /* accepts NULL */

/* For the loader's slabs; borrowed. */
hr_meter *hr_ledger_meter(const hr_ledger *ledger);

/* The training loop's side. */

/* One call that the loop makes, and what it brings. */
typedef struct hr_visit {
    int64_t began_at;
    int64_t starting;
    int64_t sampling;
    int64_t unpacking;
    int64_t batches;
    int64_t rows;
    int64_t skipped;
} hr_visit;

/* The time since the last visit now counts as the loop's own, unless there has been a pause. */
hr_visit hr_ledger_enter(hr_ledger *ledger);
void hr_ledger_leave(hr_ledger *ledger, const hr_visit *visit, int64_t now);

/* Stops the loop's clock, as from the end of the last visit and until the next. */
void hr_ledger_pause(hr_ledger *ledger);

/* The workers' side. */

typedef struct hr_staff {
    int workers; /* 0 if the consumer does the work */
    bool are_threads;
    bool persist;
} hr_staff;

/* These are the workers from now on. */
void hr_ledger_employ(hr_ledger *ledger, hr_staff staff);

void hr_ledger_add_start(hr_ledger *ledger, int worker, int64_t began_at, int64_t ready_at);
void hr_ledger_add_task(hr_ledger *ledger, int worker, const hr_outcome *outcome);
void hr_ledger_add_loss(hr_ledger *ledger);

/* The slowest samples. */

typedef struct hr_slow {
    int64_t index; /* or the hash of the key */
    hr_parcel key; /* if only the host understands it */
    int worker;
    bool is_item; /* of this worker's stream, so that another's of that number is not the same */
    int64_t time;
} hr_slow;

/* Whether a sample that took so long would be among them. */
bool hr_ledger_is_slow(hr_ledger *ledger, int64_t time);

/* Takes the sample's key. It may drop a key, so no lock may be held. */
void hr_ledger_add_slow(hr_ledger *ledger, hr_slow sample);

/* Borrowed until the next hr_ledger_add_slow; NULL where a sample has none. */
typedef struct hr_slow_keys {
    void *objects[HR_MOST_SLOWEST];
} hr_slow_keys;

hr_slow_keys hr_ledger_keys(hr_ledger *ledger);

/* Reading. */

/* Gives everything but the advice, and returns the latest staff. */
hr_staff hr_ledger_read(hr_ledger *ledger, hr_stats *stats);

/* False if there has been no such worker. */
bool hr_ledger_read_worker(hr_ledger *ledger, int worker, hr_worker_stats *stats);

#endif
