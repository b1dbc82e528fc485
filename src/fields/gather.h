/* Gathering: running the steps to write a batch's nodes into its slab. */
#ifndef HR_FIELDS_GATHER_H
#define HR_FIELDS_GATHER_H

#include "batch/writer.h"
#include "fields/runs.h"
#include "fields/steps.h"

/* The memory that one worker keeps for one step, and reuses for every batch. */
typedef struct hr_step_memory {
    hr_runs split; /* the step's runs, with the nulls set apart */
    hr_runs child_runs;
    void *scratch; /* the kind's own */
    void (*free_scratch)(void *scratch);
} hr_step_memory;

/* One worker's state. */
typedef struct hr_gatherer {
    const hr_steps *steps;
    const hr_task *task;
    hr_writer *writer;
    hr_node *nodes;         /* one for each entry of the schema */
    hr_step_memory *memory; /* one for each step */

    /* This pass only finds the rows to skip, so a slow step may do nothing in it. */
    bool is_validation_pass;

    /* After HR_DATA: the column, and the position in the task, of the bad value. */
    const char *bad_path;
    int64_t bad_position;
} hr_gatherer;

/* On failure the gatherer is half built, and must still be freed. */
hr_status hr_gatherer_init(hr_gatherer *self, const hr_steps *steps, const hr_schema *schema,
                           hr_error *err);
void hr_gatherer_free(hr_gatherer *self);

/* Writes the nodes of the step, and of its children. */
hr_status hr_gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs, hr_error *err);

/* Adds the bad value's column and row to the start of the message. */
void hr_gather_name_fault(const hr_gatherer *self, hr_error *err);

/* Records that row as skipped, once. The batch must then be gathered again, without it. */
hr_status hr_gather_skip(hr_gatherer *self, hr_error *err);

/* The rest is for a kind's `gather`. */

/* Records that the run holds a bad value, and returns the status. */
static inline hr_status hr_gather_blame(hr_gatherer *self, const char *path, const hr_run *run,
                                        hr_status status) {
    self->bad_path = path;
    self->bad_position = run->position;
    return status;
}

static inline void *hr_gather_scratch(const hr_gatherer *self, const hr_step *step) {
    return self->memory[step->number].scratch;
}

/* An empty list, for the runs that the step passes to a child. */
static inline hr_runs *hr_gather_child_runs(hr_gatherer *self, const hr_step *step) {
    return hr_runs_clear(&self->memory[step->number].child_runs);
}

/* Reserves one of a node's buffers. The slab may move, so a pointer from this function or the next
 * two lasts only until anything else is reserved. */
static inline hr_status hr_gather_buffer(hr_gatherer *self, size_t node, int buffer, size_t size,
                                         void **memory, hr_error *err) {
    size_t *offset = &self->nodes[node].buffers[buffer];
    HR_TRY(hr_writer_reserve(self->writer, size, offset, err));
    *memory = hr_writer_memory(self->writer, *offset);
    return HR_OK;
}

/* Reserves the offsets of `count` lists or strings, and sets the first to 0. */
hr_status hr_gather_offsets(hr_gatherer *self, size_t node, int64_t count, int64_t **offsets,
                            hr_error *err);

/* Sets a node's length, and reserves that many numbers. A bool is one byte. */
hr_status hr_gather_begin_numbers(hr_gatherer *self, size_t node, hr_type type, int64_t count,
                                  char **numbers, hr_error *err);

/* Call it when those numbers have been written. For bools, it makes Arrow's bitmap. */
hr_status hr_gather_end_numbers(hr_gatherer *self, size_t node, hr_type type, hr_error *err);

#endif
