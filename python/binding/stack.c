/* The leaves of samples, stacked into one array. */
#include "collate.h"

#include <stdlib.h>
#include <string.h>

static bool read_number_type(PyObject *object, dl_type *type) {
    if (PyLong_CheckExact(object))
        *type = (dl_type){DL_INT, 64, 1};
    else if (PyFloat_CheckExact(object))
        *type = (dl_type){DL_FLOAT, 64, 1};
    else if (PyBool_Check(object))
        *type = (dl_type){DL_BOOL, 8, 1};
    else
        return read_scalar_type(object, type);
    return true;
}

size_t leaf_size(collator *self, PyObject *leaf) {
    array description;
    if (read_leaf(self, leaf, &description)) return hr_strided_size(&description.memory);
    return read_number_type(leaf, &description.type) ? description.type.bits / 8 : 0;
}

/* False for an int that is too large. */
static bool read_number(PyObject *number, void *value) {
    int overflow = 0;
    if (PyLong_CheckExact(number))
        *(int64_t *)value = PyLong_AsLongLongAndOverflow(number, &overflow);
    else if (PyFloat_CheckExact(number))
        *(double *)value = PyFloat_AsDouble(number);
    else if (PyBool_Check(number))
        *(uint8_t *)value = number == Py_True;
    else
        read_scalar(number, value);
    return !overflow;
}

static PyObject *stack_numbers(collator *self, PyObject *const *items, size_t count, array *row) {
    size_t size = row->memory.item_size = row->type.bits / 8;
    row->memory.ndim = 0;
    array out;
    PyObject *result = new_column(self, row, count, &out);
    for (size_t i = 0; result && i < count; i++) {
        if (read_number(items[i], (char *)out.memory.data + i * size)) continue;
        Py_DECREF(result);
        Py_RETURN_NOTIMPLEMENTED;
    }
    return result;
}

static bool same_numbers(const int64_t *a, const int64_t *b, int count) {
    for (int i = 0; i < count; i++)
        if (a[i] != b[i]) return false;
    return true;
}

static bool is_like(const array *first, const array *other) {
    return same_type(first->type, other->type) && first->memory.ndim == other->memory.ndim &&
           same_numbers(first->memory.shape, other->memory.shape, first->memory.ndim);
}

/* Notes where each item's elements start, or NULL if it is laid out unlike the first. */
static bool locate(collator *self, PyObject *const *items, size_t count, const array *first,
                   const char **starts) {
    starts[0] = first->memory.data;
    for (size_t i = 1; i < count; i++) {
        array item;
        if (!read_array(self->state, items[i], &item) || !is_like(first, &item)) return false;
        bool same_layout =
            same_numbers(first->memory.strides, item.memory.strides, item.memory.ndim);
        starts[i] = same_layout ? item.memory.data : NULL;
    }
    return true;
}

static void copy_items(collator *self, PyObject *const *items, size_t count, array *row,
                       const char **starts, char *to) {
    size_t size = hr_strided_size(&row->memory);
    if (size == 0) return;
    hr_copy_fn *copy = hr_copier(size * count);
    for (size_t i = 0; i < count; i++) {
        array odd;
        if (!starts[i] && read_array(self->state, items[i], &odd) && is_like(row, &odd))
            hr_copy_strided(to + i * size, &odd.memory, copy);
    }
    PyThreadState *thread = release_gil_for(size * count);
    for (size_t i = 0; i < count; i++) {
        row->memory.data = starts[i];
        if (starts[i]) hr_copy_strided(to + i * size, &row->memory, copy);
    }
    if (thread) PyEval_RestoreThread(thread);
}

static PyObject *stack_arrays(collator *self, PyObject *const *items, size_t count, array *row) {
    if (may_be_channels_last(self, &row->memory)) Py_RETURN_NOTIMPLEMENTED;
    const char **starts = (const char **)malloc(count * sizeof *starts);
    if (!starts) return PyErr_NoMemory();
    array out;
    PyObject *result;
    if (!locate(self, items, count, row, starts)) {
        result = Py_NewRef(Py_NotImplemented);
    } else {
        result = new_column(self, row, count, &out);
        if (result) copy_items(self, items, count, row, starts, (char *)out.memory.data);
    }
    free((void *)starts);
    return result;
}

PyObject *stack_column(collator *self, PyObject *const *items, size_t count) {
    for (size_t i = 1; i < count; i++)
        if (Py_TYPE(items[i]) != Py_TYPE(items[0])) Py_RETURN_NOTIMPLEMENTED;
    array row;
    if (read_leaf(self, items[0], &row)) return stack_arrays(self, items, count, &row);
    if (read_number_type(items[0], &row.type)) return stack_numbers(self, items, count, &row);
    Py_RETURN_NOTIMPLEMENTED;
}
