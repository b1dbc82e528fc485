/* A rack: the slabs that a loader reuses, each in a numbered place. Not thread-safe. */
#ifndef HR_BATCH_RACK_H
#define HR_BATCH_RACK_H

#include "batch/slab.h"

typedef struct hr_place {
    hr_slab *slab;     /* or NULL */
    bool in_work;      /* between hr_rack_take and hr_rack_settle */
    uint64_t taken_at; /* in takes */
} hr_place;

typedef struct hr_rack {
    int window; /* batches in flight */
    bool shared;
    hr_meter *meter;
    uint64_t takes;
    int n_places;
    hr_place places[];
} hr_rack;

/* meter: must outlive the rack. */
hr_status hr_rack_new(int window, bool shared, hr_meter *meter, hr_rack **out, hr_error *err);

/* Finds a slab of at least `size` bytes to work in. Held batches never stand in the way: the one
 * held longest loses its place.
 * place: -1 if every place is in work; otherwise the caller has a lease on that place's slab. */
hr_status hr_rack_take(hr_rack *rack, size_t size, int *place, hr_error *err);

/* The work has ended. Unless the slab is `sound`, it is never used again. */
void hr_rack_settle(hr_rack *rack, int place, bool sound);

/* Between epochs: keeps no more than the next one needs. */
void hr_rack_rest(hr_rack *rack);

void hr_rack_free(hr_rack *rack); /* accepts NULL */

#endif
