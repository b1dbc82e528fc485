/* Shared resources: what a loader keeps from one pool of workers to the next. Thread-safe. */
#ifndef HR_POOL_RESOURCES_H
#define HR_POOL_RESOURCES_H

#include "batch/slab_pool.h"
#include "pool/statistics.h"

/* How a worker is started. The last two are fallbacks for data that does not survive a fork. */
typedef enum hr_start_mode {
    HR_START_DEFAULT, /* as the launcher does it */
    HR_START_SPAWN,   /* as a new program, instead of a fork */
    HR_START_INLINE,  /* not at all: the consumer does its tasks */
} hr_start_mode;

typedef struct hr_resources {
    hr_refs refs;
    hr_slab_pool *_Atomic slab_pool;
    _Atomic uint64_t slab_pool_fork_depth;
    _Atomic hr_start_mode start_mode; /* the fallback that has worked */
    atomic_bool may_go_inline;     /* the fallback was for a deadlock that other threads caused */
    atomic_bool spawn_crashes_too; /* a sample has killed a spawned worker too */
    atomic_bool keeps_buffers;     /* it is a user of the buffer cache */
    hr_statistics *statistics;
} hr_resources;

hr_status hr_resources_new(hr_resources **out, hr_error *err);

/* Returns the stored slab pool if it has these settings, and otherwise a new one; returned
 * owned. */
hr_status hr_resources_take_slab_pool(hr_resources *resources, int max_in_flight, bool shared,
                                      hr_slab_pool **out, hr_error *err);

/* Stores a slab pool for the next epoch, and frees the one stored before. Its slabs become idle
 * memory.
 * slab_pool: taken; may be NULL. */
void hr_resources_store_slab_pool(hr_resources *resources, hr_slab_pool *slab_pool);

/* Keeps the buffers of a lazy table's chunks for reuse. Otherwise the system would clear new pages
 * for the first window of each epoch. */
void hr_resources_keep_buffers(hr_resources *resources);

/* Frees the stored slab pool, those buffers, and all idle memory that has `resources` as its owner.
 */
void hr_resources_free_memory(hr_resources *resources);

hr_resources *hr_resources_retain(hr_resources *resources);
void hr_resources_release(hr_resources *resources); /* accepts NULL */

#endif
