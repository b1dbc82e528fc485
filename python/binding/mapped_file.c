/* A mapped file as a read-only buffer. A table's batches check it for changes. */
#include "module.h"

#include "host/formats.h"

typedef struct mapped_file {
    PyObject_HEAD
    hr_mapped_file *file;
} mapped_file;

static PyObject *mapped_file_new(PyTypeObject *type, PyObject *arguments,
                                 PyObject *Py_UNUSED(keywords)) {
    const char *path;
    int may_be_touched = false;
    if (!PyArg_ParseTuple(arguments, "y|p", &path, &may_be_touched)) return NULL;
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_mapped_file_open(path, &((mapped_file *)self)->file, &err);
    PyEval_RestoreThread(thread);
    if (status == HR_OK) {
        ((mapped_file *)self)->file->may_be_touched = may_be_touched;
        return self;
    }
    Py_DECREF(self);
    return raise_error(PyType_GetModuleState(type), status, &err);
}

static void mapped_file_dealloc(PyObject *self) {
    hr_mapped_file_close(((mapped_file *)self)->file);
    free_instance(self);
}

static int mapped_file_get_buffer(PyObject *self, Py_buffer *view, int flags) {
    const hr_mapped_file *file = ((mapped_file *)self)->file;
    return PyBuffer_FillInfo(view, self, file->data, (Py_ssize_t)file->size, true, flags);
}

static PyObject *mapped_file_contains(PyObject *Py_UNUSED(nothing), PyObject *number) {
    const void *address = PyLong_AsVoidPtr(number);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(hr_mapped_file_at(address) != NULL);
}

static PyObject *mapped_file_note_read(PyObject *Py_UNUSED(nothing), PyObject *number) {
    const void *address = PyLong_AsVoidPtr(number);
    if (PyErr_Occurred()) return NULL;
    hr_mapped_file *file = hr_mapped_file_at(address);
    if (file) hr_mapped_file_note_read(file);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"any_contains", mapped_file_contains, METH_O | METH_STATIC, NULL},
    {"note_read", mapped_file_note_read, METH_O | METH_STATIC, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_methods, methods},
    {Py_tp_new, mapped_file_new},
    {Py_tp_dealloc, mapped_file_dealloc},
    {Py_bf_getbuffer, mapped_file_get_buffer},
    {0, NULL},
};

PyType_Spec mapped_file_spec = {"headrace._core.MappedFile", sizeof(mapped_file), 0,
                                Py_TPFLAGS_DEFAULT, slots};
