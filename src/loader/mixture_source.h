/* A mixture as a source. mixture_source.c makes it, and mixture_worker.c fills its batches. */
#ifndef HR_LOADER_MIXTURE_SOURCE_H
#define HR_LOADER_MIXTURE_SOURCE_H

#include "pool/source.h"

typedef struct mixture_source {
    hr_source source;
    size_t n_nodes;  /* of each source's schema */
    bool are_alike;  /* see hr_table_can_fill_from */
    size_t *node_of; /* that many for each source; see hr_merge_input */
} mixture_source;

/* See hr_source_ops. */
hr_status hr_mixture_worker_open(hr_source *source, const hr_identity *identity, void **state,
                                 hr_error *err);
hr_status hr_mixture_worker_fill(void *state, const hr_task *task, hr_writer *writer,
                                 hr_error *err);
hr_status hr_mixture_worker_load(void *state, const hr_task *task, hr_error *err);
void hr_mixture_worker_close(void *state);

#endif
