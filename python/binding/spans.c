/* Reading and writing many parts of files, while releasing the GIL only once. */
#include "module.h"

#include "host/table.h"

#include <errno.h>

/* Returns the bytes object that will get the data. */
static PyObject *prepare(PyObject *description, hr_file_spans *out) {
    Py_ssize_t size;
    if (!PyArg_ParseTuple(description, "yLLy#", &out->path, &out->size, &out->modified_ns,
                          &out->bounds, &size))
        return NULL;
    out->count = (size_t)size / (2 * sizeof *out->bounds);
    Py_ssize_t total = 0;
    for (const int64_t *span = out->bounds; span < out->bounds + 2 * out->count; span += 2) {
        if (span[0] < 0 || span[1] < span[0] || span[1] > out->size ||
            span[1] - span[0] > PY_SSIZE_T_MAX - total)
            return PyErr_Format(PyExc_EOFError, "the file ends too soon");
        total += span[1] - span[0];
    }
    PyObject *data = PyBytes_FromStringAndSize(NULL, total);
    out->data = data ? PyBytes_AsString(data) : NULL;
    return data;
}

PyObject *read_spans(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *descriptions;
    if (!PyArg_ParseTuple(arguments, "O!", &PyTuple_Type, &descriptions)) return NULL;
    Py_ssize_t count = PyTuple_Size(descriptions);
    hr_file_spans *files = PyMem_Calloc((size_t)count, sizeof *files);
    if (!files) return PyErr_NoMemory();
    PyObject *results = PyList_New(count);
    for (Py_ssize_t i = 0; results && i < count; i++) {
        PyObject *data = prepare(PyTuple_GetItem(descriptions, i), &files[i]);
        if (!data || PyList_SetItem(results, i, data) < 0) Py_CLEAR(results);
    }
    hr_status status = HR_OK;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    for (Py_ssize_t i = 0; results && status == HR_OK && i < count; i++)
        status = hr_disk_read_spans(&files[i], &err);
    PyEval_RestoreThread(thread);
    PyMem_Free(files);
    if (status == HR_OK) return results;
    Py_DECREF(results);
    return PyErr_Format(PyExc_OSError, "%s", err.message);
}

typedef struct part {
    long long offset;
    Py_buffer buffer;
} part;

/* Arguments: a descriptor, and a tuple of pairs of an offset and a buffer. */
static PyObject *transfer(PyObject *arguments, bool writes) {
    int fd;
    PyObject *pairs;
    if (!PyArg_ParseTuple(arguments, "iO!", &fd, &PyTuple_Type, &pairs)) return NULL;
    Py_ssize_t count = PyTuple_Size(pairs);
    part *parts = PyMem_Calloc((size_t)count, sizeof *parts);
    if (!parts) return PyErr_NoMemory();
    part *end = parts;
    while (end < parts + count &&
           PyArg_Parse(PyTuple_GetItem(pairs, end - parts), writes ? "(Ly*)" : "(Lw*)",
                       &end->offset, &end->buffer))
        end++;
    hr_status status = end < parts + count ? HR_INTERRUPTED : HR_OK;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    for (const part *each = parts; status == HR_OK && each < end; each++) {
        size_t size = (size_t)each->buffer.len;
        status = writes ? hr_disk_write(fd, each->offset, each->buffer.buf, size, &err)
                        : hr_disk_read(fd, each->offset, each->buffer.buf, size, &err);
    }
    PyEval_RestoreThread(thread);
    while (end > parts) PyBuffer_Release(&(--end)->buffer);
    PyMem_Free(parts);
    if (status == HR_OK) Py_RETURN_NONE;
    if (status == HR_INTERRUPTED) return NULL;
    errno = err.os_error;
    return PyErr_SetFromErrno(PyExc_OSError);
}

PyObject *read_at(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return transfer(arguments, false);
}

PyObject *write_at(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return transfer(arguments, true);
}
