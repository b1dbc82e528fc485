/* A slab pool: the slabs that a loader reuses, each in a numbered slot. Not thread-safe. */
#ifndef HR_BATCH_SLAB_POOL_H
#define HR_BATCH_SLAB_POOL_H

#include "batch/slab.h"

typedef struct hr_slab_slot {
    hr_slab *slab;     /* or NULL */
    bool has_task;     /* between hr_slab_pool_take and hr_slab_pool_finish */
    uint64_t taken_at; /* the value of `takes` when it was last taken */
} hr_slab_slot;

typedef struct hr_slab_pool {
    int max_in_flight;
    bool shared;
    hr_meter *meter;
    uint64_t takes;
    int n_slots;
    hr_slab_slot slots[];
} hr_slab_pool;

/* meter: must outlive the slab pool. */
hr_status hr_slab_pool_new(int max_in_flight, bool shared, hr_meter *meter, hr_slab_pool **out,
                           hr_error *err);

/* Finds a slab of at least `size` bytes for a task. Batches that the user holds never prevent this:
 * the slab that has been held longest is detached from its slot.
 * slot: set to -1 if every slot has a task; otherwise the caller has a lease on that slot's
 * slab. */
hr_status hr_slab_pool_take(hr_slab_pool *self, size_t size, int *slot, hr_error *err);

/* Call this when the slot's task has ended. Unless the slab is `intact`, it is never used again. */
void hr_slab_pool_finish(hr_slab_pool *self, int slot, bool intact);

/* Between epochs: frees the slabs that the next epoch will not need. */
void hr_slab_pool_trim(hr_slab_pool *self);

void hr_slab_pool_free(hr_slab_pool *self); /* accepts NULL */

#endif
