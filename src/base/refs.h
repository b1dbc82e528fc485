/* Reference counts that any thread may change. */
#ifndef HR_BASE_REFS_H
#define HR_BASE_REFS_H

#include <stdatomic.h>
#include <stdbool.h>

typedef atomic_long hr_refs;

static inline void hr_refs_add(hr_refs *refs) {
    atomic_fetch_add_explicit(refs, 1, memory_order_relaxed);
}

/* Returns true for the last reference. Its holder then sees everything that the others wrote. */
static inline bool hr_refs_drop(hr_refs *refs) {
    return atomic_fetch_sub_explicit(refs, 1, memory_order_acq_rel) == 1;
}

#endif
