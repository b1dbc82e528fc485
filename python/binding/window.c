#include "window.h"

int window_init(window *self) {
    *self = (window){.samples = PyList_New(0), .ready = PyList_New(0)};
    return self->samples && self->ready ? 0 : -1;
}

static int note_length(window *self, PyObject *sample, PyObject *length_of) {
    PyObject *answer = PyObject_CallFunctionObjArgs(length_of, sample, NULL);
    double length = answer ? PyFloat_AsDouble(answer) : -1;
    if (!PyErr_Occurred() && !(length >= 0 && length <= INT32_MAX))
        PyErr_Format(PyExc_ValueError, "its bucket length is %S, and must be from 0 to %d", answer,
                     INT32_MAX);
    Py_XDECREF(answer);
    if (PyErr_Occurred()) return -1;
    self->lengths.size = (size_t)PyList_Size(self->samples) * sizeof length;
    if (hr_bytes_append(&self->lengths, &length, sizeof length, NULL) != HR_OK) PyErr_NoMemory();
    return PyErr_Occurred() ? -1 : 0;
}

int window_add(window *self, PyObject *sample, PyObject *length_of) {
    if (length_of && note_length(self, sample, length_of) < 0) return -1;
    return PyList_Append(self->samples, sample);
}

void window_discard_samples(window *self) {
    PyList_SetSlice(self->samples, 0, PY_SSIZE_T_MAX, NULL);
}

static PyObject *pick(const window *self, const int64_t *order, int64_t count) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++)
        PyList_SetItem(list, i, Py_NewRef(PyList_GetItem(self->samples, order[i])));
    return list;
}

static int make_batches(window *self, const int64_t *order, const hr_bytes *cuts) {
    for (size_t i = cuts->size / sizeof(hr_slice); i--;) {
        hr_slice cut = ((const hr_slice *)cuts->data)[i];
        PyObject *batch = pick(self, order + cut.first, cut.count);
        int result = batch ? PyList_Append(self->ready, batch) : -1;
        Py_XDECREF(batch);
        if (result < 0) return -1;
    }
    return 0;
}

static int keep_rolled_over(window *self, const hr_window_batches *batches) {
    hr_slice kept = batches->rolled_over;
    PyObject *rest = pick(self, batches->order + kept.first, kept.count);
    if (!rest) return -1;
    if (self->lengths.size && kept.count) {
        hr_bytes lengths = {0};
        double *to = hr_bytes_extend(&lengths, (size_t)kept.count * sizeof *to);
        if (!to) return Py_DECREF(rest), PyErr_NoMemory(), -1;
        for (int64_t i = 0; i < kept.count; i++)
            to[i] = ((const double *)self->lengths.data)[batches->order[kept.first + i]];
        hr_bytes_free(&self->lengths);
        self->lengths = lengths;
    }
    Py_DECREF(self->samples);
    self->samples = rest;
    return 0;
}

int window_cut(window *self, const hr_order_options *options, double budget, uint64_t key) {
    hr_window_batches batches;
    int result = -1;
    if (hr_host_cut_window(options, key, PyList_Size(self->samples),
                           (const double *)self->lengths.data, budget, &batches, NULL) != HR_OK)
        PyErr_NoMemory();
    else if (make_batches(self, batches.order, &batches.cuts) == 0)
        result = keep_rolled_over(self, &batches);
    if (result < 0) PyList_SetSlice(self->ready, 0, PY_SSIZE_T_MAX, NULL); /* the samples stay */
    hr_window_batches_free(&batches);
    return result;
}

PyObject *window_take(window *self) {
    Py_ssize_t last = PyList_Size(self->ready) - 1;
    PyObject *batch = Py_NewRef(PyList_GetItem(self->ready, last));
    PyList_SetSlice(self->ready, last, last + 1, NULL);
    return batch;
}

void window_free(window *self) {
    Py_CLEAR(self->samples);
    Py_CLEAR(self->ready);
    hr_bytes_free(&self->lengths);
}
