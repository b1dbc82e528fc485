/* Listing a folder of images, without the GIL. Ctrl-C interrupts it. */
#include "module.h"

#include "host/images.h"

#include <stdlib.h>

#define STREAM "arrow_array_stream"

static bool handler_has_raised(void *context) {
    PyThreadState **thread = (PyThreadState **)context;
    PyEval_RestoreThread(*thread);
    bool has_raised = PyErr_CheckSignals() < 0;
    *thread = PyEval_SaveThread();
    return has_raised;
}

static void free_stream(PyObject *capsule) {
    struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, STREAM);
    if (stream->release) stream->release(stream);
    free(stream);
}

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

PyObject *read_image_folder(PyObject *module, PyObject *arguments) {
    const char *folder;
    if (!PyArg_ParseTuple(arguments, "y", &folder)) return NULL;
    PyObject *capsule = new_capsule(sizeof(struct ArrowArrayStream), STREAM, free_stream);
    if (!capsule) return NULL;
    struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, STREAM);
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status =
        hr_host_read_image_folder(folder, handler_has_raised, (void *)&thread, stream, &err);
    PyEval_RestoreThread(thread);
    if (status == HR_OK) return capsule;
    Py_DECREF(capsule);
    raise_failure(module, status, &err);
    return NULL;
}
