/* The Gatherer type: a table with its fields, as a source of batches for Python; see _core.pyi. */
#ifndef HR_BINDING_GATHERER_H
#define HR_BINDING_GATHERER_H

#include "array.h"

#include "loader/iter.h"
#include "table/table.h"

typedef struct gatherer {
    PyObject_HEAD
    module_state *state;
    hr_table *table;
    hr_source *source;
    int as_tensors;
    PyObject *from_arrow; /* makes a batch of Arrow's capsules; or NULL, for a dict of columns */
    PyObject *fields;     /* their descriptions, which hold the images' decoders */
    PyObject *names;      /* a tuple, by field of the source's schema */
    PyObject *finishers;  /* likewise: None, or a function of what is made of a leaf or the root */
} gatherer;

/* A finished batch. In the consumer it has a job, and in a worker only a slab. */
typedef struct gathered {
    hr_slab *slab;
    const hr_outcome *outcome;
    hr_iter *iter;
    hr_job *job;
} gathered;

/* The batch as Python objects. */
PyObject *convert_batch(gatherer *self, const gathered *batch);

/* Has a table's TableSource read the chunks, with one call. */
int read_chunks(gatherer *self, PyObject *table_source, hr_chunk_set *chunks);

/* The plan, with the loads that the table needs for it, if any. order: taken. */
hr_plan *with_loads(PyObject *object, hr_plan *order, const hr_pool_options *pool);

#endif
