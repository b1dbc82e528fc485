/* The fetch loop: from a task to a batch, as a Python object. */
#ifndef HR_BINDING_FETCH_H
#define HR_BINDING_FETCH_H

#include "collate.h"

#include "pool/source.h"

/* One iterator's pass over an iterable dataset. */
typedef struct stream {
    uint64_t iterator;
    PyObject *items;   /* NULL once it is over */
    int64_t count;     /* of items taken */
    PyObject *skipped; /* the exception of the last item, if that was skipped */
} stream;

/* One worker's state. The objects are those of its Session; None becomes NULL. */
typedef struct fetcher {
    module_state *state;
    hr_source *source;
    hr_identity worker;
    PyThreadState *thread; /* of a worker thread, between its tasks */
    PyObject *packer;      /* of a worker process */

    PyObject *session;
    PyObject *failure;
    PyObject *dataset;
    PyObject *getitems;
    PyObject *subsets;
    PyObject *collate;
    PyObject *save_state;
    bool gathers;
    bool batched;
    bool drop_last;
    bool is_scoped;
    Py_ssize_t batch_size;

    int64_t epoch;
    hr_bytes streams; /* of stream */
    hr_bytes rows;    /* of int64_t, through the subsets */
} fetcher;

/* These return a batch; or NULL with an exception; or NULL without one if there is no batch,
 * because its samples were skipped or the pool is stopping. A failure leaves the writer at its
 * sample. */
PyObject *fetch_rows(fetcher *self, const hr_task *task, hr_writer *writer);
PyObject *fetch_stream(fetcher *self, stream *from, const hr_task *task, hr_writer *writer);

/* samples: a list, or whatever __getitems__ returned. */
PyObject *finish_batch(fetcher *self, PyObject *samples, hr_writer *writer);

/* If the current exception is one to skip a sample for, clears and records it. */
bool skip_sample(hr_writer *writer, int64_t position);

/* The iterator's stream, which has no items yet if it is new. */
stream *find_stream(fetcher *self, uint64_t iterator);
int64_t stream_position(const stream *from, const hr_task *task);
void forget_stream(fetcher *self, uint64_t iterator);
void forget_streams(fetcher *self);

#endif
