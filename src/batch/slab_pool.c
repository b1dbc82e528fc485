#include "batch/slab_pool.h"

#include <stdlib.h>

enum {
    /* Besides the batches in flight, a plain loop holds the current batch and the previous one. */
    EXTRA_SLABS = 2,
    /* Frameworks hold more batches. Without extra slots they would need a new slab for every
     * batch. */
    EXTRA_SLOTS = 8,
};

hr_status hr_slab_pool_new(int max_in_flight, bool shared, hr_meter *meter, hr_slab_pool **out,
                           hr_error *err) {
    int n_slots = max_in_flight + EXTRA_SLOTS;
    *out = calloc(1, sizeof **out + (size_t)n_slots * sizeof(hr_slab_slot));
    if (!*out) return hr_fail_memory(err, "a slab pool");
    (*out)->max_in_flight = max_in_flight;
    (*out)->shared = shared;
    (*out)->meter = meter;
    (*out)->n_slots = n_slots;
    return HR_OK;
}

static void clear_slot(hr_slab_slot *slot) {
    if (slot->slab) hr_slab_detach(slot->slab);
    *slot = (hr_slab_slot){0};
}

static bool is_leased(const hr_slab_slot *slot) {
    return slot->slab && !hr_slab_is_idle(slot->slab);
}

/* Frees the idle slabs that cannot be reused or are surplus. Returns the slot that has been idle
 * longest, or NULL. Slabs that are used in rotation mostly return to the worker that has them in
 * its CPU cache. */
static hr_slab_slot *free_surplus(hr_slab_pool *self) {
    int allowed = self->max_in_flight + EXTRA_SLABS;
    for (int i = 0; i < self->n_slots; i++) allowed -= is_leased(&self->slots[i]);
    if (allowed < EXTRA_SLABS) allowed = EXTRA_SLABS;
    hr_slab_slot *oldest = NULL;
    for (hr_slab_slot *slot = self->slots; slot < self->slots + self->n_slots; slot++) {
        if (!slot->slab || is_leased(slot)) continue;
        if (allowed <= 0 || !hr_slab_reclaim(slot->slab)) {
            clear_slot(slot);
            continue;
        }
        allowed--;
        if (!oldest || slot->taken_at < oldest->taken_at) oldest = slot;
    }
    return oldest;
}

/* Returns an empty slot if there is one, because its taken_at is zero. */
static hr_slab_slot *least_recently_taken(hr_slab_pool *self) {
    hr_slab_slot *least = NULL;
    for (hr_slab_slot *slot = self->slots; slot < self->slots + self->n_slots; slot++)
        if (!slot->has_task && (!least || slot->taken_at < least->taken_at)) least = slot;
    return least;
}

hr_status hr_slab_pool_take(hr_slab_pool *self, size_t size, int *slot, hr_error *err) {
    *slot = -1;
    hr_slab_slot *chosen = free_surplus(self);
    if (chosen) {
        HR_TRY(hr_region_grow(&chosen->slab->memory, size, err));
    } else {
        chosen = least_recently_taken(self);
        if (!chosen) return HR_OK;
        clear_slot(chosen);
        HR_TRY(hr_slab_new(size, self->shared, &chosen->slab, err));
    }
    hr_slab_update_meter(chosen->slab, self->meter);
    chosen->has_task = true;
    chosen->taken_at = ++self->takes;
    hr_slab_retain(chosen->slab)->used = 0;
    *slot = (int)(chosen - self->slots);
    return HR_OK;
}

void hr_slab_pool_finish(hr_slab_pool *self, int slot, bool intact) {
    self->slots[slot].has_task = false;
    if (intact)
        hr_slab_update_meter(self->slots[slot].slab, self->meter);
    else
        clear_slot(&self->slots[slot]);
}

void hr_slab_pool_trim(hr_slab_pool *self) {
    free_surplus(self);
    int excess = -(self->max_in_flight + EXTRA_SLABS);
    for (int i = 0; i < self->n_slots; i++) excess += self->slots[i].slab != NULL;
    /* Detach surplus leased slabs too, or they would stay in the pool after their release. */
    for (hr_slab_slot *slot = self->slots; excess > 0 && slot < self->slots + self->n_slots;
         slot++) {
        if (slot->has_task || !is_leased(slot)) continue;
        clear_slot(slot);
        excess--;
    }
}

void hr_slab_pool_free(hr_slab_pool *self) {
    if (!self) return;
    for (int i = 0; i < self->n_slots; i++) clear_slot(&self->slots[i]);
    free(self);
}
