/* A slab pool: the slabs that a loader reuses, each in a numbered slot. Between epochs they are
 * idle memory (os/idle_memory.h), where other loaders can find them too. Not thread-safe. */
#ifndef HR_BATCH_SLAB_POOL_H
#define HR_BATCH_SLAB_POOL_H

#include "batch/slab.h"

enum {
    HR_RECENT_BATCHES = 16,
};

typedef struct hr_slab_slot {
    hr_slab *slab;     /* or NULL */
    bool has_task;     /* between hr_slab_pool_take and hr_slab_pool_finish */
    uint64_t taken_at; /* the value of `takes` when it was last taken */
} hr_slab_slot;

typedef struct hr_slab_pool {
    int max_in_flight;
    bool shared;
    hr_meter *meter;
    const void *owner;
    uint64_t takes;
    uint64_t n_batches;
    size_t recent_sizes[HR_RECENT_BATCHES]; /* of those batches, in rotation */
    size_t largest_recent;
    int n_slots;
    hr_slab_slot slots[];
} hr_slab_pool;

/* meter: must outlive the slab pool.
 * owner: of its slabs while they are idle memory. */
hr_status hr_slab_pool_new(int max_in_flight, bool shared, hr_meter *meter, const void *owner,
                           hr_slab_pool **out, hr_error *err);

/* Finds a slab of at least `size` bytes for a task. Batches that the user holds never prevent this:
 * the slab that has been held longest is detached from its slot.
 * slot: set to -1 if every slot has a task; otherwise the caller has a lease on that slot's
 * slab. */
hr_status hr_slab_pool_take(hr_slab_pool *self, size_t size, int *slot, hr_error *err);

/* Call this when the slot's task has ended. Unless the slab is `intact`, it is never used again. */
void hr_slab_pool_finish(hr_slab_pool *self, int slot, bool intact);

/* Between epochs: frees the slabs that the next epoch will not need, and puts the others that have
 * no task into the idle memory. The caller then enforces its budget. */
void hr_slab_pool_trim(hr_slab_pool *self);

void hr_slab_pool_free(hr_slab_pool *self); /* accepts NULL */

#endif
