/* The SharedResources and Pool types, and the launcher, which calls Python to start processes. */
#include "pool.h"

#include "stats.h"

#include <signal.h>
#include <string.h>

typedef struct resources_object {
    PyObject_HEAD
    hr_resources *resources;
} resources_object;

static PyObject *resources_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    resources_object *self = (resources_object *)PyType_GenericNew(type, arguments, keywords);
    if (!self || hr_resources_new(&self->resources, NULL) == HR_OK) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static PyObject *resources_free_memory(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    hr_resources_free_memory(((resources_object *)self)->resources);
    Py_RETURN_NONE;
}

static PyObject *resources_pause(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    hr_statistics_pause(((resources_object *)self)->resources->statistics);
    Py_RETURN_NONE;
}

static PyObject *resources_add_copy(PyObject *self, PyObject *arguments) {
    long long unpacking;
    long long copying;
    if (!PyArg_ParseTuple(arguments, "LL", &unpacking, &copying)) return NULL;
    hr_statistics_add_copy(((resources_object *)self)->resources->statistics, unpacking, copying);
    Py_RETURN_NONE;
}

static PyObject *resources_stats(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return read_stats(((resources_object *)self)->resources->statistics);
}

static int resources_traverse(PyObject *self, visitproc visit, void *arg) {
    const hr_resources *resources = ((resources_object *)self)->resources;
    Py_VISIT(Py_TYPE(self));
    return resources ? visit_slow_keys(resources->statistics, visit, arg) : 0;
}

static void resources_dealloc(PyObject *self) {
    PyObject_GC_UnTrack(self);
    hr_resources_release(((resources_object *)self)->resources);
    free_instance(self);
}

static PyMethodDef resources_methods[] = {
    {"free_memory", resources_free_memory, METH_NOARGS, NULL},
    {"pause", resources_pause, METH_NOARGS, NULL},
    {"add_copy", resources_add_copy, METH_VARARGS, NULL},
    {"stats", resources_stats, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot resources_slots[] = {
    {Py_tp_new, resources_new},
    {Py_tp_traverse, resources_traverse},
    {Py_tp_dealloc, resources_dealloc},
    {Py_tp_methods, resources_methods},
    {0, NULL},
};

PyType_Spec resources_spec = {"headrace._core.SharedResources", sizeof(resources_object), 0,
                              Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, resources_slots};

static hr_status start_process(const hr_launch *launch, hr_child *child, hr_error *err) {
    const python_source *source = (const python_source *)launch->source;
    PyObject *started =
        PyObject_CallMethod(source->process_launcher, "start", "iiiO", launch->worker,
                            launch->channel, launch->lifeline, launch->spawn ? Py_True : Py_False);
    bool parsed = started && PyArg_ParseTuple(started, "ii", &child->pid, &child->status_fd);
    Py_XDECREF(started);
    if (parsed) return HR_OK;
    /* The supervisor decides what to do if a clean worker cannot be started. */
    if (!launch->spawn || !is_ordinary_error()) return HR_INTERRUPTED;
    hr_bytes text = {0};
    print_exception(&text);
    (void)hr_fail(err, HR_WORKER, "%s", hr_bytes_text(&text));
    hr_bytes_free(&text);
    return HR_WORKER;
}

static hr_status verify_dataset(hr_source *source, bool clean, hr_error *err) {
    if (PyErr_Occurred()) return HR_INTERRUPTED;
    PyObject *why = PyObject_CallMethod(((python_source *)source)->process_launcher, "refusal", "O",
                                        clean ? Py_True : Py_False);
    if (!why) return HR_INTERRUPTED;
    bool refuses = why != Py_None;
    hr_bytes text = {0};
    if (refuses) print_string(&text, Py_NewRef(why));
    hr_status status = refuses ? hr_fail(err, HR_WORKER, "%s", hr_bytes_text(&text)) : HR_OK;
    hr_bytes_free(&text);
    Py_DECREF(why);
    return status;
}

static hr_status accept_changes(hr_source *source) {
    PyObject *result =
        PyObject_CallMethod(((python_source *)source)->process_launcher, "take_snapshot", NULL);
    Py_XDECREF(result);
    return result ? HR_OK : HR_INTERRUPTED;
}

static void close_process_launcher(hr_source *source) {
    call_clean_up(((python_source *)source)->process_launcher, "close", "()");
}

static void *release_gil(void) {
    return PyEval_SaveThread();
}

static void acquire_gil(void *thread) {
    PyEval_RestoreThread(thread);
}

static const hr_host python_host = {release_gil, acquire_gil};

static hr_launcher choose_launcher(const char *method, int stack_signal, int unwind_signal) {
    if (strcmp(method, "inline") == 0) return hr_inline_launcher;
    if (strcmp(method, "thread") == 0) return hr_thread_launcher;
    bool forks = strcmp(method, "fork") == 0;
    return (hr_launcher){
        .kind = HR_PROCESS,
        .start = start_process,
        .verify = verify_dataset,
        .accept_changes = accept_changes,
        .stopped = close_process_launcher,
        .forks = forks,
        .can_spawn = forks,
        .stack_signal = stack_signal,
        .unwind_signal = unwind_signal,
        .wait_signal = SIGWINCH, /* the worker installs its handler in Python */
    };
}

/* 1, 0 or -1. */
static int refers_to_a_lock(PyObject *config) {
    PyObject *module = PyImport_ImportModule("headrace._worker.deadlock.reachable");
    PyObject *answer = module ? PyObject_CallMethod(module, "reaches_a_lock", "(O)", config) : NULL;
    int refers = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    Py_XDECREF(module);
    return refers;
}

static PyObject *pool_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"resources",  "config",   "process_launcher", "method",
                            "workers",    "prefetch", "retries",          "may_skip",
                            "persistent", "stall_ms", "signals",          NULL};
    module_state *state = PyType_GetModuleState(type);
    PyObject *resources;
    PyObject *config;
    PyObject *process_launcher;
    const char *method;
    int may_skip;
    int persistent;
    long long stall_ms;
    int signals[2];
    hr_pool_options options = {.host = &python_host};
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!OOsiiippL(ii)", names,
                                     state->resources_type, &resources, &config, &process_launcher,
                                     &method, &options.workers, &options.prefetch, &options.retries,
                                     &may_skip, &persistent, &stall_ms, &signals[0], &signals[1]))
        return NULL;
    options.launcher = choose_launcher(method, signals[0], signals[1]);
    int expects_locks = options.launcher.kind == HR_PROCESS ? refers_to_a_lock(config) : 0;
    if (expects_locks < 0) return NULL;
    options.launcher.expects_locks = expects_locks;
    options.may_skip = may_skip;
    options.persistent = persistent;
    options.stall_ms = stall_ms;

    pool_object *self = (pool_object *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->config = Py_NewRef(config);
    self->process_launcher = Py_NewRef(process_launcher);
    self->source = new_source(state, config, process_launcher);
    hr_error err;
    hr_status status = self->source ? hr_pool_new(&self->source->source,
                                                  ((resources_object *)resources)->resources,
                                                  &options, &self->pool, &err)
                                    : HR_INTERRUPTED;
    if (status == HR_OK) return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(state, status, &err);
}

