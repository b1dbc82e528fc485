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
    array row;       /* of the result */
    int axis;        /* of the row. It may count from the end until the items have been measured. */
    bool has_type;
    int wants_mask;
    int wants_lengths;
} padder;

static bool is_list(PyObject *object) {
    return PyList_CheckExact(object) || PyTuple_CheckExact(object);
}

static PyObject *element_of(PyObject *list, Py_ssize_t i) {
    return PyList_CheckExact(list) ? PyList_GetItem(list, i) : PyTuple_GetItem(list, i);
}

static bool fits_row(const array *item, const padder *how) {
    const hr_strided *row = &how->row.memory;
    if (!same_type(item->type, how->row.type) || item->memory.ndim != row->ndim) return false;
    for (int d = 0; d < row->ndim; d++)
        if (d != how->axis && item->memory.shape[d] != row->shape[d]) return false;
    return true;
}

/* The next two functions set the row's type and shape, with the longest item's length as its width.
 * They return false unless all items are of one kind that they support. */

static bool measure_arrays(const collator *self, PyObject *items, padder *how) {
    hr_strided *row = &how->row.memory;
    for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
        array item;
        if (!read_leaf(self, PyTuple_GetItem(items, i), &item)) return false;
        if (i == 0) *row = item.memory;
        if (i == 0 && !how->has_type) how->row.type = item.type;
        if (how->axis < 0) how->axis += row->ndim;
        if (how->axis < 0 || how->axis >= row->ndim || !fits_row(&item, how)) return false;
        int64_t length = item.memory.shape[how->axis];
        if (length > row->shape[how->axis]) row->shape[how->axis] = length;
    }
    return true;
}

