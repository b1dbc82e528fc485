/* Listing a folder of images, without the GIL but within reach of Ctrl-C. */
#include "module.h"

#include "formats/image_folder.h"
#include "os/clock.h"

#include <stdlib.h>

#define STREAM "arrow_array_stream"

enum {
    SIGNALS_EVERY_MS = 100,
};

typedef struct waiting {
    PyThreadState *thread;
    int64_t checked_ms;
} waiting;

static bool handler_has_raised(void *context) {
    waiting *self = context;
    if (hr_os_now_ms() - self->checked_ms < SIGNALS_EVERY_MS) return false;
    PyEval_RestoreThread(self->thread);
    bool has_raised = PyErr_CheckSignals() < 0;
    self->thread = PyEval_SaveThread();
    self->checked_ms = hr_os_now_ms();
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
    waiting wait = {PyEval_SaveThread(), hr_os_now_ms()};
    hr_interruption interruption = {handler_has_raised, &wait};
    hr_status status = hr_image_folder_read_until(folder, interruption, stream, NULL, &err);
    PyEval_RestoreThread(wait.thread);
    if (status == HR_OK) return capsule;
    Py_DECREF(capsule);
    raise_failure(module, status, &err);
    return NULL;
}
