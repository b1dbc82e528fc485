/* Batches of an iterable dataset. */
#include "fetch.h"

enum {
    NOT_BEGUN = -1,
    /* A stream that only fails gets its batch published all the same, for the consumer to judge. */
    MOST_SKIPS_IN_A_BATCH = 1024,
};

static size_t count_streams(const fetcher *self) {
    return self->streams.size / sizeof(stream);
}

stream *find_stream(fetcher *self, uint64_t iterator) {
    stream *streams = (stream *)self->streams.data;
    for (size_t i = 0; i < count_streams(self); i++)
        if (streams[i].iterator == iterator) return &streams[i];
    stream *added = hr_bytes_extend(&self->streams, sizeof *added);
    if (!added) return (stream *)PyErr_NoMemory();
    *added = (stream){.iterator = iterator, .count = NOT_BEGUN};
    return added;
}

void forget_stream(fetcher *self, uint64_t iterator) {
    stream *streams = (stream *)self->streams.data;
    for (size_t i = 0; i < count_streams(self); i++) {
        if (streams[i].iterator != iterator) continue;
        stream gone = streams[i];
        streams[i] = streams[count_streams(self) - 1];
        self->streams.size -= sizeof *streams;
        Py_XDECREF(gone.items);
        Py_XDECREF(gone.skipped);
        return;
    }
}

void forget_streams(fetcher *self) {
    while (count_streams(self)) forget_stream(self, ((stream *)self->streams.data)->iterator);
    hr_bytes_free(&self->streams);
}

/* A saved state is the count of items, and then whatever the session made of the dataset's. */

static int64_t resumed_count(const hr_task *task) {
    return task->parts[HR_RESUME].size ? hr_task_numbers(task, HR_RESUME)[0] : 0;
}

int64_t stream_position(const stream *from, const hr_task *task) {
    return from->count == NOT_BEGUN ? resumed_count(task) : from->count;
}

static int begin(fetcher *self, stream *from, const hr_task *task) {
    const hr_bytes *saved = &task->parts[HR_RESUME];
    const char *state = saved->size ? saved->data + sizeof from->count : NULL;
    from->count = resumed_count(task);
    from->items =
        PyObject_CallMethod(self->session, "begin_stream", "Ky#", (unsigned long long)task->seed,
                            state, (Py_ssize_t)(saved->size - sizeof from->count));
    return from->items ? 0 : -1;
}

static int save(fetcher *self, const stream *from, hr_writer *writer) {
    if (!self->save_state) return 0;
    PyObject *state = PyObject_CallNoArgs(self->save_state);
    if (!state) return -1;
    hr_status status = HR_OK;
    if (state != Py_None) {
        status = hr_writer_state(writer, &from->count, sizeof from->count, NULL);
        if (status == HR_OK)
            status =
                hr_writer_state(writer, PyBytes_AsString(state), (size_t)PyBytes_Size(state), NULL);
    }
    Py_DECREF(state);
    if (status != HR_OK) PyErr_NoMemory();
    return status == HR_OK ? 0 : -1;
}

/* Takes one item into `samples`, or skips it. A generator that has raised is finished, so an end
 * that follows a skip may hide lost rows: then the error is raised after all. */
static int take(stream *from, PyObject *samples, hr_writer *writer) {
    PyObject *sample = PyIter_Next(from->items);
    if (sample) {
        from->count++;
        Py_CLEAR(from->skipped);
        int result = PyList_Append(samples, sample);
        Py_DECREF(sample);
        return result;
    }
    if (!PyErr_Occurred()) {
        Py_CLEAR(from->items);
        return 0;
    }
    Py_XDECREF(from->skipped);
    from->skipped = take_exception();
    restore_exception(Py_NewRef(from->skipped));
    if (skip_sample(writer, from->count++)) return 0;
    Py_CLEAR(from->skipped);
    return -1;
}

static PyObject *take_samples(fetcher *self, stream *from, hr_writer *writer) {
    PyObject *samples = PyList_New(0);
    int64_t last = from->count + self->batch_size + MOST_SKIPS_IN_A_BATCH;
    while (samples && from->items && from->count < last && PyList_Size(samples) < self->batch_size)
        if (!hr_writer_at(writer, from->count) || take(from, samples, writer) < 0)
            Py_CLEAR(samples);
    return samples;
}

PyObject *fetch_stream(fetcher *self, stream *from, const hr_task *task, hr_writer *writer) {
    if (from->count == NOT_BEGUN && begin(self, from, task) < 0) return NULL;
    PyObject *samples = take_samples(self, from, writer);
    if (!samples) return NULL;
    Py_ssize_t count = PyList_Size(samples);
    PyObject *batch = NULL;
    if (count && !(self->drop_last && count < self->batch_size)) {
        writer->outcome.rows = count;
        if (save(self, from, writer) == 0) batch = finish_batch(self, samples, writer);
    } else if (from->skipped && !from->items) {
        hr_writer_at(writer, from->count - 1);
        restore_exception(from->skipped);
        from->skipped = NULL;
    }
    Py_DECREF(samples);
    return batch;
}
