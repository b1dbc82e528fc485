/* Passes a lazy table's prefetch callbacks on to the methods of its Python reader. They need no
 * GIL. An iterator holds its gatherer until it is closed. */
#include "gatherer.h"

static hr_status prefetch(void *context, uint64_t iterator, const int64_t *chunks, size_t n_chunks,
                          hr_error *err) {
    (void)err;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(
        ((gatherer *)context)->read, "prefetch", "Ky#", (unsigned long long)iterator,
        n_chunks ? (const char *)chunks : "", (Py_ssize_t)(n_chunks * sizeof *chunks));
    hr_status status = result ? HR_OK : HR_INTERRUPTED;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return status;
}

static hr_status poll_prefetch(void *context, uint64_t iterator, int64_t chunk, hr_error *err) {
    (void)err;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallMethod(((gatherer *)context)->read, "is_ready", "KL",
                                           (unsigned long long)iterator, (long long)chunk);
    hr_status status = result ? HR_TIMEOUT : HR_INTERRUPTED;
    if (result == Py_True) status = HR_OK;
    Py_XDECREF(result);
    PyGILState_Release(gil);
    return status;
}

static void end_prefetch(void *context, uint64_t iterator) {
    PyGILState_STATE gil = PyGILState_Ensure();
    call_clean_up(((gatherer *)context)->read, "end_prefetch", "(K)", (unsigned long long)iterator);
    PyGILState_Release(gil);
}

int add_prefetch(hr_table_reader *reader, PyObject *read) {
    PyObject *rows = PyObject_GetAttrString(read, "prefetch_rows");
    reader->prefetch_rows = rows ? PyLong_AsLongLong(rows) : -1;
    Py_XDECREF(rows);
    if (reader->prefetch_rows <= 0) return PyErr_Occurred() ? -1 : 0;
    reader->prefetch = prefetch;
    reader->poll_prefetch = poll_prefetch;
    reader->end_prefetch = end_prefetch;
    return 0;
}
