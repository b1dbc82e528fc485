/* Indexing a tar archive, without the GIL. */
#include "module.h"

#include "host/formats.h"

typedef struct tar_scan {
    PyObject_HEAD
    hr_tar_scan scan;
} tar_scan;

static hr_tar_scan *scan_of(PyObject *self) {
    return &((tar_scan *)self)->scan;
}

static PyObject *scan_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    long long position;
    if (!PyArg_ParseTuple(arguments, "L", &position)) return NULL;
    if (position < 0 || position >= HR_TAR_MAX_SIZE)
        return PyErr_Format(PyExc_ValueError, "%lld is not a position in an archive", position);
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (self) hr_tar_scan_init(scan_of(self), position);
    return self;
}

static void scan_dealloc(PyObject *self) {
    hr_tar_scan_free(scan_of(self));
    free_instance(self);
}

static PyObject *scan_wanted(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const hr_tar_scan *scan = scan_of(self);
    return Py_BuildValue("Ln", (long long)scan->position, (Py_ssize_t)scan->needed);
}

static PyObject *scan_feed(PyObject *self, PyObject *arguments) {
    Py_buffer bytes;
    if (!PyArg_ParseTuple(arguments, "y*", &bytes)) return NULL;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status =
        hr_tar_scan_feed(scan_of(self), (hr_value){bytes.buf, (size_t)bytes.len}, &err);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&bytes);
    return status == HR_OK ? Py_NewRef(Py_None) : raise_from(self, status, &err);
}

static PyObject *scan_read(PyObject *self, PyObject *arguments) {
    int fd;
    if (!PyArg_ParseTuple(arguments, "i", &fd)) return NULL;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_tar_scan_file(scan_of(self), fd, &err);
    PyEval_RestoreThread(thread);
    if (status != HR_OK && status != HR_END) return raise_from(self, status, &err);
    return PyBool_FromLong(status == HR_OK);
}

static PyObject *scan_finish(PyObject *self, PyObject *arguments) {
    long long size;
    if (!PyArg_ParseTuple(arguments, "L", &size)) return NULL;
    hr_error err;
    hr_status status = hr_tar_scan_finish(scan_of(self), size, &err);
    return status == HR_OK ? Py_NewRef(Py_None) : raise_from(self, status, &err);
}

static PyObject *copy_of(const hr_bytes *bytes) {
    return PyBytes_FromStringAndSize(bytes->data, (Py_ssize_t)bytes->size);
}

static PyObject *scan_found(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const hr_tar_samples *found = &scan_of(self)->found;
    const hr_bytes *parts[] = {&found->members, &found->samples, &found->keys, &found->fields};
    PyObject *tuple = PyTuple_New(sizeof parts / sizeof *parts);
    for (Py_ssize_t i = 0; tuple && i < PyTuple_Size(tuple); i++) {
        PyObject *part = copy_of(parts[i]);
        if (!part || PyTuple_SetItem(tuple, i, part) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyMethodDef methods[] = {
    {"feed", scan_feed, METH_VARARGS, NULL},    {"finish", scan_finish, METH_VARARGS, NULL},
    {"found", scan_found, METH_NOARGS, NULL},   {"read", scan_read, METH_VARARGS, NULL},
    {"wanted", scan_wanted, METH_NOARGS, NULL}, {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, scan_new},
    {Py_tp_dealloc, scan_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec tar_scan_spec = {"headrace._core.TarScan", sizeof(tar_scan), 0, Py_TPFLAGS_DEFAULT,
                             slots};
