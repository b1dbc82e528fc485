#include "loader/preload.h"

#include <stdlib.h>
#include <string.h>

static _Atomic uint64_t serials;

static void destroy(hr_idle *idle) {
    hr_preload_release((hr_preload *)idle);
}

hr_preload *hr_preload_new(const void *owner, const hr_preload_options *options) {
    hr_preload *self = malloc(sizeof *self);
    if (!self) return NULL;
    *self = (hr_preload){.idle = {.owner = owner, .destroy = destroy},
                         .refs = 1,
                         .options = *options,
                         .serial = ++serials};
    return self;
}

hr_preload *hr_preload_retain(hr_preload *self) {
    if (self) hr_refs_add(&self->refs);
    return self;
}

void hr_preload_release(hr_preload *self) {
    if (!self || !hr_refs_drop(&self->refs)) return;
    const hr_preloaded_chunk *chunks = (const hr_preloaded_chunk *)self->chunks.data;
    for (size_t i = 0; i < self->chunks.size / sizeof *chunks; i++)
        hr_chunk_release(chunks[i].chunk);
    hr_job **jobs = (hr_job **)self->batches.data;
    for (size_t i = 0; i < self->batches.size / sizeof(hr_job *); i++) hr_job_release(jobs[i]);
    hr_bytes_free(&self->chunks);
    hr_bytes_free(&self->batches);
    free(self);
}

bool hr_preload_add_chunk(hr_preload *self, hr_preloaded_chunk chunk) {
    if (hr_bytes_append(&self->chunks, &chunk, sizeof chunk, NULL) != HR_OK) return false;
    hr_chunk_retain(chunk.chunk);
    self->idle.bytes += (size_t)((double)chunk.rows * self->options.row_bytes) + sizeof(hr_chunk);
    return true;
}

bool hr_preload_add_batch(hr_preload *self, hr_job *job) {
    if (hr_bytes_append(&self->batches, (const void *)&job, sizeof(hr_job *), NULL) != HR_OK)
        return false;
    hr_job_retain(job);
    self->idle.bytes += job->slab->memory.size;
    return true;
}

static bool has_owner(const hr_idle *idle, const void *owner) {
    return idle->owner == owner;
}

static hr_preload *take_stored(const void *owner) {
    return (hr_preload *)hr_idle_take(destroy, has_owner, owner);
}

/* Without memory for all of it, the copy has less. */
static hr_preload *copy_ready(const hr_preload *self) {
    hr_preload *copy = hr_preload_new(self->idle.owner, &self->options);
    if (!copy) return NULL;
    copy->serial = self->serial;
    copy->looks_ahead = self->looks_ahead;
    const hr_preloaded_chunk *chunks = (const hr_preloaded_chunk *)self->chunks.data;
    for (size_t i = 0; i < self->chunks.size / sizeof *chunks; i++)
        if (hr_chunk_is_loaded(chunks[i].chunk)) hr_preload_add_chunk(copy, chunks[i]);
    hr_job **jobs = (hr_job **)self->batches.data;
    for (size_t i = 0; i < self->batches.size / sizeof(hr_job *); i++)
        if (jobs[i]->slab) hr_preload_add_batch(copy, jobs[i]);
    return copy;
}

void hr_preload_store(const hr_preload *self) {
    hr_preload *stored = take_stored(self->idle.owner);
    bool is_outdated = stored && stored->serial > self->serial;
    hr_preload *kept = is_outdated ? stored : copy_ready(self);
    if (kept) hr_idle_put(&kept->idle);
    if (!is_outdated) hr_preload_release(stored);
    hr_idle_enforce_budget();
}

hr_preload *hr_preload_take(const void *owner, uint64_t key) {
    hr_preload *stored = take_stored(owner);
    if (!stored || stored->options.key == key) return stored;
    hr_preload_release(stored);
    return NULL;
}

static bool have_same_part(const hr_task *a, const hr_task *b, hr_task_part part) {
    size_t size = a->parts[part].size;
    return size == b->parts[part].size &&
           (size == 0 || memcmp(a->parts[part].data, b->parts[part].data, size) == 0);
}

void hr_preload_take_batch(hr_preload *self, hr_job *job) {
    hr_job **jobs = (hr_job **)self->batches.data;
    for (size_t i = 0; i < self->batches.size / sizeof(hr_job *); i++) {
        hr_job *made = jobs[i];
        if (!made->slab || made->task.seed != job->task.seed ||
            !have_same_part(&made->task, &job->task, HR_ROWS) ||
            !have_same_part(&made->task, &job->task, HR_DRAWS))
            continue;
        job->state = HR_FINISHED;
        job->made_by = made->made_by;
        job->slab = made->slab;
        made->slab = NULL;
        return;
    }
}
