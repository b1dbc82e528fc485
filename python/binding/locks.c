/* Every lock, semaphore, condition, event, queue and value of multiprocessing is built on
 * _multiprocessing.SemLock. Those objects keep its bound methods, so replacing an attribute would
 * miss most calls. Instead the functions are wrapped in the type's table of methods. */
#include "locks.h"

#include "host/process.h"

#include <string.h>

typedef PyObject *(*fast_method)(PyObject *, PyObject *const *, Py_ssize_t);
typedef PyObject *(*keyword_method)(PyObject *, PyObject *const *, Py_ssize_t, PyObject *);
typedef void (*any_function)(void);

/* Like the table of methods, these belong to the process. */
static PyCFunction real_acquire;
static PyCFunction real_enter;
static PyCFunction real_release;
static PyCFunction real_exit;
static PyObject *handle_name;
static PyObject *maxvalue_name;

static uintptr_t read_number(PyObject *object, PyObject *name) {
    PyObject *value = PyObject_GetAttr(object, name);
    uintptr_t number = value ? (uintptr_t)PyLong_AsVoidPtr(value) : 0;
    Py_XDECREF(value);
    PyErr_Clear();
    return number;
}

/* NULL for a semaphore that is not recorded. */
static hr_held_lock *entry_of(PyObject *semlock) {
    if (!hr_host_is_worker()) return NULL;
    uintptr_t address = read_number(semlock, handle_name);
    int most = (int)read_number(semlock, maxvalue_name);
    hr_held_lock *entry = hr_host_find_lock(address);
    if (entry) entry->max_value = most;
    return entry;
}

static bool is_named(PyObject *name, const char *text) {
    return name && PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, text) == 0;
}

static bool is_called_from_module(const char *module) {
    PyObject *globals = PyEval_GetGlobals();
    return globals && is_named(PyDict_GetItemString(globals, "__name__"), module);
}

static bool is_called_from_function(const char *function) {
    PyObject *code = (PyObject *)PyFrame_GetCode(PyEval_GetFrame());
    PyObject *name = PyObject_GetAttrString(code, "co_qualname");
    bool is_it = is_named(name, function);
    Py_XDECREF(name);
    Py_DECREF(code);
    PyErr_Clear();
    return is_it;
}

/* Condition.notify waits until each sleeper has released _woken_count, as if the sleeper held it.
 * Condition.wait does that on every way out, which also ends this entry. */
static void note_sleeper(void) {
    static const char *const way[] = {"_woken_count", "_semlock"};
    PyObject *locals = PyObject_GetAttrString((PyObject *)PyEval_GetFrame(), "f_locals");
    PyObject *object = locals ? PyMapping_GetItemString(locals, "self") : NULL;
    Py_XDECREF(locals);
    for (size_t i = 0; object && i < sizeof way / sizeof *way; i++) {
        PyObject *owner = object;
        object = PyObject_GetAttrString(owner, way[i]);
        Py_DECREF(owner);
    }
    hr_held_lock *entry = object ? entry_of(object) : NULL;
    Py_XDECREF(object);
    PyErr_Clear();
    if (!entry) return;
    entry->may_be_token = false;
    entry->held++;
}

/* Queues, conditions and events also count with semaphores, which another process releases. */
static bool is_counter(const hr_held_lock *entry) {
    if (is_called_from_module("multiprocessing.queues"))
        return entry->max_value > 1 || is_called_from_function("Queue.put") ||
               is_called_from_function("JoinableQueue.put");
    if (entry->max_value == 1 || !is_called_from_module("multiprocessing.synchronize"))
        return false;
    if (is_called_from_function("Condition.wait")) note_sleeper();
    return true;
}

static PyObject *finish_taking(hr_held_lock *entry, PyObject *result, bool may_be_token) {
    if (!entry || !hr_host_is_worker()) return result;
    if (result == Py_True) {
        entry->may_be_token = may_be_token;
        entry->held++;
    }
    entry->changing--;
    return result;
}

