/* Batches of a map-style dataset. */
#include "fetch.h"

#include "keys.h"

bool skip_sample(hr_writer *writer, int64_t position) {
    if (!writer->may_skip || !PyErr_ExceptionMatches(PyExc_Exception) ||
        PyErr_ExceptionMatches(PyExc_MemoryError))
        return false;
    hr_bytes reason = {0};
    print_exception(&reason);
    bool recorded = hr_writer_skip(writer, position, hr_bytes_text(&reason), NULL) == HR_OK;
    hr_bytes_free(&reason);
    if (!recorded) PyErr_NoMemory();
    return recorded;
}

/* function: may be NULL. */
static int give_seed(PyObject *function, uint64_t seed) {
    if (!function) return 0;
    PyObject *result = PyObject_CallFunction(function, "K", (unsigned long long)seed);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

int reseed(const fetcher *self, uint64_t seed) {
    return give_seed(self->reseed, seed);
}

PyObject *finish_batch(fetcher *self, PyObject *samples, hr_writer *writer) {
    hr_writer_turn_to(writer, HR_COLLATING);
    if (!self->batched)
        return PyObject_CallFunctionObjArgs(self->collate, PyList_GetItem(samples, 0), NULL);
    hr_writer_at(writer, HR_NOWHERE);
    if ((PyObject *)Py_TYPE(self->collate) == self->state->collator_type)
        return collate_batch((collator *)self->collate, samples, writer);
    return PyObject_CallFunctionObjArgs(self->collate, samples, NULL);
}

/* The key in the innermost dataset. */
static PyObject *through_subsets(const fetcher *self, PyObject *key) {
    Py_INCREF(key);
    for (Py_ssize_t i = 0; key && self->subsets && i < PyTuple_Size(self->subsets); i++) {
        PyObject *inner = PyObject_GetItem(PyTuple_GetItem(self->subsets, i), key);
        Py_DECREF(key);
        key = inner;
    }
    return key;
}

static PyObject *get_sample(const fetcher *self, PyObject *key) {
    if (self->getitems) return PyObject_CallFunction(self->getitems, "([O])", key);
    PyObject *inner = through_subsets(self, key);
    PyObject *sample = inner ? PyObject_GetItem(self->dataset, inner) : NULL;
    Py_XDECREF(inner);
    return sample;
}

/* A list with the sample of each key that has one; with `just_keys`, of those keys. */
static PyObject *fetch_each(fetcher *self, PyObject *keys, bool just_keys, const hr_task *task,
                            hr_writer *writer) {
    PyObject *list = PySequence_Tuple(keys);
    PyObject *samples = list ? PyList_New(0) : NULL;
    bool omits = hr_task_count(task, HR_OMITTED) > 0;
    Py_ssize_t count = samples ? PyTuple_Size(list) : 0;
    for (Py_ssize_t i = 0; samples && i < count; i++) {
        if (omits && hr_task_omits(task, i)) continue;
        PyObject *key = PyTuple_GetItem(list, i);
        PyObject *sample = hr_writer_at(writer, i) ? get_sample(self, key) : NULL;
        if (sample ? PyList_Append(samples, just_keys ? key : sample) < 0
                   : !PyErr_Occurred() || !skip_sample(writer, i))
            Py_CLEAR(samples);
        Py_XDECREF(sample);
    }
    Py_XDECREF(list);
    if (samples && count && PyList_Size(samples) == 0) Py_CLEAR(samples);
    if (samples) writer->outcome.rows = PyList_Size(samples);
    return samples;
}

/* __getitems__ hides which sample is at fault. So after a death, or an error that could be skipped,
 * the keys are first tried one by one. */
static PyObject *fetch_together(fetcher *self, PyObject *keys, const hr_task *task,
                                hr_writer *writer) {
    if (task->attempt == 0 && hr_task_count(task, HR_OMITTED) == 0) {
        PyObject *samples = PyObject_CallFunctionObjArgs(self->getitems, keys, NULL);
        if (samples) writer->outcome.rows = PyObject_Length(keys);
        if (writer->outcome.rows < 0) {
            PyErr_Clear();
            writer->outcome.rows = 1;
        }
        if (samples || !writer->may_skip || !PyErr_ExceptionMatches(PyExc_Exception))
            return samples;
        PyErr_Clear();
    }
    PyObject *good = fetch_each(self, keys, true, task, writer);
    if (!good) return NULL;
    hr_writer_at(writer, HR_NOWHERE);
    PyObject *samples =
        PyObject_CallFunctionObjArgs(self->getitems, writer->skips.size ? good : keys, NULL);
    Py_DECREF(good);
    return samples;
}

/* The task's rows in the innermost dataset; NULL if they are anything but integers. */
static const int64_t *inner_rows(fetcher *self, const hr_task *task) {
    const int64_t *rows = hr_task_numbers(task, HR_ROWS);
    size_t count = hr_task_count(task, HR_ROWS);
    if (!self->subsets) return rows;
    self->rows.size = 0;
    int64_t *inner = hr_bytes_extend(&self->rows, count * sizeof *inner);
    for (size_t i = 0; inner && i < count; i++) {
        PyObject *key = PyLong_FromLongLong(rows[i]);
        PyObject *row = key ? through_subsets(self, key) : NULL;
        inner[i] = row && !PyBool_Check(row) ? PyLong_AsLongLong(row) : -1;
        Py_XDECREF(row);
        Py_XDECREF(key);
        if (inner[i] < 0) inner = NULL;
    }
    PyErr_Clear();
    return inner;
}

/* Anything unusual is left to the ordinary loop, which can report on it. */
PyObject *gather_rows(fetcher *self, const hr_task *task, hr_writer *writer) {
    size_t count = hr_task_count(task, HR_ROWS);
    bool is_usual = self->gathers && count && task->attempt == 0 && writer->skips.size == 0;
    const int64_t *rows = is_usual ? inner_rows(self, task) : NULL;
    if (!rows) Py_RETURN_NOTIMPLEMENTED;
    PyObject *tensors = PyObject_GetAttr(self->dataset, self->state->tensors);
    if (!tensors) return NULL;
    hr_writer_turn_to(writer, HR_COLLATING);
    PyObject *batch = gather_batch((collator *)self->collate, tensors, rows, count, writer);
    Py_DECREF(tensors);
    if (batch == Py_NotImplemented)
        hr_writer_turn_to(writer, HR_FETCHING);
    else
        writer->outcome.rows = (int64_t)count;
    return batch;
}

PyObject *fetch_rows(fetcher *self, const hr_task *task, hr_writer *writer) {
    if (reseed(self, task->batch_seed) < 0 || give_seed(self->seed_rows, task->seed) < 0)
        return NULL;
    PyObject *keys = get_keys(self->state, task);
    if (!keys) return NULL;
    PyObject *samples = self->getitems ? fetch_together(self, keys, task, writer)
                                       : fetch_each(self, keys, false, task, writer);
    PyObject *batch = samples ? finish_batch(self, samples, writer) : NULL;
    Py_XDECREF(samples);
    Py_DECREF(keys);
    return batch;
}