static bool measure_lists(PyObject *items, padder *how) {
    if (how->axis != 0 && how->axis != -1) return false;
    hr_strided *row = &how->row.memory;
    bool has_floats = false;
    *row = (hr_strided){.ndim = 1};
    for (Py_ssize_t i = 0; i < PyTuple_Size(items); i++) {
        PyObject *list = PyTuple_GetItem(items, i);
        if (!is_list(list)) return false;
        if (Py_SIZE(list) > row->shape[0]) row->shape[0] = Py_SIZE(list);
        if (Py_SIZE(list) && PyList_CheckExact(element_of(list, 0))) return false;
        for (Py_ssize_t j = 0; !how->codes && j < Py_SIZE(list); j++) {
            PyObject *number = element_of(list, j);
            has_floats |= PyFloat_CheckExact(number);
            if (!PyLong_CheckExact(number) && !PyFloat_CheckExact(number)) return false;
        }
    }
    how->axis = 0;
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

/* Writes the item's dimensions from `d` on, and returns the end of what it wrote.
 * part: its dimensions from the padded one on, truncated. */
static char *write_array(const padder *how, const hr_strided *item, int d, hr_strided *part,
                         size_t line_size, hr_copy_fn *copy, char *to) {
    if (d == how->axis) {
        int64_t width = how->row.memory.shape[d];
        hr_copy_strided(
            hr_pad_row(&how->padding, to, part->shape[0], width, line_size / (size_t)width), part,
            copy);
        return to + line_size;
    }
    const char *start = part->data;
    for (int64_t i = 0; i < item->shape[d]; i++) {
        part->data = start + i * item->strides[d];
        to = write_array(how, item, d + 1, part, line_size, copy, to);
    }
    return to;
}

static void pad_array(const padder *how, const hr_strided *item, int64_t length, hr_copy_fn *copy,
                      char *to) {
    hr_strided part;
    part.data = item->data;
    part.item_size = item->item_size;
    part.ndim = item->ndim - how->axis;
    part.shape[0] = length;
    size_t line_size = item->item_size;
    for (int d = how->axis; d < item->ndim; d++) {
        if (d > how->axis) part.shape[d - how->axis] = item->shape[d];
        part.strides[d - how->axis] = item->strides[d];
        line_size *= (size_t)how->row.memory.shape[d];
    }
    if (line_size) write_array(how, item, 0, &part, line_size, copy, to);
}

/* Returns the item's length after truncation, or -1 with an exception. */
static int64_t write_row(const collator *self, PyObject *item, const padder *how, hr_copy_fn *copy,
                         char *to) {
    int64_t width = how->row.memory.shape[how->axis];
    array each;
    bool is_array = !is_list(item);
    /* Python code has run since the items were measured, and so have other threads. */
    if (is_array && !(read_array(self->state, item, &each) && fits_row(&each, how)))
        return refuse_change(self);
    int64_t length =
        hr_pad_length(&how->padding, is_array ? each.memory.shape[how->axis] : Py_SIZE(item));
    if (length > width) return refuse_change(self);
    if (is_array) {
        pad_array(how, &each.memory, length, copy, to);
        return length;
    }
    to = hr_pad_row(&how->padding, to, length, width, how->row.memory.item_size);
    return write_list(self, item, length, how->codes, how->row.type, to) < 0 ? -1 : length;
}

/* The memory of the result's arrays. The last two may be NULL. */
typedef struct outputs {
    char *values;
    char *mask;
    char *lengths;
} outputs;

static int write_rows(const collator *self, PyObject *items, const padder *how, outputs to) {
    int64_t width = how->row.memory.shape[how->axis];
    size_t row_size = hr_strided_size(&how->row.memory);
    Py_ssize_t count = PyTuple_Size(items);
    hr_copy_fn *copy = hr_copier(row_size * (size_t)count);
    for (Py_ssize_t i = 0; i < count; i++) {
        int64_t length = 0;
        if (width) {
            length = write_row(self, PyTuple_GetItem(items, i), how, copy,
                               to.values + (size_t)i * row_size);
            if (length < 0) return -1;
            if (to.mask) hr_pad_mask(&how->padding, to.mask + i * width, length, width);
        }
        if (to.lengths) memcpy(to.lengths + (size_t)i * sizeof length, &length, sizeof length);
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

/* Appends a new array of `count` rows to the list. */
static bool add_column(collator *self, PyObject *list, const array *row, size_t count,
                       char **memory) {
    array made;
    PyObject *column = new_column(self, row, count, &made);
    if (!column) return false;
    *memory = (char *)made.memory.data;
    bool is_added = PyList_Append(list, column) == 0;
    Py_DECREF(column);
    return is_added;
}

static PyObject *pad_items(collator *self, PyObject *items, padder *how) {
    size_t count = (size_t)PyTuple_Size(items);
    int64_t *width = &how->row.memory.shape[how->axis];
    *width = hr_pad_width(&how->padding, *width);
    array mask = {.type = {DL_BOOL, 8, 1},
                  .memory = {.item_size = 1, .ndim = 1, .shape = {*width}}};
    array length = {.type = INT64, .memory.item_size = sizeof(int64_t)};
    outputs to = {0};
    PyObject *columns = PyList_New(0);
    if (columns &&
        !(add_column(self, columns, &how->row, count, &to.values) &&
          (!how->wants_mask || add_column(self, columns, &mask, count, &to.mask)) &&
          (!how->wants_lengths || add_column(self, columns, &length, count, &to.lengths)) &&
          write_rows(self, items, how, to) == 0))
        Py_CLEAR(columns);
    return columns;
}

PyObject *collator_pad(PyObject *object, PyObject *arguments) {
    collator *self = (collator *)object;
    padder how = {.row.type.lanes = 1};
    PyObject *items;
    PyObject *value_as;
    int on_left;
    if (!PyArg_ParseTuple(arguments, "O!O(bb)ipLLppO", &PyTuple_Type, &items, &value_as,
                          &how.row.type.code, &how.row.type.bits, &how.axis, &on_left,
                          &how.padding.multiple_of, &how.padding.max_length, &how.wants_mask,
                          &how.wants_lengths, &how.codes))
        return NULL;
    how.padding.on_left = on_left;
    how.has_type = how.row.type.bits != 0;
    if (how.codes == Py_None) how.codes = NULL;
    if (find_torch(self->state, false) < 0) return NULL;
    if (PyTuple_Size(items) == 0 ||
        !(measure_lists(items, &how) || (!how.codes && measure_arrays(self, items, &how))))
        Py_RETURN_NOTIMPLEMENTED;
    /* Empty lists have no type of their own, so they cannot refuse the padding value. */
    if (how.row.memory.shape[how.axis] && find_value(value_as, &how) < 0) return NULL;
    return pad_items(self, items, &how);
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
