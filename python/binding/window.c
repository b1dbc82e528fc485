#include "window.h"

#include "order/bucket.h"
#include "order/permutation.h"

#include <stdlib.h>
#include <string.h>

int window_init(window *self) {
    *self = (window){.samples = PyList_New(0), .ready = PyList_New(0)};
    return self->samples && self->ready ? 0 : -1;
}

static int note_length(window *self, PyObject *sample, PyObject *length_of) {
    PyObject *answer = PyObject_CallFunctionObjArgs(length_of, sample, NULL);
    int64_t length = answer ? PyLong_AsLongLong(answer) : -1;
    Py_XDECREF(answer);
    if (PyErr_Occurred()) return -1;
    self->lengths.size = (size_t)PyList_Size(self->samples) * sizeof length;
    if (length < 0 || length > INT32_MAX)
        PyErr_Format(PyExc_ValueError, "its bucket length is %lld, and must be from 0 to %d",
                     (long long)length, INT32_MAX);
    else if (hr_bytes_append(&self->lengths, &length, sizeof length, NULL) != HR_OK)
        PyErr_NoMemory();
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

static hr_status find_cuts(const hr_order_options *rules, uint64_t key, int64_t *order,
                           const int64_t *lengths, int64_t count, hr_bytes *cuts) {
    if (rules->lengths) return hr_bucket(rules, key, order, lengths, (size_t)count, 0, cuts, NULL);
    for (hr_cut cut = {0}; cut.first < count; cut.first += cut.count) {
        cut.count = count - cut.first < rules->batch_size ? count - cut.first : rules->batch_size;
        HR_TRY(hr_bytes_append(cuts, &cut, sizeof cut, NULL));
    }
    return HR_OK;
}

static int make_batches(window *self, const int64_t *order, const hr_bytes *cuts) {
    for (size_t i = cuts->size / sizeof(hr_cut); i--;) {
        hr_cut cut = ((const hr_cut *)cuts->data)[i];
        PyObject *batch = pick(self, order + cut.first, cut.count);
        int result = batch ? PyList_Append(self->ready, batch) : -1;
        Py_XDECREF(batch);
        if (result < 0) return -1;
    }
    return 0;
}

/* order: room for an index, and then a length, for each sample. */
static int rearrange(window *self, const hr_order_options *rules, uint64_t key, int64_t *order) {
    int64_t count = PyList_Size(self->samples);
    int64_t *lengths = order + count;
    for (int64_t i = 0; i < count; i++) order[i] = i;
    if (rules->shuffle) {
        hr_permutation permutation;
        hr_permutation_init(&permutation, count, hr_random(key, HR_FOR_SHUFFLE));
        hr_permutation_apply(&permutation, order, (size_t)count);
    }
    for (int64_t i = 0; rules->lengths && i < count; i++)
        lengths[i] = ((const int64_t *)self->lengths.data)[order[i]];

    int64_t batched = count - (rules->last_batch == HR_KEEP_LAST ? 0 : count % rules->batch_size);
    int64_t staying = rules->last_batch == HR_ROLL_OVER ? count - batched : 0;
    hr_bytes cuts = {0};
    PyObject *rest = NULL;
    if (find_cuts(rules, hr_random(key, HR_FOR_BUCKETS), order, lengths, batched, &cuts) != HR_OK)
        PyErr_NoMemory();
    else if (make_batches(self, order, &cuts) == 0)
        rest = pick(self, order + batched, staying);
    hr_bytes_free(&cuts);
    if (!rest) return -1;
    if (rules->lengths && staying)
        memcpy(self->lengths.data, lengths + batched, (size_t)staying * sizeof *lengths);
    Py_DECREF(self->samples);
    self->samples = rest;
    return 0;
}

int window_cut(window *self, const hr_order_options *rules, uint64_t key) {
    int64_t *order = calloc((size_t)PyList_Size(self->samples) + 1, 2 * sizeof *order);
    int result = order ? rearrange(self, rules, key, order) : -1;
    if (!order) PyErr_NoMemory();
    if (result < 0) PyList_SetSlice(self->ready, 0, PY_SSIZE_T_MAX, NULL); /* the samples stay */
    free(order);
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
