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
    const hr_chunk_set *holding = gatherer_of(self)->table->resident ? NULL : task->owned.object;
    for (size_t i = 0; holding && i < holding->count; i++)
        if (holding->chunks[i]->failure.object) return holding->chunks[i]->failure.object;
    return NULL;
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

int load_chunks(fetcher *self, hr_chunk_set *chunks) {
    PyObject *table_source = PyObject_GetAttrString(self->dataset, "_source");
    int result = table_source ? read_chunks(gatherer_of(self), table_source, chunks) : -1;
    Py_XDECREF(table_source);
    PyObject *failure = NULL;
    if (result < 0 && (self->worker.kind == HR_THREAD || is_ordinary_error())) {
        failure = PyObject_CallMethod(self->session, "failed_load", "(N)", take_exception());
        result = failure ? 0 : -1;
    }
    for (size_t i = 0; i < chunks->count; i++) {
        if (failure) chunks->chunks[i]->failure = (hr_owned_ptr){Py_NewRef(failure), drop_object};
        chunks->chunks[i]->is_done = true;
    }
    Py_XDECREF(failure);
    return result;
}
