/* Carrying out the steps: from runs to the fields of a batch, in its slab. */
#ifndef HR_FIELDS_GATHER_H
#define HR_FIELDS_GATHER_H

#include "batch/writer.h"
#include "fields/runs.h"
#include "fields/steps.h"

/* One worker's state. */
typedef struct hr_gatherer {
    const hr_steps *steps;
    const hr_task *task;
    hr_writer *writer;
    hr_node *nodes; /* for each field of the schema */
    hr_runs *spare; /* two for each step */
    hr_sparse_scratch sparse;
    hr_image_scratch image_scratch;
    bool is_validation_pass; /* to find the rows to skip, before any image is decoded */

    /* Where the data was at fault, after HR_DATA. */
    const hr_step *bad_step;
    int64_t bad_position;
} hr_gatherer;

/* On failure the gatherer is half built, and must still be freed. */
hr_status hr_gatherer_init(hr_gatherer *self, const hr_steps *steps, const hr_schema *schema,
                           hr_error *err);
void hr_gatherer_free(hr_gatherer *self);

/* Sets the nodes of the step's fields. */
hr_status hr_gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs, hr_error *err);

/* Puts the column and the row that were blamed before the message. */
void hr_gather_name_fault(const hr_gatherer *self, hr_error *err);

/* Records that row as skipped, once. The batch must then be gathered again, without it. */
hr_status hr_gather_skip(hr_gatherer *self, hr_error *err);

/* The rest is shared by the files of the steps. In their runs, nulls have been set apart. */

hr_status hr_gather_numbers(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                            hr_error *err);
hr_status hr_gather_bytes(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                          hr_error *err);
hr_status hr_gather_dense(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                          hr_error *err);
hr_status hr_gather_sparse(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                           hr_error *err);
hr_status hr_gather_images(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                           hr_error *err);

/* runs: the batch's rows, one in each. */
hr_status hr_gather_stack(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                          hr_error *err);

/* Writes one run of a step's numbers or codes. */
hr_status hr_write_numbers(const hr_step *step, const hr_run *run, char *to, hr_error *err);

/* Makes Arrow's bitmap for a field of bools whose bytes have been written. */
hr_status hr_gather_bits(hr_gatherer *self, size_t field, hr_error *err);

/* Makes room for one of a field's buffers. The pointer lasts until the next such call. */
static inline hr_status hr_gather_buffer(hr_gatherer *self, size_t field, int buffer, size_t size,
                                         void **memory, hr_error *err) {
    size_t *offset = &self->nodes[field].buffers[buffer];
    HR_TRY(hr_writer_reserve(self->writer, size, offset, err));
    *memory = hr_writer_memory(self->writer, *offset);
    return HR_OK;
}

static inline hr_status hr_gather_blame(hr_gatherer *self, const hr_step *step, const hr_run *run,
                                        hr_status status) {
    self->bad_step = step;
    self->bad_position = run->position;
    return status;
}

#endif
