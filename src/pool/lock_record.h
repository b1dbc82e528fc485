/* The named semaphores that a worker process holds. The record is in shared memory, so it outlives
 * the worker.
 *
 * The kernel does not release a semaphore when its holder dies. The worker writes the record, one
 * thread at a time, and the consumer reads it after the worker has ended. */
#ifndef HR_POOL_LOCK_RECORD_H
#define HR_POOL_LOCK_RECORD_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum {
    HR_MAX_HELD_LOCKS = 64,
};

typedef struct hr_held_lock {
    _Atomic uint64_t id; /* of an hr_named_semaphore */
    atomic_int held;     /* how many times */
    atomic_int changing; /* threads that are taking or releasing it; `held` may be out of date */
    int max_value;       /* the semaphore's greatest value */
    /* A permit may be a token that is consumed and never released. Such a permit counts as `kept`
     * if it outlives its task, or was taken by a call that does not block. */
    bool may_be_token;
    int64_t kept;
} hr_held_lock;

typedef struct hr_lock_record {
    atomic_int remote;   /* held locks that live in a server, which the consumer cannot release */
    atomic_bool is_used; /* whether `locks` has any entry */
    hr_held_lock locks[HR_MAX_HELD_LOCKS];
} hr_lock_record;

/* Returns the entry for a semaphore, and adds it if necessary; NULL if the record is full. An entry
 * is not reused while `held` or `changing` is above 0. */
hr_held_lock *hr_lock_record_entry(hr_lock_record *record, uint64_t id);

void hr_lock_record_end_task(hr_lock_record *record);
void hr_lock_record_clear(hr_lock_record *record);
bool hr_lock_record_holds_any(const hr_lock_record *record);
bool hr_lock_record_holds(const hr_lock_record *record, uint64_t id);

#endif
