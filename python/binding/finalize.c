/* Runs Python code in a destructor without losing Ctrl-C.
 *
 * A signal's handler runs in the next Python code, and Python discards whatever a destructor
 * raises. Freeing a loader waits for its workers, so a signal often comes just before one. */
#include "module.h"

#include <stdarg.h>

PyObject *take_interruption(void) {
    return Py_MakePendingCalls() < 0 ? take_exception() : NULL;
}

static int raise_now(void *exception) {
    restore_exception(exception);
    return -1;
}

void raise_later(PyObject *exception) {
    if (exception && Py_AddPendingCall(raise_now, exception) < 0) Py_DECREF(exception);
}

void call_clean_up(PyObject *object, const char *method, const char *format, ...) {
    PyObject *pending = take_exception();
    PyObject *interruption = take_interruption();
    va_list values;
    va_start(values, format);
    PyObject *arguments = Py_VaBuildValue(format, values);
    va_end(values);
    PyObject *function = arguments ? PyObject_GetAttrString(object, method) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    if (!result && is_ordinary_error()) PyErr_WriteUnraisable(object);
    if (PyErr_Occurred()) {
        Py_XDECREF(interruption);
        interruption = take_exception();
    }
    Py_XDECREF(result);
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    raise_later(interruption);
    restore_exception(pending);
}

/* Arguments: a function, and the weak reference whose callback this is. */
PyObject *finalize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *function;
    PyObject *reference;
    if (!PyArg_ParseTuple(arguments, "OO", &function, &reference)) return NULL;
    /* During the interpreter's teardown, the function's modules may be gone. */
    if (Py_IsInitialized()) call_clean_up(function, "__call__", "()");
    Py_RETURN_NONE;
}