static bool is_without_waiting(PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    if (count) return arguments[0] == Py_False;
    for (Py_ssize_t i = 0; keywords && i < PyTuple_Size(keywords); i++)
        if (is_named(PyTuple_GetItem(keywords, i), "block")) return arguments[i] == Py_False;
    return false;
}

static PyObject *acquire(PyObject *self, PyObject *const *arguments, Py_ssize_t count,
                         PyObject *keywords) {
    hr_held_lock *entry = entry_of(self);
    if (entry && is_counter(entry)) entry = NULL;
    if (entry) entry->changing++;
    PyObject *result =
        ((keyword_method)(any_function)real_acquire)(self, arguments, count, keywords);
    bool may_be_token = entry && entry->max_value > 1;
    if (may_be_token && result == Py_True && is_without_waiting(arguments, count, keywords)) {
        entry->kept++;
        entry->changing--;
        return result;
    }
    return finish_taking(entry, result, may_be_token);
}

static PyObject *enter(PyObject *self, PyObject *nothing) {
    hr_held_lock *entry = entry_of(self);
    if (entry) entry->changing++;
    return finish_taking(entry, real_enter(self, nothing), false);
}

/* The count falls first: releasing a lock twice would be worse than doubting whether it is held. */
static hr_held_lock *begin_releasing(PyObject *self) {
    hr_held_lock *entry = entry_of(self);
    if (entry && entry->held <= 0 && entry->kept > 0) entry->kept--;
    if (!entry || entry->held <= 0) return NULL;
    entry->changing++;
    entry->held--;
    return entry;
}

static PyObject *finish_releasing(hr_held_lock *entry, PyObject *result) {
    if (entry && !result) entry->held++;
    if (entry) entry->changing--;
    return result;
}

static PyObject *release(PyObject *self, PyObject *nothing) {
    hr_held_lock *entry = begin_releasing(self);
    return finish_releasing(entry, real_release(self, nothing));
}

static PyObject *leave(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    hr_held_lock *entry = begin_releasing(self);
    return finish_releasing(entry, ((fast_method)(any_function)real_exit)(self, arguments, count));
}

static const struct {
    const char *name;
    int flags;
    PyCFunction *real;
    any_function wrapper;
} wrappers[] = {
    {"acquire", METH_FASTCALL | METH_KEYWORDS, &real_acquire, (any_function)acquire},
    {"__enter__", METH_NOARGS, &real_enter, (any_function)enter},
    {"release", METH_NOARGS, &real_release, (any_function)release},
    {"__exit__", METH_FASTCALL, &real_exit, (any_function)leave},
};

enum {
    N_WRAPPERS = sizeof wrappers / sizeof *wrappers,
};

static void wrap_methods(PyMethodDef *table) {
    PyMethodDef *found[N_WRAPPERS];
    for (int i = 0; i < N_WRAPPERS; i++) {
        found[i] = table;
        while (found[i]->ml_name && strcmp(found[i]->ml_name, wrappers[i].name) != 0) found[i]++;
        if (!found[i]->ml_name || found[i]->ml_flags != wrappers[i].flags) return;
    }
    for (int i = 0; i < N_WRAPPERS; i++) {
        *wrappers[i].real = found[i]->ml_meth;
        found[i]->ml_meth = (PyCFunction)wrappers[i].wrapper;
    }
}

int record_locks(void) {
    if (real_acquire) return 0; /* a worker of a worker has inherited the wrappers */
    PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "_multiprocessing");
    PyObject *type = module ? PyObject_GetAttrString(module, "SemLock") : NULL;
    PyErr_Clear(); /* without these, the program has no such locks */
    if (!type) return 0;
    PyMethodDef *table =
        PyType_Check(type) ? PyType_GetSlot((PyTypeObject *)type, Py_tp_methods) : NULL;
    Py_DECREF(type);
    if (!(handle_name = PyUnicode_InternFromString("handle")) ||
        !(maxvalue_name = PyUnicode_InternFromString("maxvalue")))
        return -1;
    if (table) wrap_methods(table);
    return 0;
}
