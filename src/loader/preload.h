/* A preload: the chunks and batches that a table's iterator leaves for the next iterator. Between
 * the two, it is idle memory, which the process's budget may reclaim.
 *
 * The next iterator plans its own tasks, and takes what matches them: a chunk by its number, and a
 * batch by its rows and seeds. So a wrong guess at the next epoch changes no batch. Only one thread
 * at a time may use the iterators of one owner. */
#ifndef HR_LOADER_PRELOAD_H
#define HR_LOADER_PRELOAD_H

#include "os/idle_memory.h"
#include "pool/job.h"
#include "table/table.h"

typedef struct hr_preload_options {
    uint64_t key;          /* equal only for sources that make the same batches; 0 for no preload */
    double row_bytes;      /* of a chunk, on average */
    bool keeps_all_chunks; /* and not only those with which the next epoch begins */
    bool makes_batches;    /* making one has no side effects, and its result cannot change */
} hr_preload_options;

typedef struct hr_preloaded_chunk {
    int64_t number; /* see lazy_tables.h */
    int64_t rows;
    hr_chunk *chunk;
} hr_preloaded_chunk;

typedef struct hr_preload {
    hr_idle idle;
    hr_refs refs;
    hr_preload_options options;
    uint64_t serial;  /* higher for a later iterator */
    bool looks_ahead; /* the loop's steps leave time to work on the next epoch */
    hr_bytes chunks;  /* of hr_preloaded_chunk */
    hr_bytes batches; /* of hr_job *, each finished */
} hr_preload;

/* An empty one, or NULL if memory ran out. */
hr_preload *hr_preload_new(const void *owner, const hr_preload_options *options);
hr_preload *hr_preload_retain(hr_preload *self); /* accepts NULL */
void hr_preload_release(hr_preload *self);       /* accepts NULL */

/* Each takes its own reference. False if memory ran out. The chunk need not be loaded yet. */
bool hr_preload_add_chunk(hr_preload *self, hr_preloaded_chunk chunk);
bool hr_preload_add_batch(hr_preload *self, hr_job *job);

/* Puts a copy of what is ready in the idle memory, unless a later iterator of the owner has done
 * so. The caller must hold no lock. */
void hr_preload_store(const hr_preload *self);

/* Takes the owner's copy from the idle memory. Returned owned; NULL if none has this key. */
hr_preload *hr_preload_take(const void *owner, uint64_t key);

/* If it has the batch of this new job, it finishes the job with that. */
void hr_preload_take_batch(hr_preload *self, hr_job *job);

#endif
