/* The fetch loop: from a task to a batch, as a Python object. */
#ifndef HR_BINDING_FETCH_H
#define HR_BINDING_FETCH_H

#include "collate.h"
#include "window.h"

/* One iterator's pass over an iterable dataset. */
typedef struct stream {
    uint64_t iterator; /* 0 if it has been deleted, and has left samples to roll over */
    bool has_begun;
    PyObject *reader;  /* a StreamReader */
    PyObject *digests; /* the reader's */
    PyObject *items;   /* NULL once they have run out */
    int64_t pass_number;
    int64_t count;     /* of items taken in this pass */
    int64_t taken;     /* items taken since the reader started */
    int64_t made;      /* batches made since then */
    PyObject *skipped; /* the exception of the last item, if that was skipped */
    window window;

    /* To resume at a position, the worker skips this many items, and then this many batches. */
    int64_t items_to_skip;
    int64_t batches_to_skip;
} stream;

/* One worker's state. The objects are those of its WorkerContext; None becomes NULL. */
typedef struct fetcher {
    module_state *state;
    hr_source *source;
    hr_identity worker;
    struct fetcher *next; /* in the source's list */
    bool is_busy;
    PyThreadState *thread; /* of a worker thread, between its tasks */
    PyObject *packer;      /* of a worker process */

    PyObject *context;
    PyObject *failure;
    PyObject *dataset;
    PyObject *getitems;
    PyObject *subsets;
    PyObject *collate;
    PyObject *reseed;
    PyObject *seed_rows;
    PyObject *length_of;
    int gathers;
    int batched;
    int is_scoped;
    int64_t epoch;
    int64_t dataset_epoch;
    int checks_left; /* how many more times to check the dataset's own generators */
    hr_bytes rows;   /* of int64_t: the task's rows, mapped through the subsets */

    PyObject *gatherer; /* of a table */
    PyObject *transform;
    void *gathering;             /* this worker's state in the gatherer's source */
    struct unplanned *unplanned; /* unless a plan provides the rows of every batch */

    hr_order_options order; /* of a stream, whose window has `rows` samples */
    double max_tokens;      /* of that order; it may have a fraction */
    int64_t worker_stream;  /* among those of all ranks */
    hr_bytes streams;
} fetcher;

/* These return a batch; or NULL with an exception; or NULL without one if there is no batch,
 * because its samples were skipped or the pool is stopping. After a failure, the writer's position
 * is that of the sample that failed. */
PyObject *fetch_rows(fetcher *self, const hr_task *task, hr_writer *writer);
PyObject *fetch_stream(fetcher *self, stream *from, const hr_task *task, hr_writer *writer);

/* Py_NotImplemented unless the batch can be made without any of the user's code. */
PyObject *gather_rows(fetcher *self, const hr_task *task, hr_writer *writer);

/* samples: a list, or whatever __getitems__ returned. */
PyObject *finish_batch(fetcher *self, PyObject *samples, hr_writer *writer);

/* Seeds the global generators, if this worker does that for each batch. */
int reseed(const fetcher *self, uint64_t seed);

/* If the sample may be skipped for the current exception, records that and clears the exception. */
bool skip_sample(hr_writer *writer, int64_t position);

int open_table(fetcher *self);
void close_table(fetcher *self);

/* Needs no GIL. If `is_done` is false, finish_from_table gives the batch or a Failure. */
hr_status gather_from_table(fetcher *self, const hr_task *task, hr_writer *writer, bool *is_done,
                            hr_error *err);
PyObject *finish_from_table(fetcher *self, const hr_task *task, hr_writer *writer);

/* The source's `load` function, which calls that of the table's source. Needs no GIL. If the load
 * fails, its exception stays with the chunks, for the batches that need them. */
hr_status load_from_table(void *state, const hr_task *task, hr_error *err);

/* Whether any thread, including this worker's, is running the table's reader. */
bool is_reading_table(const fetcher *self);

stream *find_stream(fetcher *self, const hr_task *task);
void forget_stream(fetcher *self, uint64_t iterator);
void forget_streams(fetcher *self);
int visit_streams(const fetcher *self, visitproc visit, void *arg);

#endif
