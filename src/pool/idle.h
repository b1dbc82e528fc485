/* What a pool gives back when an epoch has ended or is broken off. */
#ifndef HR_POOL_IDLE_H
#define HR_POOL_IDLE_H

#include "pool/pool.h"

/* Moves the pool's slabs that have no task to the idle memory, and enforces that memory's budget.
 * The caller must hold the lock of no pool. */
void hr_pool_release_slabs(hr_pool *pool);

#endif
