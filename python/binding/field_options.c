#include "field_options.h"

#include "images.h"

#include <stdlib.h>

/* A field's options, and the numbers that they point to. */
typedef struct field {
    hr_field_options options;
    int64_t unknown;
    hr_image_options image;
    hr_stack_options stack; /* whose list of columns is owned */
} field;

/* names: a tuple, which must outlast the options. */
static bool read_stack(PyObject *names, hr_stack_options *out) {
    Py_ssize_t count = PyTuple_Size(names);
    if (count < 0) return false;
    const char **columns = (const char **)calloc((size_t)count + 1, sizeof *columns);
    if (!columns) return PyErr_NoMemory(), false;
    *out = (hr_stack_options){sizeof *out, columns, (size_t)count};
    for (Py_ssize_t i = 0; i < count; i++)
        if (!(columns[i] = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(names, i), NULL))) return false;
    return true;
}

static bool read_field(PyObject *description, field *out) {
    hr_field_options *o = &out->options;
    o->struct_size = sizeof *o;
    Py_ssize_t size;
    Py_ssize_t offsets_size;
    PyObject *unknown;
    PyObject *image;
    PyObject *stack;
    if (!PyArg_ParseTuple(description, "sIiz#z#LLzz#z#z#OLdOO", &o->path, &o->flags, &o->type,
                          &o->fill, &size, &o->padding, &size, &o->multiple_of, &o->max_length,
                          &o->mask, &o->category_bytes, &size, &o->category_offsets, &offsets_size,
                          &o->category_codes, &size, &unknown, &o->width, &o->normalize, &image,
                          &stack))
        return false;
    if (image != Py_None) {
        o->image = &out->image;
        if (!read_image_options(image, &out->image)) return false;
    }
    if (stack != Py_None) {
        o->stack = &out->stack;
        if (!read_stack(stack, &out->stack)) return false;
    }
    if (o->category_offsets)
        o->n_categories = offsets_size / (Py_ssize_t)sizeof *o->category_offsets - 1;
    if (unknown == Py_None) return true;
    out->unknown = PyLong_AsLongLong(unknown);
    o->unknown = &out->unknown;
    return !PyErr_Occurred();
}

int make_table_source(module_state *state, hr_table *table, hr_table_options *options,
                      PyObject *descriptions, hr_source **out) {
    size_t count = options->n_fields = (size_t)PyTuple_Size(descriptions);
    field *fields = calloc(count + 1, sizeof *fields);
    const hr_field_options **pointers =
        (const hr_field_options **)calloc(count + 1, sizeof *pointers);
    bool is_read = fields && pointers;
    if (!is_read) PyErr_NoMemory();
    for (size_t i = 0; is_read && i < count; i++) {
        is_read = read_field(PyTuple_GetItem(descriptions, (Py_ssize_t)i), &fields[i]);
        pointers[i] = &fields[i].options;
    }
    options->fields = pointers;
    hr_error err;
    hr_status status = is_read ? hr_source_from_table(table, options, out, &err) : HR_INTERRUPTED;
    for (size_t i = 0; fields && i < count; i++) free((void *)fields[i].stack.columns);
    free((void *)pointers);
    free(fields);
    if (status != HR_OK) raise_error(state, status, &err);
    return status == HR_OK ? 0 : -1;
}
