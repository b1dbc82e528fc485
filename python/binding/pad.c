/* Collator.pad and Collator.encode; see _core.pyi. */
#include "collate.h"

#include "fields/pad.h"

#include <math.h>
#include <string.h>

static const dl_type INT64 = {DL_INT, 64, 1};
static const dl_type INT32 = {DL_INT, 32, 1};
static const dl_type FLOAT64 = {DL_FLOAT, 64, 1};
static const dl_type FLOAT32 = {DL_FLOAT, 32, 1};

typedef struct padder {
    hr_padding padding;
    PyObject *codes; /* a mapping that the elements of lists go through, or NULL */
    array row;       /* of the result; its first dimension is the width */
    bool has_type;
} padder;

static bool is_list(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

static PyObject *element_of(PyObject *list, Py_ssize_t i) {
    return PyList_CheckExact(list) ? PyList_GetItem(list, i) : PyTuple_GetItem(list, i);
}

static bool fits_row(const array *item, const array *row) {
    return same_type(item->type, row->type) && item->memory.ndim == row->memory.ndim &&
           memcmp(item->memory.shape + 1, row->memory.shape + 1,
                  (size_t)(row->memory.ndim - 1) * sizeof *row->memory.shape) == 0;
}

/* The next two functions set the row's type and shape, with the longest item's length as its width.
 * They return false unless all items are of one kind that they support. */

static bool measure_arrays(const collator *self, PyObject *items, padder *how) {
    hr_strided *row = &how->row.memory;
    for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
        array item;
        if (!read_leaf(self, PyTuple_GetItem(items, i), &item) || item.memory.ndim == 0)
            return false;
        if (i == 0) *row = item.memory;
        if (i == 0 && !how->has_type) how->row.type = item.type;
        if (!fits_row(&item, &how->row)) return false;
        if (item.memory.shape[0] > row->shape[0]) row->shape[0] = item.memory.shape[0];
    }
    return true;
}

static bool measure_lists(PyObject *items, padder *how) {
    hr_strided *row = &how->row.memory;
    bool has_floats = false;
    *row = (hr_strided){.ndim = 1};
    for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
        PyObject *list = PyTuple_GetItem(items, i);
        if (!is_list(list)) return false;
        if (Py_SIZE(list) > row->shape[0]) row->shape[0] = Py_SIZE(list);
        for (Py_ssize_t j = 0; !how->codes && j < Py_SIZE(list); j++) {
            PyObject *number = element_of(list, j);
            has_floats |= PyFloat_CheckExact(number);
            if (!PyLong_CheckExact(number) && !PyFloat_CheckExact(number)) return false;
        }
    }
    if (!how->has_type) how->row.type = has_floats ? FLOAT64 : INT64;
    dl_type type = how->row.type;
    row->item_size = type.bits / 8;
    if (same_type(type, FLOAT64) || same_type(type, FLOAT32)) return true;
    return !has_floats && (same_type(type, INT64) || same_type(type, INT32));
}

/* Returns false if the number does not fit; an exception may then be set. */
static bool write_number(PyObject *number, dl_type type, char *to) {
    if (type.code == DL_FLOAT) {
        double value = PyFloat_AsDouble(number);
        if (value == -1 && PyErr_Occurred()) return false;
        if (type.bits == 64) *(double *)to = value;
        if (type.bits == 32) *(float *)to = (float)value;
        return type.bits == 64 || isfinite(*(float *)to) || !isfinite(value);
    }
    int64_t value = PyLong_AsLongLong(number);
    if (value == -1 && PyErr_Occurred()) return false;
    if (type.bits == 64) *(int64_t *)to = value;
    if (type.bits == 32) *(int32_t *)to = (int32_t)value;
    return type.bits == 64 || value == (int32_t)value;
}

static int refuse_number(const collator *self, PyObject *number, dl_type type) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_OverflowError)) return -1;
    PyErr_Clear();
    PyErr_Format(self->state->data_error, "%s%d cannot hold %.200R",
                 type.code == DL_FLOAT ? "float" : "int", type.bits, number);
    return -1;
}

static int refuse_change(const collator *self) {
    PyErr_SetString(self->state->data_error, "a sequence changed while it was being padded");
    return -1;
}

static int write_list(const collator *self, PyObject *list, int64_t length, PyObject *codes,
                      dl_type type, char *to) {
    for (Py_ssize_t i = 0; i < length; i++, to += type.bits / 8) {
        if (i >= Py_SIZE(list)) return refuse_change(self); /* a token's __hash__ may do anything */
        PyObject *number = Py_NewRef(element_of(list, i));
        if (codes) {
            PyObject *token = number;
            number = PyObject_GetItem(codes, token);
            Py_DECREF(token);
        }
        if (!number) return -1;
        int result = write_number(number, type, to) ? 0 : refuse_number(self, number, type);
        Py_DECREF(number);
        if (result < 0) return -1;
    }
    return 0;
}

