/* A slab pool: the slabs that a loader reuses, each in a numbered place. Not thread-safe. */
#ifndef HR_BATCH_SLAB_POOL_H
#define HR_BATCH_SLAB_POOL_H

#include "batch/slab.h"

typedef struct hr_place {
    hr_slab *slab;     /* or NULL */
    bool in_work;      /* between hr_slab_pool_take and hr_slab_pool_settle */
    uint64_t taken_at; /* in takes */
} hr_place;

typedef struct hr_slab_pool {
    int window; /* batches in flight */
    bool shared;
    hr_meter *meter;
    uint64_t takes;
    int n_places;
    hr_place places[];
} hr_slab_pool;

/* meter: must outlive the slab pool. */
hr_status hr_slab_pool_new(int window, bool shared, hr_meter *meter, hr_slab_pool **out,
                           hr_error *err);

/* Finds a slab of at least `size` bytes to work in. Held batches never stand in the way: the one
 * held longest loses its place.
 * place: -1 if every place is in work; otherwise the caller has a lease on that place's slab. */
hr_status hr_slab_pool_take(hr_slab_pool *slab_pool, size_t size, int *place, hr_error *err);

/* The work has ended. Unless the slab is `sound`, it is never used again. */
void hr_slab_pool_settle(hr_slab_pool *slab_pool, int place, bool sound);

/* Between epochs: keeps no more than the next one needs. */
void hr_slab_pool_rest(hr_slab_pool *slab_pool);

void hr_slab_pool_free(hr_slab_pool *slab_pool); /* accepts NULL */

#endif
