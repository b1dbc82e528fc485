/* Batches of a table. Only its chunks' loads and a transform need the GIL. */
#include "fetch.h"
#include "row_file.h"
#include "source.h"

#include <stdlib.h>

/* For rows that a sampler chooses, or that no plan loads. A batch whose rows are not at hand, or
 * whose keys are anything but plain rows, is left to the ordinary fetch loop. */
typedef struct unplanned {
    row_file *rows; /* NULL if the table is resident */
    Py_buffer
        positions; /* of int64_t: each row's number in that file; or empty if it is the same */
    bool is_left;  /* the current batch is left to the fetch loop */
} unplanned;

static gatherer *gatherer_of(const fetcher *self) {
    return (gatherer *)self->gatherer;
}

static int open_unplanned(fetcher *self, PyObject *description) {
    if (!(self->unplanned = calloc(1, sizeof *self->unplanned))) return PyErr_NoMemory(), -1;
    PyObject *rows = NULL;
    if (!PyArg_ParseTuple(description, "|O!z*", self->state->row_file_type, &rows,
                          &self->unplanned->positions))
        return -1;
    self->unplanned->rows = (row_file *)Py_XNewRef(rows);
    return 0;
}

int open_table(fetcher *self) {
    PyObject *description = PyObject_GetAttrString(self->context, "unplanned");
    bool has_failed =
        !description || (description != Py_None && open_unplanned(self, description) < 0);
    Py_XDECREF(description);
    if (has_failed) return -1;
    hr_source *source = gatherer_of(self)->source;
    hr_error err;
    hr_status status = source->ops->open(source, &self->worker, &self->gathering, &err);
    if (status != HR_OK) raise_error(self->state, status, &err);
    return status == HR_OK ? 0 : -1;
}

void close_table(fetcher *self) {
    if (self->gathering) gatherer_of(self)->source->ops->close(self->gathering);
    if (!self->unplanned) return;
    Py_XDECREF((PyObject *)self->unplanned->rows);
    PyBuffer_Release(&self->unplanned->positions);
    free(self->unplanned);
}

static bool has_plain_rows(const fetcher *self, const hr_task *task) {
    const int64_t *rows = hr_task_numbers(task, HR_ROWS);
    size_t count = hr_task_count(task, HR_ROWS);
    for (size_t i = 0; i < count; i++)
        if (rows[i] < 0 || rows[i] >= gatherer_of(self)->source->rows) return false;
    return count > 0;
}

static hr_status read_stored_rows(fetcher *self, const hr_task *task, hr_array *out,
                                  hr_error *err) {
    const int64_t *positions = self->unplanned->positions.buf;
    size_t count = hr_task_count(task, HR_ROWS);
    HR_TRY(hr_bytes_assign(&self->rows, task->parts[HR_ROWS].data, task->parts[HR_ROWS].size, err));
    int64_t *rows = (int64_t *)self->rows.data;
    for (size_t i = 0; positions && i < count; i++) rows[i] = positions[rows[i]];
    return hr_row_file_read(self->unplanned->rows->file, rows, count, out, err);
}

/* Returns HR_END to leave the batch to the fetch loop. */
static hr_status gather_unplanned(fetcher *self, const hr_task *task, hr_writer *writer,
                                  hr_error *err) {
    const hr_source_ops *ops = gatherer_of(self)->source->ops;
    if (!has_plain_rows(self, task)) return HR_END;
    if (!self->unplanned->rows) return ops->fill(self->gathering, task, writer, err);
    hr_chunk_set *held = hr_host_new_chunks(&(int64_t){HR_CHUNK_OF_BATCH}, 1);
    if (!held) return hr_fail_memory(err, "a batch");
    hr_writer_set_phase(writer, HR_FETCHING);
    hr_status status = read_stored_rows(self, task, &held->chunks[0]->array, err);
    if (status == HR_OK) {
        hr_writer_set_phase(writer, HR_COLLATING);
        hr_task with_rows = *task;
        with_rows.owned = (hr_owned_ptr){.object = held};
        status = ops->fill(self->gathering, &with_rows, writer, err);
    }
    hr_chunk_set_free(held);
    return status;
}

/* The FailedLoad of a chunk that the task needs. */
static PyObject *failure_to_load(const fetcher *self, const hr_task *task) {
    bool has_loads = gatherer_of(self)->source->ops->load && !self->unplanned;
    const hr_load_failure *failure = has_loads ? hr_chunk_set_failure(task->owned.object) : NULL;
    return failure ? failure->exception.object : NULL;
}

