/* Batches of a TensorDataset, without making a sample for each row. */
#include "collate.h"

/* Reads a tensor, and what one of its rows is like. */
static bool read_table(const collator *self, PyObject *tensor, array *table, array *row) {
    if (!read_leaf(self, tensor, table) || !table->is_tensor || table->memory.ndim == 0)
        return false;
    row->type = table->type;
    row->memory.item_size = table->memory.item_size;
    row->memory.ndim = table->memory.ndim - 1;
    for (int d = 0; d < row->memory.ndim; d++) {
        row->memory.shape[d] = table->memory.shape[d + 1];
        row->memory.strides[d] = table->memory.strides[d + 1];
    }
    return !may_be_channels_last(self, &row->memory);
}

static bool measure(const collator *self, PyObject *tensors, const int64_t *rows, size_t count,
                    size_t *room) {
    uint64_t highest = 0; /* a negative row looks huge */
    for (size_t i = 0; i < count; i++)
        if ((uint64_t)rows[i] > highest) highest = (uint64_t)rows[i];
    *room = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tensors); i++) {
        array table;
        array row;
        if (!read_table(self, PyTuple_GetItem(tensors, i), &table, &row) ||
            highest >= (uint64_t)table.memory.shape[0])
            return false;
        *room += room_for(self, hr_strided_size(&row.memory) * count);
    }
    return true;
}

static PyObject *gather_column(collator *self, PyObject *tensor, const int64_t *rows,
                               size_t count) {
    array table;
    array row;
    array out;
    if (!read_table(self, tensor, &table, &row))
        return PyErr_Format(PyExc_RuntimeError, "a dataset's tensor changed while it was read");
    PyObject *result = new_column(self, &row, count, &out);
    if (!result) return NULL;
    PyThreadState *thread = release_gil_for(hr_strided_size(&out.memory));
    hr_copy_rows((char *)out.memory.data, &table.memory, rows, count);
    if (thread) PyEval_RestoreThread(thread);
    return result;
}

static PyObject *gather(collator *self, PyObject *tensors, const int64_t *rows, size_t count) {
    size_t room;
    if (!self->native || !PyTuple_CheckExact(tensors) ||
        !measure(self, tensors, rows, count, &room))
        Py_RETURN_NOTIMPLEMENTED;
    PyObject *batch = set_room_aside(self, room) == 0 ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; batch && i < PyTuple_Size(tensors); i++) {
        PyObject *column = gather_column(self, PyTuple_GetItem(tensors, i), rows, count);
        if (!column || PyList_Append(batch, column) < 0) Py_CLEAR(batch);
        Py_XDECREF(column);
    }
    return batch;
}

PyObject *gather_batch(collator *self, PyObject *tensors, const int64_t *rows, size_t count,
                       hr_writer *writer) {
    self->writer = writer;
    PyObject *batch = gather(self, tensors, rows, count);
    self->writer = NULL;
    return batch;
}
