/* A slab: the memory that carries a task to a worker, and the finished batch back.
 *
 * A reference to a slab is a lease on its contents. The slab pool holds a reference too, and reuses
 * the slab when no other is left. */
#ifndef HR_BATCH_SLAB_H
#define HR_BATCH_SLAB_H

#include "base/refs.h"
#include "os/idle_memory.h"
#include "os/memory.h"

#include <stdint.h>

/* Counts the bytes in one loader's slabs. Any slab may outlive the loader. */
typedef struct hr_meter {
    hr_refs refs;
    _Atomic int64_t bytes;
    _Atomic int64_t peak;
} hr_meter;

hr_meter *hr_meter_new(void);           /* NULL if memory ran out */
void hr_meter_release(hr_meter *meter); /* accepts NULL */

typedef struct hr_slab {
    hr_idle idle; /* between two epochs */
    int slot;     /* that it had in the earlier one */
    hr_refs refs;
    hr_region memory;
    uint64_t serial; /* unique in the process that made it */
    uint64_t fork_depth;
    size_t used;        /* by the finished batch in it */
    bool is_in_worker;  /* a worker's mapping of the consumer's slab */
    bool is_detached;   /* removed from its slab pool */
    atomic_bool lent;   /* user code can see it, and so would a forked child */
    uint64_t lent_at;   /* hr_os_forks() when it was lent */
    atomic_bool forked; /* a child may be reading it, so it is never written again */
    hr_meter *meter;    /* or NULL */
    size_t metered;
} hr_slab;

hr_status hr_slab_new(size_t size, bool shared, hr_slab **out, hr_error *err);

/* fd: taken, even on failure. */
hr_status hr_slab_map(int fd, uint64_t serial, hr_slab **out, hr_error *err);

/* Call this before user code gets a pointer into the slab. The caller must hold the only lease. */
hr_status hr_slab_lend(hr_slab *slab, hr_error *err);

/* Updates the meter with the slab's current size. The slab leaves any other meter. No worker
 * may be writing to it. */
void hr_slab_update_meter(hr_slab *slab, hr_meter *meter);

/* Whether the caller's reference is the only one. */
bool hr_slab_is_idle(const hr_slab *slab);

/* Prepares an idle slab for reuse. Returns false if it must not be reused. */
bool hr_slab_reclaim(hr_slab *slab);

/* Releases the slab pool's reference permanently. Any leases keep the contents, but the slab's
 * descriptor is closed. */
void hr_slab_detach(hr_slab *slab);

/* Whether so many slabs are held that more could exhaust the process's mappings. */
bool hr_slabs_are_scarce(void);

hr_slab *hr_slab_retain(hr_slab *slab);
void hr_slab_release(hr_slab *slab); /* any thread; accepts NULL */

#endif