hr_status gather_from_table(fetcher *self, const hr_task *task, hr_writer *writer, bool *is_done,
                            hr_error *err) {
    *is_done = false;
    if (failure_to_load(self, task)) return HR_OK;
    hr_status status =
        self->unplanned ? gather_unplanned(self, task, writer, err)
                        : gatherer_of(self)->source->ops->fill(self->gathering, task, writer, err);
    if (self->unplanned && (self->unplanned->is_left = status == HR_END)) {
        hr_writer_set_phase(writer, HR_FETCHING);
        return HR_OK;
    }
    if (status == HR_OK) status = hr_writer_flush(writer, err);
    *is_done = status != HR_OK || !self->transform || writer->outcome.rows == 0;
    return status;
}

PyObject *finish_from_table(fetcher *self, const hr_task *task, hr_writer *writer) {
    if (self->unplanned && self->unplanned->is_left) return fetch_rows(self, task, writer);
    PyObject *failure = failure_to_load(self, task);
    if (failure) return PyObject_CallNoArgs(failure);
    if (reseed(self, task->batch_seed) < 0) return NULL;
    hr_copy_fence(); /* the transform may have threads of its own */
    writer->outcome.has_nodes = false;
    gathered made = {.slab = writer->slab, .outcome = &writer->outcome};
    return PyObject_CallFunction(self->transform, "(N)", convert_batch(gatherer_of(self), &made));
}

/* Gives the failure its exception: the reader's own, or else one for the engine's message. */
static void keep_exception(fetcher *self, hr_load_failure *failure) {
    if (!PyErr_Occurred()) raise_error(self->state, failure->error.status, &failure->error);
    PyObject *failed = PyObject_CallMethod(self->context, "failed_load", "(N)", take_exception());
    if (failed) failure->exception = (hr_owned_ptr){failed, drop_object};
}

/* Whether the reader's exception may concern only some chunks of a load; see ChunkReader. */
static bool concerns_some_chunks(void) {
    PyObject *exception = take_exception();
    bool is_marked = exception && PyObject_HasAttrString(exception, "_concerns_some_chunks");
    restore_exception(exception);
    return is_marked;
}

static bool has_outcome(const hr_chunk *chunk) {
    return chunk->array.release || chunk->failure;
}

/* So that only the batches that need a bad chunk fail. It goes on where it was interrupted. */
static hr_status load_one_by_one(fetcher *self, const hr_task *task, hr_error *err) {
    const hr_chunk_set *all = task->owned.object;
    hr_chunk_set *one = hr_chunk_set_new(1);
    if (!one) return hr_fail_memory(err, "a load");
    hr_task part = *task;
    part.owned = (hr_owned_ptr){.object = one};
    one->count = 1;
    hr_status status = HR_OK;
    for (size_t i = 0; status == HR_OK && i < all->count; i++) {
        one->chunks[0] = all->chunks[i];
        if (!has_outcome(all->chunks[i])) status = load_from_table(self, &part, err);
    }
    free(one);
    return status;
}

hr_status load_from_table(void *state, const hr_task *task, hr_error *err) {
    fetcher *self = state;
    hr_chunk_set *chunk_set = task->owned.object;
    if (has_outcome(chunk_set->chunks[0])) return load_one_by_one(self, task, err);
    hr_status status = gatherer_of(self)->source->ops->load(self->gathering, task, err);
    hr_load_failure *failure = hr_chunk_set_failure(chunk_set);
    if (status == HR_INTERRUPTED || (status == HR_OK && !failure)) return status;
    PyGILState_STATE gil = PyGILState_Ensure();
    self->is_busy = true;
    bool must_split = chunk_set->count > 1 && concerns_some_chunks();
    if (must_split)
        PyErr_Clear();
    else if (failure)
        keep_exception(self, failure);
    if (PyErr_Occurred()) status = fail_from_exception(self->worker.kind, err);
    /* The consumer will repeat an interrupted load, with the same chunks. */
    if (must_split || status == HR_INTERRUPTED) {
        for (size_t i = 0; i < chunk_set->count; i++) chunk_set->chunks[i]->is_done = false;
        hr_chunk_set_clear_failure(chunk_set);
    }
    self->is_busy = false;
    PyGILState_Release(gil);
    return must_split ? load_one_by_one(self, task, err) : status;
}

bool is_reading_table(const fetcher *self) {
    return self->gatherer && is_reading(gatherer_of(self));
}
