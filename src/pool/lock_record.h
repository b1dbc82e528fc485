/* The named semaphores that a worker process holds, noted in shared memory so as to outlast it.
 *
 * The kernel does not release a semaphore when its holder dies. The worker writes the record, one
 * thread at a time, and the consumer reads it once the worker has ended. */
#ifndef HR_POOL_LOCK_RECORD_H
#define HR_POOL_LOCK_RECORD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    HR_MOST_HELD_LOCKS = 64,
};

typedef struct hr_held_lock {
    _Atomic uint64_t id; /* of an hr_named_semaphore */
    atomic_int held;     /* how many times */
    atomic_int changing; /* threads that are taking or releasing it, so that `held` may be behind */
    int most;            /* the semaphore's greatest value */
    /* Permits may be tokens that are used up. They count as `kept` if they outlast their task, or
     * were taken by a call that does not wait. */
    bool may_be_token;
    int64_t kept;
} hr_held_lock;

typedef struct hr_lock_record {
    atomic_int remote;   /* held locks that live in a server, and that we cannot release */
    atomic_bool is_used; /* whether `locks` is */
    hr_held_lock locks[HR_MOST_HELD_LOCKS];
} hr_lock_record;

/* The entry for a semaphore, which may be new; NULL if the record is full. An entry stays while
 * `held` or `changing` is above 0. */
hr_held_lock *hr_lock_record_entry(hr_lock_record *record, uint64_t id);

void hr_lock_record_end_task(hr_lock_record *record);
void hr_lock_record_clear(hr_lock_record *record);
bool hr_lock_record_holds_any(const hr_lock_record *record);
bool hr_lock_record_holds(const hr_lock_record *record, uint64_t id);

#endif
