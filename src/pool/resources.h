/* A shared resources: what a loader keeps from one pool of workers to the next. Thread-safe. */
#ifndef HR_POOL_RESOURCES_H
#define HR_POOL_RESOURCES_H

#include "batch/slab_pool.h"
#include "pool/statistics.h"

/* How a worker slot is filled. The last two are remedies for data that does not survive a fork. */
typedef enum hr_way {
    HR_WAY_USUAL,
    HR_WAY_CLEAN,
    HR_WAY_INLINE,
} hr_way;

typedef struct hr_resources {
    hr_refs refs;
    hr_slab_pool *_Atomic slab_pool;
    _Atomic uint64_t slab_pool_lineage;
    _Atomic hr_way way;           /* the remedy that has worked */
    atomic_bool may_go_inline;    /* the remedy was for a deadlock that other threads caused */
    atomic_bool fork_is_innocent; /* a sample has killed a clean worker too */
    hr_statistics *statistics;
} hr_resources;

hr_status hr_resources_new(hr_resources **out, hr_error *err);

/* The slab pool that was left here if it fits, and otherwise a new one; returned owned. */
hr_status hr_resources_take_slab_pool(hr_resources *resources, int window, bool shared,
                                      hr_slab_pool **out, hr_error *err);

/* slab pool: taken; NULL just frees the one that is here. */
void hr_resources_leave_slab_pool(hr_resources *resources, hr_slab_pool *slab_pool);

hr_resources *hr_resources_retain(hr_resources *resources);
void hr_resources_release(hr_resources *resources); /* accepts NULL */

#endif
