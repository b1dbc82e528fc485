/* Indexing a Parquet footer, and moving its row groups. */
#include "module.h"

#include "host/table.h"

PyObject *index_parquet_footer(PyObject *module, PyObject *arguments) {
    const uint8_t *footer;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &footer, &size)) return NULL;
    hr_parquet_index index = {0};
    hr_error err;
    hr_status status = hr_parquet_index_footer(footer, (size_t)size, &index, &err);
    const char *columns = index.columns.size ? index.columns.data : "";
    PyObject *result = status == HR_OK
                           ? Py_BuildValue("y#y#", index.groups.data, (Py_ssize_t)index.groups.size,
                                           columns, (Py_ssize_t)index.columns.size)
                           : raise_error(PyModule_GetState(module), status, &err);
    hr_parquet_index_free(&index);
    return result;
}

PyObject *move_parquet_groups(PyObject *module, PyObject *arguments) {
    const uint8_t *groups;
    Py_ssize_t size;
    const uint8_t *chosen;
    Py_ssize_t n_columns;
    if (!PyArg_ParseTuple(arguments, "y#y#", &groups, &size, &chosen, &n_columns)) return NULL;
    hr_parquet_moved moved = {0};
    hr_error err;
    hr_status status =
        hr_parquet_move_groups(groups, (size_t)size, chosen, (size_t)n_columns, &moved, &err);
    const char *new_groups = moved.groups.size ? moved.groups.data : "";
    const char *spans = moved.spans.size ? moved.spans.data : "";
    PyObject *result = status == HR_OK
                           ? Py_BuildValue("y#y#", new_groups, (Py_ssize_t)moved.groups.size, spans,
                                           (Py_ssize_t)moved.spans.size)
                           : raise_error(PyModule_GetState(module), status, &err);
    hr_parquet_moved_free(&moved);
    return result;
}
