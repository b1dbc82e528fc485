#include "batch/slab_pool.h"

#include "batch/writer.h"

#include <stdlib.h>

enum {
    /* Besides the batches in flight, a plain loop holds the current batch and the previous one. */
    EXTRA_SLABS = 2,
    /* Frameworks hold more batches. Without extra slots they would need a new slab for every
     * batch. */
    EXTRA_SLOTS = 8,
    /* A slab is oversized if it exceeds this many batches, and some more bytes. */
    OVERSIZED_FACTOR = 4,
    OVERSIZED_BYTES = 1 << 20,
};

hr_status hr_slab_pool_new(int max_in_flight, bool shared, hr_meter *meter, const void *owner,
                           hr_slab_pool **out, hr_error *err) {
    int n_slots = max_in_flight + EXTRA_SLOTS;
    *out = calloc(1, sizeof **out + (size_t)n_slots * sizeof(hr_slab_slot));
    if (!*out) return hr_fail_memory(err, "a slab pool");
    (*out)->max_in_flight = max_in_flight;
    (*out)->shared = shared;
    (*out)->meter = meter;
    (*out)->owner = owner;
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

static bool is_oversized(const hr_slab *slab, size_t batch_size) {
    return batch_size && slab->memory.size > OVERSIZED_FACTOR * batch_size + OVERSIZED_BYTES;
}

static void note_size(hr_slab_pool *self, hr_slab *slab) {
    const hr_outcome *outcome = hr_outcome_of(slab);
    if (slab->used == 0 || outcome->status != HR_OK) return;
    /* A thread's small batch is an object, which takes nothing of the slab. A load is no batch. */
    if (slab->used <= HR_TASK_OFFSET && !outcome->owned.object) return;
    self->recent_sizes[self->n_batches++ % HR_RECENT_BATCHES] = slab->used;
    self->largest_recent = 0;
    for (int i = 0; i < HR_RECENT_BATCHES; i++)
        if (self->recent_sizes[i] > self->largest_recent)
            self->largest_recent = self->recent_sizes[i];
}

/* The median of the recent batches, or 0. */
static size_t usual_size(const hr_slab_pool *self) {
    size_t count = self->n_batches < HR_RECENT_BATCHES ? self->n_batches : HR_RECENT_BATCHES;
    size_t median = 0;
    for (size_t i = 0; i < count; i++) {
        size_t smaller = 0;
        for (size_t j = 0; j < count; j++) smaller += self->recent_sizes[j] < self->recent_sizes[i];
        if (smaller <= count / 2 && self->recent_sizes[i] > median) median = self->recent_sizes[i];
    }
    return median;
}

/* Frees the idle slabs that cannot be reused, or are surplus or oversized. Returns the slot that
 * has been idle longest, or NULL. Slabs that are used in rotation mostly return to the worker that
 * has them in its CPU cache. */
static hr_slab_slot *free_surplus(hr_slab_pool *self) {
    int allowed = self->max_in_flight + EXTRA_SLABS;
    for (int i = 0; i < self->n_slots; i++) allowed -= is_leased(&self->slots[i]);
    if (allowed < EXTRA_SLABS) allowed = EXTRA_SLABS;
    hr_slab_slot *oldest = NULL;
    for (hr_slab_slot *slot = self->slots; slot < self->slots + self->n_slots; slot++) {
        if (!slot->slab || is_leased(slot)) continue;
        if (allowed <= 0 || is_oversized(slot->slab, self->largest_recent) ||
            !hr_slab_reclaim(slot->slab)) {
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

static void destroy_idle(hr_idle *idle) {
    hr_slab_detach((hr_slab *)idle);
}

static bool is_usable(const hr_slab *slab, const hr_slab_pool *self) {
    return slab->memory.shared == self->shared && hr_slab_is_idle(slab);
}

static bool is_own(const hr_idle *idle, const void *pool) {
    return idle->owner == ((const hr_slab_pool *)pool)->owner &&
           is_usable((const hr_slab *)idle, pool);
}

static bool is_similar(const hr_idle *idle, const void *pool) {
    size_t wanted = ((const hr_slab_pool *)pool)->largest_recent;
    return idle->bytes >= wanted / 2 && idle->bytes <= 2 * wanted &&
           is_usable((const hr_slab *)idle, pool);
}

/* One of this loader's idle slabs, or else one of another loader with batches like ours; or NULL.
 */
static hr_slab *take_idle(hr_slab_pool *self) {
    for (;;) {
        hr_idle *idle = hr_idle_take(destroy_idle, is_own, self);
        if (!idle) idle = hr_idle_take(destroy_idle, is_similar, self);
        if (!idle || hr_slab_reclaim((hr_slab *)idle)) return (hr_slab *)idle;
        destroy_idle(idle);
    }
}

hr_status hr_slab_pool_take(hr_slab_pool *self, size_t size, int *slot, hr_error *err) {
    *slot = -1;
    hr_slab_slot *chosen = free_surplus(self);
    if (!chosen) {
        chosen = least_recently_taken(self);
        if (!chosen) return HR_OK;
        hr_slab *slab = take_idle(self);
        /* Persistent workers still have the slab under its old number. */
        if (slab && slab->slot < self->n_slots && !self->slots[slab->slot].slab)
            chosen = &self->slots[slab->slot];
        clear_slot(chosen);
        chosen->slab = slab;
        if (!slab) HR_TRY(hr_slab_new(size, self->shared, &chosen->slab, err));
    }
    HR_TRY(hr_region_grow(&chosen->slab->memory, size, err));
    hr_slab_update_meter(chosen->slab, self->meter);
    chosen->has_task = true;
    chosen->taken_at = ++self->takes;
    hr_slab_retain(chosen->slab)->used = 0;
    *slot = (int)(chosen - self->slots);
    return HR_OK;
}

void hr_slab_pool_finish(hr_slab_pool *self, int slot, bool intact) {
    self->slots[slot].has_task = false;
    if (!intact) {
        clear_slot(&self->slots[slot]);
        return;
    }
    hr_slab_update_meter(self->slots[slot].slab, self->meter);
    note_size(self, self->slots[slot].slab);
}

static void make_idle(hr_slab_pool *self, hr_slab_slot *slot) {
    slot->slab->slot = (int)(slot - self->slots);
    slot->slab->idle = (hr_idle){.owner = self->owner,
                                 .bytes = slot->slab->memory.size,
                                 .has_descriptor = self->shared,
                                 .destroy = destroy_idle};
    hr_idle_put(&slot->slab->idle);
    *slot = (hr_slab_slot){0};
}

void hr_slab_pool_trim(hr_slab_pool *self) {
    free_surplus(self);
    int excess = -(self->max_in_flight + EXTRA_SLABS);
    for (int i = 0; i < self->n_slots; i++) excess += self->slots[i].slab != NULL;
    size_t usual = usual_size(self);
    for (hr_slab_slot *slot = self->slots; slot < self->slots + self->n_slots; slot++) {
        if (!slot->slab || slot->has_task) continue;
        /* Detach surplus leased slabs too, or they would be kept after their release. */
        if (is_oversized(slot->slab, usual) || (excess > 0 && is_leased(slot))) {
            clear_slot(slot);
            excess--;
        } else {
            make_idle(self, slot);
        }
    }
}

void hr_slab_pool_free(hr_slab_pool *self) {
    if (!self) return;
    for (int i = 0; i < self->n_slots; i++) clear_slot(&self->slots[i]);
    free(self);
}
