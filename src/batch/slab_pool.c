#include "batch/slab_pool.h"

#include <stdlib.h>

enum {
    /* Beside those in flight, a plain loop holds the batch that it gets and the one before. */
    SPARE_SLABS = 2,
    /* Frameworks look further ahead, and would otherwise need a fresh slab for every batch. */
    SPARE_PLACES = 8,
};

hr_status hr_slab_pool_new(int window, bool shared, hr_meter *meter, hr_slab_pool **out,
                           hr_error *err) {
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
static hr_place *sweep(hr_slab_pool *slab_pool) {
    int allowed = slab_pool->window + SPARE_SLABS;
    for (int i = 0; i < slab_pool->n_places; i++) allowed -= is_leased(&slab_pool->places[i]);
    if (allowed < SPARE_SLABS) allowed = SPARE_SLABS;
    hr_place *oldest = NULL;
    for (hr_place *place = slab_pool->places; place < slab_pool->places + slab_pool->n_places;
         place++) {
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
static hr_place *least_wanted(hr_slab_pool *slab_pool) {
    hr_place *least = NULL;
    for (hr_place *place = slab_pool->places; place < slab_pool->places + slab_pool->n_places;
         place++)
        if (!place->in_work && (!least || place->taken_at < least->taken_at)) least = place;
    return least;
}

hr_status hr_slab_pool_take(hr_slab_pool *slab_pool, size_t size, int *place, hr_error *err) {
    *place = -1;
    hr_place *chosen = sweep(slab_pool);
    if (chosen) {
        HR_TRY(hr_region_grow(&chosen->slab->memory, size, err));
    } else {
        chosen = least_wanted(slab_pool);
        if (!chosen) return HR_OK;
        vacate(chosen);
        HR_TRY(hr_slab_new(size, slab_pool->shared, &chosen->slab, err));
    }
    hr_slab_weigh(chosen->slab, slab_pool->meter);
    chosen->in_work = true;
    chosen->taken_at = ++slab_pool->takes;
    hr_slab_retain(chosen->slab)->used = 0;
    *place = (int)(chosen - slab_pool->places);
    return HR_OK;
}

void hr_slab_pool_settle(hr_slab_pool *slab_pool, int place, bool sound) {
    slab_pool->places[place].in_work = false;
    if (sound)
        hr_slab_weigh(slab_pool->places[place].slab, slab_pool->meter);
    else
        vacate(&slab_pool->places[place]);
}

void hr_slab_pool_rest(hr_slab_pool *slab_pool) {
    sweep(slab_pool);
    int excess = -(slab_pool->window + SPARE_SLABS);
    for (int i = 0; i < slab_pool->n_places; i++) excess += slab_pool->places[i].slab != NULL;
    /* A batch that is released after this would otherwise stay on the slab pool. */
    for (hr_place *place = slab_pool->places;
         excess > 0 && place < slab_pool->places + slab_pool->n_places; place++) {
        if (place->in_work || !is_leased(place)) continue;
        vacate(place);
        excess--;
    }
}

void hr_slab_pool_free(hr_slab_pool *slab_pool) {
    if (!slab_pool) return;
    for (int i = 0; i < slab_pool->n_places; i++) vacate(&slab_pool->places[i]);
    free(slab_pool);
}
