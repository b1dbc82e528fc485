/* What Python's launchers and worker processes need of the engine. */
#include "locks.h"
#include "source.h"

#include "host/process.h"

#include <unistd.h>

static int read_signals(PyObject *pair, void *out) {
    unsigned long long caught;
    unsigned long long ignored;
    if (!PyArg_ParseTuple(pair, "KK", &caught, &ignored)) return 0;
    *(hr_signals *)out = (hr_signals){caught, ignored};
    return 1;
}

static PyObject *survived_signals(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    hr_signals now = hr_signals_survived();
    return Py_BuildValue("KK", (unsigned long long)now.caught, (unsigned long long)now.ignored);
}

static PyObject *survive_signals(PyObject *Py_UNUSED(module), PyObject *pair) {
    hr_signals survived;
    if (!read_signals(pair, &survived)) return NULL;
    hr_signals_survive(survived);
    Py_RETURN_NONE;
}

static PyObject *fork_worker(PyObject *module, PyObject *arguments) {
    int lifeline;
    hr_signals survived;
    if (!PyArg_ParseTuple(arguments, "iO&", &lifeline, read_signals, &survived)) return NULL;
    pid_t pid;
    hr_error err;
    PyOS_BeforeFork();
    hr_status status = hr_os_fork(&pid, &err);
    if (status == HR_OK && pid == 0) {
        hr_host_become_worker(lifeline, survived); /* first: Python's own handlers may deadlock */
        PyOS_AfterFork_Child();
    } else {
        /* Python discards what its hooks raise, and a hook that is cut short keeps its lock. */
        PyObject *interruption = take_interruption();
        PyOS_AfterFork_Parent();
        raise_later(interruption);
    }
    if (status != HR_OK) return raise_error(PyModule_GetState(module), status, &err);
    return PyLong_FromLong(pid);
}

static PyObject *become_worker(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int lifeline;
    hr_signals survived;
    if (!PyArg_ParseTuple(arguments, "iO&", &lifeline, read_signals, &survived)) return NULL;
    hr_host_become_worker(lifeline, survived);
    Py_RETURN_NONE;
}

static PyObject *serve(PyObject *module, PyObject *arguments) {
    PyObject *config;
    int channel;
    if (!PyArg_ParseTuple(arguments, "Oi", &config, &channel) || record_locks() < 0) return NULL;
    python_source *source = new_source(PyModule_GetState(module), config, NULL);
    if (!source) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool ended_normally = hr_host_serve(&source->source, channel);
    PyEval_RestoreThread(thread);
    disown_source(source);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(ended_normally);
}

static PyObject *report_wait(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int report;
    if (!PyArg_ParseTuple(arguments, "i", &report)) return NULL;
    hr_host_report_wait(report);
    Py_RETURN_NONE;
}

static PyObject *count_remote_lock(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int change;
    if (!PyArg_ParseTuple(arguments, "i", &change)) return NULL;
    hr_host_count_remote_lock(change);
    Py_RETURN_NONE;
}

static PyObject *exit_worker(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int code;
    if (!PyArg_ParseTuple(arguments, "i", &code)) return NULL;
    hr_os_exit(code);
}

static PyObject *memory_file(PyObject *module, PyObject *Py_UNUSED(nothing)) {
    int fd;
    hr_error err;
    hr_status status = hr_host_memory_file(&fd, &err);
    if (status != HR_OK) return raise_error(PyModule_GetState(module), status, &err);
    PyObject *number = PyLong_FromLong(fd);
    if (!number) close(fd);
    return number;
}

static PyObject *usable_cpus(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(hr_os_usable_cpus());
}

static PyObject *cpu_share(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(hr_os_cpu_share(""));
}

static PyObject *local_ranks(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(hr_os_local_ranks());
}

static PyObject *memory_budget(PyObject *Py_UNUSED(module), PyObject *arguments) {
    long long usual;
    if (!PyArg_ParseTuple(arguments, "L", &usual)) return NULL;
    return PyLong_FromLongLong(hr_os_memory_budget("", usual));
}

PyMethodDef process_functions[] = {
    {"become_worker", become_worker, METH_VARARGS, NULL},
    {"count_remote_lock", count_remote_lock, METH_VARARGS, NULL},
    {"cpu_share", cpu_share, METH_NOARGS, NULL},
    {"exit", exit_worker, METH_VARARGS, NULL},
    {"fingerprint", take_fingerprint, METH_VARARGS, NULL},
    {"fork", fork_worker, METH_VARARGS, NULL},
    {"local_ranks", local_ranks, METH_NOARGS, NULL},
    {"memory_budget", memory_budget, METH_VARARGS, NULL},
    {"memory_file", memory_file, METH_NOARGS, NULL},
    {"report_wait", report_wait, METH_VARARGS, NULL},
    {"serve", serve, METH_VARARGS, NULL},
    {"survive_signals", survive_signals, METH_O, NULL},
    {"survived_signals", survived_signals, METH_NOARGS, NULL},
    {"usable_cpus", usable_cpus, METH_NOARGS, NULL},
    {0},
};
