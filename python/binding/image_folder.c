/* Listing a folder of images, without the GIL. Ctrl-C interrupts it. */
#include "module.h"

#include "host/images.h"

#include <stdlib.h>

/* As the other readers do, it raises FileNotFoundError if there is nothing to read. */
static void raise_failure(PyObject *module, hr_status status, const hr_error *err) {
    if (status == HR_SYSTEM)
        restore_exception(
            PyObject_CallFunction(PyExc_OSError, "iN", err->os_error, decode_text(err->message)));
    else if (status == HR_DATA)
        restore_exception(
            PyObject_CallFunction(PyExc_FileNotFoundError, "N", decode_text(err->message)));
    else
        raise_error(PyModule_GetState(module), status, err);
}

static PyObject *list_of(char *const *paths) {
    PyObject *list = PyList_New(0);
    for (; list && paths && *paths; paths++) {
        PyObject *path = PyBytes_FromString(*paths);
        if (!path || PyList_Append(list, path) < 0) Py_CLEAR(list);
        Py_XDECREF(path);
    }
    return list;
}

PyObject *read_image_folder(PyObject *module, PyObject *arguments) {
    const char *folder;
    int wants_metadata;
    if (!PyArg_ParseTuple(arguments, "yp", &folder, &wants_metadata)) return NULL;
    struct ArrowArrayStream *stream;
    PyObject *capsule = new_stream_capsule(&stream);
    if (!capsule) return NULL;
    hr_error err;
    char **metadata = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_host_read_image_folder(folder, handler_has_raised, (void *)&thread,
                                                 stream, wants_metadata ? &metadata : NULL, &err);
    PyEval_RestoreThread(thread);
    PyObject *paths = status == HR_OK ? list_of(metadata) : NULL;
    PyObject *result = paths ? PyTuple_Pack(2, capsule, paths) : NULL;
    free((void *)metadata);
    Py_XDECREF(paths);
    Py_DECREF(capsule);
    if (status != HR_OK) raise_failure(module, status, &err);
    return result;
}