static int write_rows(const collator *self, PyObject *items, const padder *how, char *values,
                      char *mask) {
    const hr_padding *padding = &how->padding;
    int64_t width = how->row.memory.shape[0];
    size_t row_size = hr_strided_size(&how->row.memory);
    Py_ssize_t count = PyTuple_Size(items);
    hr_copy_fn *copy = hr_copier(row_size * (size_t)count);
    for (Py_ssize_t i = 0; width && i < count; i++) {
        PyObject *item = PyTuple_GetItem(items, i);
        array each;
        bool is_array = !is_list(item);
        /* Python code has run since the items were measured, and so have other threads. */
        if (is_array && !(read_array(self->state, item, &each) && fits_row(&each, &how->row)))
            return refuse_change(self);
        int64_t length = hr_pad_length(padding, is_array ? each.memory.shape[0] : Py_SIZE(item));
        if (length > width) return refuse_change(self);
        char *to = hr_pad_row(padding, values + (size_t)i * row_size, length, width,
                              row_size / (size_t)width);
        if (mask) hr_pad_mask(padding, mask + i * width, length, width);
        each.memory.shape[0] = length;
        if (is_array)
            hr_copy_strided(to, &each.memory, copy);
        else if (write_list(self, item, length, how->codes, how->row.type, to) < 0)
            return -1;
    }
    return 0;
}

static int find_value(PyObject *value_as, padder *how) {
    dl_type type = how->row.type;
    PyObject *value = PyObject_CallFunction(value_as, "ii", type.code, type.bits);
    if (!value) return -1;
    how->padding.value_size = type.bits / 8;
    memcpy(how->padding.value, PyBytes_AsString(value), how->padding.value_size);
    Py_DECREF(value);
    return 0;
}

static PyObject *pad_items(collator *self, PyObject *items, padder *how, bool wants_mask) {
    size_t count = (size_t)PyTuple_Size(items);
    int64_t width = hr_pad_width(&how->padding, how->row.memory.shape[0]);
    how->row.memory.shape[0] = width;
    array mask_row = {.type = {DL_BOOL, 8, 1},
                      .memory = {.item_size = 1, .ndim = 1, .shape = {width}}};
    array values;
    array mask;
    mask.memory.data = NULL;
    PyObject *padded = new_column(self, &how->row, count, &values);
    if (!padded) return NULL;
    PyObject *masked = wants_mask ? new_column(self, &mask_row, count, &mask) : Py_NewRef(Py_None);
    if (masked &&
        write_rows(self, items, how, (char *)values.memory.data, (char *)mask.memory.data) < 0)
        Py_CLEAR(masked);
    return Py_BuildValue("NN", padded, masked);
}

PyObject *collator_pad(PyObject *object, PyObject *arguments) {
    collator *self = (collator *)object;
    padder how = {.row.type.lanes = 1};
    PyObject *items;
    PyObject *value_as;
    int on_left;
    int wants_mask;
    if (!PyArg_ParseTuple(arguments, "O!O(bb)pLLpO", &PyTuple_Type, &items, &value_as,
                          &how.row.type.code, &how.row.type.bits, &on_left,
                          &how.padding.multiple_of, &how.padding.max_length, &wants_mask,
                          &how.codes))
        return NULL;
    how.padding.on_left = on_left;
    how.has_type = how.row.type.bits != 0;
    if (how.codes == Py_None) how.codes = NULL;
    if (find_torch(self->state, false) < 0) return NULL;
    if (PyTuple_Size(items) == 0 ||
        !(measure_lists(items, &how) || (!how.codes && measure_arrays(self, items, &how))))
        Py_RETURN_NOTIMPLEMENTED;
    /* Empty lists have no type of their own, so they cannot refuse the padding value. */
    if (how.row.memory.shape[0] && find_value(value_as, &how) < 0) return NULL;
    return pad_items(self, items, &how, wants_mask);
}

PyObject *collator_encode(PyObject *self, PyObject *arguments) {
    PyObject *tokens;
    PyObject *codes;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &tokens, &codes)) return NULL;
    array one = {.type = INT64, .memory.item_size = sizeof(int64_t)};
    array out;
    PyObject *result = new_column((collator *)self, &one, (size_t)PyTuple_Size(tokens), &out);
    if (result && write_list((collator *)self, tokens, PyTuple_Size(tokens), codes, INT64,
                             (char *)out.memory.data) < 0)
        Py_CLEAR(result);
    return result;
}
