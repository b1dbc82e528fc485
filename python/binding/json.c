/* Scanning and parsing JSON, without the GIL. */
#include "module.h"

#include "host/formats.h"

typedef struct json_metadata_scan {
    PyObject_HEAD
    hr_json_metadata_scan *metadata_scan;
} json_metadata_scan;

static hr_json_metadata_scan *metadata_scan_of(PyObject *self) {
    return ((json_metadata_scan *)self)->metadata_scan;
}

static PyObject *metadata_scan_new(PyTypeObject *type, PyObject *Py_UNUSED(arguments),
                                   PyObject *Py_UNUSED(keywords)) {
    PyObject *self = PyType_GenericAlloc(type, 0);
    if (!self ||
        hr_json_metadata_scan_new(&((json_metadata_scan *)self)->metadata_scan, NULL) == HR_OK)
        return self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void metadata_scan_dealloc(PyObject *self) {
    hr_json_metadata_scan_free(metadata_scan_of(self));
    free_instance(self);
}

static PyObject *metadata_scan_choose(PyObject *self, PyObject *name) {
    Py_ssize_t size;
    const char *key = PyUnicode_AsUTF8AndSize(name, &size);
    if (!key) return NULL;
    hr_error err;
    hr_status status =
        hr_json_metadata_scan_choose(metadata_scan_of(self), (hr_value){key, (size_t)size}, &err);
    return status == HR_OK ? Py_NewRef(Py_None) : raise_from(self, status, &err);
}

static PyObject *metadata_scan_begin(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    hr_json_metadata_scan_begin(metadata_scan_of(self));
    Py_RETURN_NONE;
}

static PyObject *metadata_scan_read(PyObject *self, PyObject *arguments) {
    Py_buffer text;
    int is_last;
    if (!PyArg_ParseTuple(arguments, "y*p", &text, &is_last)) return NULL;
    hr_error err;
    hr_json_progress progress;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_json_metadata_scan_read(
        metadata_scan_of(self), (hr_value){text.buf, (size_t)text.len}, is_last, &progress, &err);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&text);
    if (status != HR_OK && status != HR_DATA) return raise_from(self, status, &err);
    return Py_BuildValue("Lnnz", (long long)progress.rows, (Py_ssize_t)progress.used,
                         (Py_ssize_t)progress.fault, status == HR_OK ? NULL : err.message);
}

static PyObject *metadata_scan_present(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    size_t count;
    const size_t *numbers = hr_json_metadata_scan_present(metadata_scan_of(self), &count);
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        PyObject *number = PyLong_FromSize_t(numbers[i]);
        if (!number || PyList_SetItem(list, (Py_ssize_t)i, number) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *metadata_scan_totals(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    size_t count = hr_json_metadata_scan_count_columns(metadata_scan_of(self));
    PyObject *list = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; list && i < count; i++) {
        hr_json_column column = hr_json_metadata_scan_column(metadata_scan_of(self), i);
        PyObject *pair = Py_BuildValue("LL", (long long)column.values, (long long)column.bytes);
        if (!pair || PyList_SetItem(list, (Py_ssize_t)i, pair) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *metadata_scan_schema(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    struct ArrowSchema *schema;
    hr_array *unused;
    PyObject *capsules = new_arrow_capsules(&schema, &unused);
    if (!capsules) return NULL;
    hr_error err;
    hr_status status = hr_json_metadata_scan_schema(metadata_scan_of(self), schema, &err);
    PyObject *result =
        status == HR_OK ? PySequence_GetItem(capsules, 0) : raise_from(self, status, &err);
    Py_DECREF(capsules);
    return result;
}

PyObject *read_json_chunk(PyObject *module, PyObject *arguments) {
    const char *text;
    Py_ssize_t size;
    PyObject *capsule;
    if (!PyArg_ParseTuple(arguments, "y#O", &text, &size, &capsule)) return NULL;
    struct ArrowSchema *given = PyCapsule_GetPointer(capsule, "arrow_schema");
    struct ArrowSchema *schema;
    hr_array *array;
    PyObject *capsules = given ? new_arrow_capsules(&schema, &array) : NULL;
    if (!capsules) return NULL;
    *schema = *given;
    given->release = NULL;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_json_chunk_read((hr_value){text, (size_t)size}, schema, array, &err);
    PyEval_RestoreThread(thread);
    if (status == HR_OK) return capsules;
    Py_DECREF(capsules);
    return raise_error(PyModule_GetState(module), status, &err);
}

static PyMethodDef methods[] = {
    {"__arrow_c_schema__", metadata_scan_schema, METH_NOARGS, NULL},
    {"begin", metadata_scan_begin, METH_NOARGS, NULL},
    {"choose", metadata_scan_choose, METH_O, NULL},
    {"present", metadata_scan_present, METH_NOARGS, NULL},
    {"read", metadata_scan_read, METH_VARARGS, NULL},
    {"totals", metadata_scan_totals, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, metadata_scan_new},
    {Py_tp_dealloc, metadata_scan_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec json_metadata_scan_spec = {"headrace._core.JsonMetadataScan",
                                       sizeof(json_metadata_scan), 0, Py_TPFLAGS_DEFAULT, slots};
