/* A depot: what a loader keeps from one pool of workers to the next. Thread-safe. */
#ifndef HR_POOL_DEPOT_H
#define HR_POOL_DEPOT_H

#include "batch/rack.h"
#include "pool/ledger.h"

/* How a seat is filled. The last two are remedies for data that does not survive a fork. */
typedef enum hr_way {
    HR_WAY_USUAL,
    HR_WAY_CLEAN,
    HR_WAY_INLINE,
} hr_way;

typedef struct hr_depot {
    hr_refs refs;
    hr_rack *_Atomic rack;
    _Atomic uint64_t rack_lineage;
    _Atomic hr_way way;           /* the remedy that has worked */
    atomic_bool may_go_inline;    /* the remedy was for a deadlock that other threads caused */
    atomic_bool fork_is_innocent; /* a sample has killed a clean worker too */
    hr_ledger *ledger;
} hr_depot;

hr_status hr_depot_new(hr_depot **out, hr_error *err);

/* The rack that was left here if it fits, and otherwise a new one; returned owned. */
hr_status hr_depot_take_rack(hr_depot *depot, int window, bool shared, hr_rack **out,
                             hr_error *err);

/* rack: taken; NULL just frees the one that is here. */
void hr_depot_leave_rack(hr_depot *depot, hr_rack *rack);

hr_depot *hr_depot_retain(hr_depot *depot);
void hr_depot_release(hr_depot *depot); /* accepts NULL */

#endif
