/* The writer: how a source puts a batch into a slab.
 *
 *     [ outcome | the task, and then over it whatever the source reserves ... ]
 *
 * Everything in a slab is found by its offset, since its address differs between processes. */
#ifndef HR_BATCH_WRITER_H
#define HR_BATCH_WRITER_H

#include "batch/slab.h"
#include "batch/stopwatch.h"
#include "batch/task.h"

enum {
    HR_ALIGNMENT = 64,
    HR_RECOVERY_WORDS = 16,
};

typedef struct hr_span {
    size_t offset;
    size_t size;
} hr_span;

/* Is at the start of the slab. It is valid only after the worker has published it. */
typedef struct hr_outcome {
    hr_status status; /* HR_OK, HR_END for a stream that is over, or a failure (see `error`) */
    int64_t rows;
    size_t used;        /* bytes of the slab */
    hr_span root;       /* the source's own description of the batch */
    bool has_nodes;     /* the root is an hr_node for each node of the schema */
    hr_span state;      /* of a stream, after this batch */
    bool can_resume;    /* from that state; if not, the message of `error` says why */
    hr_span warning;    /* a text for the user, about the source */
    hr_span skips;      /* hr_skip records */
    hr_owned_ptr owned; /* from a worker in this process */
    hr_timing timing;
    hr_error error;
} hr_outcome;

typedef struct hr_skip {
    int64_t position;
    size_t size; /* of the record, with its padding */
    char reason[];
} hr_skip;

/* While one of a mixture's sources fills its own part of the task; otherwise zeroed. */
typedef struct hr_writer_part {
    const char *name;
    const int32_t *positions; /* of its rows, in the whole task */
} hr_writer_part;

typedef struct hr_writer {
    hr_slab *slab;
    hr_outcome outcome; /* the source sets rows, root and owned pointer */
    bool may_skip;      /* a bad row is left out, and does not fail the batch */
    bool is_local;      /* the consumer is this process */
    hr_writer_part part;
    hr_bytes skips;
    hr_bytes state;
    hr_stopwatch stopwatch;
    _Atomic int64_t *position;
    const atomic_bool *stop;
    uint64_t *recovery_data; /* HR_RECOVERY_WORDS, zero at first, which a worker leaves to its
                                replacement */
} hr_writer;

/* Where a task lies in its slab. */
#define HR_TASK_OFFSET hr_round_up(sizeof(hr_outcome), HR_ALIGNMENT)

/* Sets `size` bytes aside, aligned to HR_ALIGNMENT. This may move the slab, so pointers from
 * hr_writer_memory become invalid. */
hr_status hr_writer_reserve(hr_writer *writer, size_t size, size_t *offset, hr_error *err);

/* Reserves, and copies data there. */
hr_status hr_writer_put(hr_writer *writer, const void *data, size_t size, hr_span *span,
                        hr_error *err);

static inline void *hr_writer_memory(const hr_writer *writer, size_t offset) {
    return writer->slab->memory.base + offset;
}

static inline int64_t hr_writer_position_in_task(const hr_writer *writer, int64_t position) {
    return writer->part.positions && position >= 0 ? writer->part.positions[position] : position;
}

/* Publishes which of the task's samples is being fetched, so that a crash or a stall can name it,
 * and times it. False once the pool is stopping: the source should then return HR_INTERRUPTED. */
static inline bool hr_writer_at(hr_writer *writer, int64_t position) {
    position = hr_writer_position_in_task(writer, position);
    hr_stopwatch_begin_sample(&writer->stopwatch, position);
    atomic_store_explicit(writer->position, position, memory_order_relaxed);
    return !atomic_load_explicit(writer->stop, memory_order_relaxed);
}

/* Sets the phase to which the time between samples is added. At first that is HR_COLLATING. */
static inline void hr_writer_set_phase(hr_writer *writer, hr_task_phase phase) {
    hr_stopwatch_set_phase(&writer->stopwatch, phase);
}

/* Records that the sample at `position` was left out. */
hr_status hr_writer_skip(hr_writer *writer, int64_t position, const char *reason, hr_error *err);

/* Whether that has been recorded since `skips` had the size `since`. */
bool hr_writer_has_skipped(const hr_writer *writer, size_t since, int64_t position);

/* Sets what a new worker would need to continue the stream after this batch.
 * obstacle: NULL, or the reason why that worker might not get the same rows. */
hr_status hr_writer_state(hr_writer *writer, const void *state, size_t size, const char *obstacle,
                          hr_error *err);

/* Moves the skips and the state into the slab, as the end of a fill does. A source that hands out
 * lasting pointers into the slab calls this first, so that nothing can move it afterwards. */
hr_status hr_writer_flush(hr_writer *writer, hr_error *err);

/* For the worker, around a source's fill. A failure is already described in outcome.error. */
void hr_writer_begin(hr_writer *writer, hr_slab *slab);
void hr_writer_end(hr_writer *writer, hr_status status);
void hr_writer_free(hr_writer *writer);

/* For the consumer: checks a published outcome, and maps all of the batch. */
hr_status hr_outcome_receive(hr_slab *slab, hr_error *err);

static inline hr_outcome *hr_outcome_of(const hr_slab *slab) {
    return (hr_outcome *)slab->memory.base;
}

#endif
