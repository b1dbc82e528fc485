#include "batch/rack.h"

#include <stdlib.h>

enum {
    /* Beside those in flight, a plain loop holds the batch that it gets and the one before. */
    SPARE_SLABS = 2,
    /* Frameworks look further ahead, and would otherwise need a fresh slab for every batch. */
    SPARE_PLACES = 8,
};

hr_status hr_rack_new(int window, bool shared, hr_meter *meter, hr_rack **out, hr_error *err) {
    int n_places = window + SPARE_PLACES;
    *out = calloc(1, sizeof **out + (size_t)n_places * sizeof(hr_place));
    if (!*out) return hr_fail_memory(err, "a rack of slabs");
    (*out)->window = window;
    (*out)->shared = shared;
    (*out)->meter = meter;
    (*out)->n_places = n_places;
    return HR_OK;
}

static void vacate(hr_place *place) {
    if (place->slab) hr_slab_cast_off(place->slab);
    *place = (hr_place){0};
}

static bool is_leased(const hr_place *place) {
    return place->slab && !hr_slab_is_idle(place->slab);
}

/* Frees the idle slabs that are unfit or too many. Returns the one idle longest, or NULL: slabs
 * that go round in turn mostly return to the worker that has them in its cache. */
static hr_place *sweep(hr_rack *rack) {
    int allowed = rack->window + SPARE_SLABS;
    for (int i = 0; i < rack->n_places; i++) allowed -= is_leased(&rack->places[i]);
    if (allowed < SPARE_SLABS) allowed = SPARE_SLABS;
    hr_place *oldest = NULL;
    for (hr_place *place = rack->places; place < rack->places + rack->n_places; place++) {
        if (!place->slab || is_leased(place)) continue;
        if (allowed <= 0 || !hr_slab_reclaim(place->slab)) {
            vacate(place);
            continue;
        }
        allowed--;
        if (!oldest || place->taken_at < oldest->taken_at) oldest = place;
    }
    return oldest;
}

/* An empty place if there is one, since its taken_at is zero. */
static hr_place *least_wanted(hr_rack *rack) {
    hr_place *least = NULL;
    for (hr_place *place = rack->places; place < rack->places + rack->n_places; place++)
        if (!place->in_work && (!least || place->taken_at < least->taken_at)) least = place;
    return least;
}

hr_status hr_rack_take(hr_rack *rack, size_t size, int *place, hr_error *err) {
    *place = -1;
    hr_place *chosen = sweep(rack);
    if (chosen) {
        HR_TRY(hr_region_grow(&chosen->slab->memory, size, err));
    } else {
        chosen = least_wanted(rack);
        if (!chosen) return HR_OK;
        vacate(chosen);
        HR_TRY(hr_slab_new(size, rack->shared, &chosen->slab, err));
    }
    hr_slab_weigh(chosen->slab, rack->meter);
    chosen->in_work = true;
    chosen->taken_at = ++rack->takes;
    hr_slab_retain(chosen->slab)->used = 0;
    *place = (int)(chosen - rack->places);
    return HR_OK;
}

void hr_rack_settle(hr_rack *rack, int place, bool sound) {
    rack->places[place].in_work = false;
    if (sound)
        hr_slab_weigh(rack->places[place].slab, rack->meter);
    else
        vacate(&rack->places[place]);
}

void hr_rack_rest(hr_rack *rack) {
    sweep(rack);
    int excess = -(rack->window + SPARE_SLABS);
    for (int i = 0; i < rack->n_places; i++) excess += rack->places[i].slab != NULL;
    /* A batch that is released after this would otherwise stay on the rack. */
    for (hr_place *place = rack->places; excess > 0 && place < rack->places + rack->n_places;
         place++) {
        if (place->in_work || !is_leased(place)) continue;
        vacate(place);
        excess--;
    }
}

void hr_rack_free(hr_rack *rack) {
    if (!rack) return;
    for (int i = 0; i < rack->n_places; i++) vacate(&rack->places[i]);
    free(rack);
}