static PyObject *pool_stop(PyObject *self, PyObject *hurry) {
    hr_pool_stop(((pool_object *)self)->pool, hurry == Py_True);
    Py_RETURN_NONE;
}

static PyObject *pool_is_usable(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(hr_pool_is_usable(((pool_object *)self)->pool));
}

static PyObject *pool_exit_codes(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    hr_pool *pool = ((pool_object *)self)->pool;
    PyObject *children = PyDict_New();
    for (int worker = 0; children && worker < hr_pool_get_options(pool)->workers; worker++) {
        hr_child child = hr_pool_child(pool, worker);
        if (child.state == HR_CHILD_NONE) continue;
        PyObject *pid = PyLong_FromLong(child.pid);
        PyObject *code =
            child.state == HR_CHILD_RUNNING ? Py_NewRef(Py_None) : PyLong_FromLong(child.exit_code);
        if (!pid || !code || PyDict_SetItem(children, pid, code) < 0) Py_CLEAR(children);
        Py_XDECREF(pid);
        Py_XDECREF(code);
    }
    return children;
}

bool is_in_a_hurry(void) {
    return PyErr_Occurred() && (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) ||
                                PyErr_ExceptionMatches(PyExc_SystemExit));
}

/* Comes before the collector clears any of the objects that the workers use. */
static void pool_finalize(PyObject *object) {
    pool_object *self = (pool_object *)object;
    bool hurry = is_in_a_hurry();
    PyObject *pending = take_exception();
    if (self->pool) hr_pool_stop(self->pool, hurry);
    restore_exception(pending);
}

static int pool_traverse(PyObject *object, visitproc visit, void *arg) {
    pool_object *self = (pool_object *)object;
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(self->config);
    Py_VISIT(self->process_launcher);
    return visit_workers(self->source, visit, arg);
}

static void pool_dealloc(PyObject *object) {
    pool_object *self = (pool_object *)object;
    PyObject_GC_UnTrack(object);
    pool_finalize(object);
    hr_pool_release(self->pool, false);
    disown_source(self->source);
    Py_XDECREF(self->config);
    Py_XDECREF(self->process_launcher);
    free_instance(object);
}

static PyMethodDef pool_methods[] = {
    {"exit_codes", pool_exit_codes, METH_NOARGS, NULL},
    {"is_usable", pool_is_usable, METH_NOARGS, NULL},
    {"stop", pool_stop, METH_O, NULL},
    {0},
};

static PyType_Slot pool_slots[] = {
    {Py_tp_new, pool_new},         {Py_tp_finalize, pool_finalize}, {Py_tp_traverse, pool_traverse},
    {Py_tp_dealloc, pool_dealloc}, {Py_tp_methods, pool_methods},   {0, NULL},
};

PyType_Spec pool_spec = {"headrace._core.Pool", sizeof(pool_object), 0,
                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, pool_slots};
