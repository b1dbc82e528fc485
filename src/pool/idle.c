/* When an epoch is broken off, persistent workers finish the tasks that they have begun. No thread
 * waits for that, so the pool goes into the list of idle memory itself. Its slabs are then
 * collected whenever an epoch of any loader ends. */
#include "pool/idle.h"

#include "os/idle_memory.h"
#include "pool/internal.h"

#include <stdlib.h>

typedef struct unfinished {
    hr_idle idle;
    hr_pool *pool; /* it has a reference, but is not a user */
} unfinished;

static void destroy(hr_idle *idle) {
    hr_pool_drop_ref(((unfinished *)idle)->pool);
    free(idle);
}

static bool has_only_closed_queues(const hr_pool *pool) {
    for (const hr_queue *queue = pool->queues; queue; queue = queue->next)
        if (!queue->closed) return false;
    return pool->queues != NULL;
}

/* Without memory for this, the slabs stay with the pool until its next epoch. */
static void list_as_unfinished(hr_pool *pool) {
    unfinished *self = malloc(sizeof *self);
    if (!self) return;
    hr_refs_add(&pool->refs);
    *self = (unfinished){{.owner = pool, .destroy = destroy}, pool};
    hr_idle_put(&self->idle);
}

static void collect_slabs(hr_pool *pool) {
    hr_pool_lock(pool);
    if (!pool->must_stop && has_only_closed_queues(pool)) hr_dispatch(pool);
    if (!pool->must_stop && hr_supervision_begin(pool, 0)) hr_supervision_end(pool);
    if (!pool->must_stop) {
        hr_slab_pool_trim(pool->slab_pool);
        if (pool->options.persistent && has_only_closed_queues(pool)) list_as_unfinished(pool);
    }
    hr_pool_unlock(pool);
}

void hr_pool_release_slabs(hr_pool *pool) {
    hr_idle *others = NULL;
    for (hr_idle *idle; (idle = hr_idle_take(destroy, NULL, NULL)); others = idle)
        idle->older = others;
    for (hr_idle *next; others; others = next) {
        next = others->older;
        if (((unfinished *)others)->pool != pool) collect_slabs(((unfinished *)others)->pool);
        destroy(others);
    }
    collect_slabs(pool);
    hr_idle_enforce_budget();
}
