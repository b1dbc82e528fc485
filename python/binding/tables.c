/* Batches of a table. Only its chunks' loads and a transform need the GIL. */
#include "fetch.h"
#include "gatherer.h"
#include "source.h"

static gatherer *gatherer_of(const fetcher *self) {
    return (gatherer *)self->gatherer;
}

int open_table(fetcher *self) {
    hr_source *source = gatherer_of(self)->source;
    hr_error err;
    hr_status status = source->ops->open(source, &self->worker, &self->gathering, &err);
    if (status != HR_OK) raise_error(self->state, status, &err);
    return status == HR_OK ? 0 : -1;
}

void close_table(fetcher *self) {
    if (self->gathering) gatherer_of(self)->source->ops->close(self->gathering);
}

/* The FailedLoad of a chunk that the task needs. */
static PyObject *failure_to_load(const fetcher *self, const hr_task *task) {
    const hr_load_failure *failure =
        gatherer_of(self)->read ? hr_chunk_set_failure(task->owned.object) : NULL;
    return failure ? failure->exception.object : NULL;
}

hr_status gather_from_table(fetcher *self, const hr_task *task, hr_writer *writer, bool *is_done,
                            hr_error *err) {
    *is_done = false;
    if (failure_to_load(self, task)) return HR_OK;
    hr_status status = gatherer_of(self)->source->ops->fill(self->gathering, task, writer, err);
    if (status == HR_OK) status = hr_writer_flush(writer, err);
    *is_done = status != HR_OK || !self->transform || writer->outcome.rows == 0;
    return status;
}

PyObject *finish_from_table(fetcher *self, const hr_task *task, hr_writer *writer) {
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

hr_status load_from_table(void *state, const hr_task *task, hr_error *err) {
    fetcher *self = state;
    hr_status status = gatherer_of(self)->source->ops->load(self->gathering, task, err);
    hr_load_failure *failure = hr_chunk_set_failure(task->owned.object);
    if (status == HR_INTERRUPTED || (status == HR_OK && !failure)) return status;
    PyGILState_STATE gil = PyGILState_Ensure();
    self->is_busy = true;
    if (failure) keep_exception(self, failure);
    if (PyErr_Occurred()) status = fail_from_exception(self->worker.kind, err);
    /* The consumer will repeat an interrupted load, with the same chunks. */
    if (status == HR_INTERRUPTED) hr_chunk_set_clear_failure(task->owned.object);
    self->is_busy = false;
    PyGILState_Release(gil);
    return status;
}

bool is_reading_table(const fetcher *self) {
    return self->gatherer && gatherer_of(self)->active_reads > 0;
}
