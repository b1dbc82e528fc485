/* The Gatherer type: a table with its fields, as a source of batches for Python; see _core.pyi. */
#ifndef HR_BINDING_GATHERER_H
#define HR_BINDING_GATHERER_H

#include "array.h"

#include "host/table.h"
#include "loader/host.h"

#define CHUNK_CAPSULE "headrace.chunk"

typedef struct gatherer {
    PyObject_HEAD
    module_state *state;
    hr_table *table; /* NULL for a mixture */
    hr_source *source;
    PyObject *read;   /* of a lazy table: reads ranges of rows as a record batch; or NULL */
    int active_reads; /* calls of it that are running; guarded by the GIL */
    PyObject
        *mixture; /* the description of one, which holds the gatherers of its sources; or NULL */
    int as_tensors;
    PyObject *from_arrow; /* makes a batch of Arrow's capsules; or NULL, for a dict of columns */
    PyObject *fields;     /* their descriptions, which hold the images' decoders */
    PyObject *names;      /* a tuple, by node of the source's schema */
    PyObject *finishers;  /* likewise: None, or a function of what is made of a leaf or the root */
} gatherer;

/* A finished batch. In the consumer it has a job, and in a worker only a slab. */
typedef struct gathered {
    hr_slab *slab;
    const hr_outcome *outcome;
    hr_iter *iter;
    hr_job *job;
} gathered;

/* Sets the reader's prefetch callbacks, if `read` wants them. Its context must be a gatherer. */
int add_prefetch(hr_table_reader *reader, PyObject *read);

/* Whether a call of its reader, or of one of its sources', is running. */
bool is_reading(const gatherer *self);

/* The batch as Python objects. */
PyObject *convert_batch(gatherer *self, const gathered *batch);

#endif
