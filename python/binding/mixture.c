#include "mixture.h"

#include "gatherer.h"

#include <stdlib.h>

static hr_status read_row_number(void *Py_UNUSED(state), int64_t index, hr_row *row,
                                 hr_error *Py_UNUSED(err)) {
    *(int64_t *)hr_row_values(row, 0) = index;
    return HR_OK;
}

hr_status new_row_numbers(int64_t rows, hr_source **out, hr_error *err) {
    hr_callbacks callbacks = {
        .struct_size = sizeof callbacks,
        .rows = rows,
        .columns = &(hr_column){.name = "row", .type = HR_INT64},
        .n_columns = 1,
        .read = read_row_number,
    };
    return hr_source_from_callbacks(&callbacks, out, err);
}

/* The caller must release out->source. */
static hr_status read_source(module_state *state, PyObject *description, hr_mixture_source *out,
                             hr_error *err) {
    PyObject *rows;
    Py_ssize_t size = 0;
    *out = (hr_mixture_source){.struct_size = sizeof *out};
    if (!PyArg_ParseTuple(description, "sO|y#L", &out->name, &rows, &out->block_starts, &size,
                          &out->window_rows))
        return HR_INTERRUPTED;
    out->n_blocks = size / (Py_ssize_t)sizeof(int64_t);
    if ((PyObject *)Py_TYPE(rows) == state->gatherer_type) {
        out->source = hr_source_retain(((gatherer *)rows)->source);
        return HR_OK;
    }
    int64_t count = PyLong_AsLongLong(rows);
    return PyErr_Occurred() ? HR_INTERRUPTED : new_row_numbers(count, &out->source, err);
}

hr_status new_mixture(module_state *state, PyObject *description, hr_source **out, hr_error *err) {
    hr_mixture_options options = {.struct_size = sizeof options};
    PyObject *given;
    Py_ssize_t weights_size = 0;
    Py_ssize_t starts_size = 0;
    if (!PyArg_ParseTuple(description, "O!|y#y#L", &PyTuple_Type, &given, &options.weights,
                          &weights_size, &options.phase_starts, &starts_size, &options.rows))
        return HR_INTERRUPTED;
    size_t count = options.n_sources = (size_t)PyTuple_Size(given);
    options.n_phases = (size_t)starts_size / sizeof(int64_t);
    if ((size_t)weights_size != options.n_phases * count * sizeof(double))
        return hr_fail(err, HR_INVALID, "each phase needs a weight for each source");
    hr_mixture_source *sources = calloc(count + 1, sizeof *sources);
    const hr_mixture_source **each = (const hr_mixture_source **)calloc(count + 1, sizeof *each);
    hr_status status = sources && each ? HR_OK : hr_fail_memory(err, "a mixture");
    for (size_t i = 0; status == HR_OK && i < count; i++) {
        each[i] = &sources[i];
        status = read_source(state, PyTuple_GetItem(given, (Py_ssize_t)i), &sources[i], err);
    }
    options.sources = each;
    if (status == HR_OK) status = hr_source_from_mixture(&options, out, err);
    for (size_t i = 0; sources && i < count; i++) hr_source_release(sources[i].source);
    free(sources);
    free((void *)each);
    return status;
}
