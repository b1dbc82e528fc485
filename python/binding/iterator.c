/* The Iterator type: waits for the engine's batches, and gives them as Python objects. */
#include "gatherer.h"
#include "keys.h"
#include "pack.h"
#include "plans.h"
#include "pool.h"
#include "stats.h"

#include <time.h>

typedef struct iterator {
    PyObject_HEAD
    module_state *state;
    hr_iter *iter;
    PyObject *pool;
    PyObject *plan;     /* its description */
    PyObject *listener; /* called with a kind, a message and a key */
    PyObject *timeout;  /* in seconds, as the user gave it */
    int64_t timeout_ms;
    PyObject *gatherer; /* of a table, or None */
    PyObject *finisher; /* a SeededTransform, or None */
    PyObject *on_end;   /* a function, or None; NULL once it has been called */
    PyObject *peeked;   /* the batch at the front, if it has been unpacked */
    PyObject
        *positions; /* of a stream: each worker's last position, then the next worker's number */

    unsigned long owner; /* the thread whose turn it is, or 0; guarded by the GIL */
    bool must_close;
} iterator;

static void on_event(void *context, const hr_event *event) {
    iterator *self = context;
    PyObject *key = NULL;
    if (event->kind != HR_EVENT_SKIPPED) {
        key = Py_NewRef(Py_None);
    } else {
        const hr_skip_event *skip = (const hr_skip_event *)event;
        key = ((pool_object *)self->pool)->source->source.is_stream
                  ? PyLong_FromLongLong(skip->position)
                  : get_key(self->state, skip->task, skip->position);
    }
    const char *kind = event->kind == HR_EVENT_SKIPPED ? "skipped" : "warning";
    Py_XDECREF(
        PyObject_CallFunction(self->listener, "sNN", kind, decode_text(event->message), key));
}

static hr_status check(void *context) {
    iterator *self = context;
    if (PyErr_Occurred() || PyErr_CheckSignals() < 0) return HR_INTERRUPTED;
    if (!self->must_close) return HR_OK;
    PyErr_SetNone(PyExc_StopIteration);
    return HR_INTERRUPTED;
}

static bool identify(void *context, const hr_task *task, int64_t position, hr_slow *sample) {
    return identify_sample(((iterator *)context)->state, task, position, sample);
}

static int take_turn(iterator *self) {
    unsigned long thread = PyThread_get_thread_ident();
    if (self->owner == thread) {
        PyErr_SetString(PyExc_RuntimeError, "this iterator is already executing");
        return -1;
    }
    while (self->owner && !hr_pool_is_inherited(((pool_object *)self->pool)->pool)) {
        PyThreadState *saved = PyEval_SaveThread();
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
        PyEval_RestoreThread(saved);
        if (PyErr_CheckSignals() < 0) return -1;
    }
    self->owner = thread;
    return 0;
}

/* A failure is only reported, because the epoch has ended anyway. */
static void report_end(iterator *self) {
    PyObject *on_end = self->on_end;
    self->on_end = NULL;
    if (on_end && on_end != Py_None && !hr_pool_is_inherited(((pool_object *)self->pool)->pool))
        call_clean_up(on_end, "__call__", "()");
    Py_XDECREF(on_end);
}

static void close_now(iterator *self) {
    bool hurry = is_in_a_hurry();
    PyObject *pending = take_exception();
    Py_CLEAR(self->peeked);
    if (self->iter) hr_iter_close(self->iter, hurry);
    report_end(self);
    restore_exception(pending);
}

static void end_turn(iterator *self) {
    if (self->must_close) close_now(self);
    self->owner = 0;
}

static PyObject *raise_timeout(iterator *self) {
    hr_bytes text = {0};
    print_string(&text,
                 PyUnicode_FromFormat("DataLoader timed out after %S seconds", self->timeout));
    hr_iter_report(self->iter, &text);
    raise_status(self->state, HR_TIMEOUT, 0, hr_bytes_text(&text));
    hr_bytes_free(&text);
    return NULL;
}

/* At exit the pools are stopped under any daemon thread that is still reading. Such a thread ends
 * as quietly as the interpreter would end it a moment later. */
static PyObject *raise_unless_exiting(iterator *self, hr_status status, const hr_error *err) {
    if (status != HR_INVALID) return raise_error(self->state, status, err);
    PyObject *errors = PyImport_ImportModule("headrace._errors");
    PyObject *result = errors ? PyObject_CallMethod(errors, "end_thread_at_exit", NULL) : NULL;
    Py_XDECREF(errors);
    Py_XDECREF(result);
    return result ? raise_error(self->state, status, err) : NULL;
}

static bool is_failure(const iterator *self, PyObject *object) {
    return object && (PyObject *)Py_TYPE(object) == self->state->failure_type;
}

static PyObject *unpack_job(iterator *self, hr_job *job) {
    if (job->task.owned.drop == drop_object && is_failure(self, job->task.owned.object))
        return Py_NewRef((PyObject *)job->task.owned.object);
    if (job->status != HR_OK)
        return raise_status(self->state, job->status, job->os_error, hr_job_report(job));
    if (job->owned.object) return Py_NewRef((PyObject *)job->owned.object);
    const hr_outcome *outcome = hr_outcome_of(job->slab);
    if (!outcome->has_nodes) return unpack(self->state, self->iter, job);
    return convert_batch((gatherer *)self->gatherer,
                         &(gathered){job->slab, outcome, self->iter, job});
}

/* The batch, or the Failure that replaces it. */
static PyObject *open_job(iterator *self, hr_job *job) {
    if (self->peeked) return Py_NewRef(self->peeked);
    PyObject *made = unpack_job(self, job);
    if (!made || self->finisher == Py_None || is_failure(self, made)) return made;
    return PyObject_CallFunction(self->finisher, "NK", made,
                                 (unsigned long long)job->task.batch_seed);
}

static int note_position(iterator *self, const hr_job *job) {
    hr_span span = job->slab ? hr_outcome_of(job->slab)->state : (hr_span){0};
    if (span.size == 0) return 0;
    PyObject *position =
        PyBytes_FromStringAndSize(job->slab->memory.base + span.offset, (Py_ssize_t)span.size);
    if (!position) return -1;
    PyList_SetItem(self->positions, job->task.worker, position);
    PyObject *next = PyLong_FromLong(job->task.worker + 1);
    return next ? PyList_SetItem(self->positions, PyList_Size(self->positions) - 1, next) : -1;
}

static int pass_on_warning(iterator *self, const hr_job *job) {
    hr_span span = job->slab ? hr_outcome_of(job->slab)->warning : (hr_span){0};
    if (span.size == 0) return 0;
    PyObject *result =
        PyObject_CallFunction(self->listener, "ss#O", "advice",
                              job->slab->memory.base + span.offset, (Py_ssize_t)span.size, Py_None);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Returns NULL at the end of the epoch, and also with an exception. */
static hr_job *wait_for_job(iterator *self) {
    hr_job *job;
    hr_error err;
    hr_status status = hr_iter_wait(self->iter, self->timeout_ms, &job, &err);
    if (status == HR_OK) return job;
    if (status == HR_END)
        report_end(self);
    else if (status == HR_TIMEOUT)
        raise_timeout(self);
    else
        raise_unless_exiting(self, status, &err);
    return NULL;
}

static PyObject *deliver(iterator *self) {
    hr_job *job = wait_for_job(self);
    if (!job) return NULL;
    if (pass_on_warning(self, job) < 0) return NULL;
    PyObject *batch = open_job(self, job);
    if (!batch && !is_ordinary_error()) return NULL; /* it keeps its turn */
    if (batch && !is_failure(self, batch) && note_position(self, job) < 0) Py_CLEAR(batch);
    if (job->status == HR_OK && (!batch || is_failure(self, batch))) job->status = HR_DATA;
    PyObject *exception = take_exception();
    Py_CLEAR(self->peeked);
    hr_iter_advance(self->iter, job);
    if (is_failure(self, batch)) {
        exception = PyObject_CallMethod(batch, "exception", NULL);
        Py_CLEAR(batch);
    }
    restore_exception(exception);
    return batch;
}

static PyObject *iterator_next(PyObject *object) {
    iterator *self = (iterator *)object;
    if (take_turn(self) < 0) return NULL;
    hr_iter_enter(self->iter);
    PyObject *batch = deliver(self);
    hr_iter_leave(self->iter);
    end_turn(self);
    return batch;
}

static PyObject *iterator_peek(PyObject *object, PyObject *arguments) {
    iterator *self = (iterator *)object;
    int waits = 0;
    if (!PyArg_ParseTuple(arguments, "|p", &waits) || take_turn(self) < 0) return NULL;
    /* The training loop peeks if it waits or there is a finisher. Otherwise another thread does. */
    if (waits || self->finisher != Py_None) hr_iter_enter(self->iter);
    hr_job *job = waits ? wait_for_job(self) : hr_iter_peek(self->iter);
    if (job && job->status == HR_OK && !self->peeked) self->peeked = open_job(self, job);
    hr_iter_leave(self->iter);
    /* The batch's own error will come again, in its turn. */
    if (job && PyErr_Occurred() && is_ordinary_error()) PyErr_Clear();
    bool has_batch = self->peeked && !is_failure(self, self->peeked);
    PyObject *batch = PyErr_Occurred() ? NULL : Py_NewRef(has_batch ? self->peeked : Py_None);
    end_turn(self);
    return batch;
}

static PyObject *iterator_close(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    iterator *self = (iterator *)object;
    self->must_close = true;
    if (self->owner == 0 && take_turn(self) == 0) end_turn(self); /* or else its owner does it */
    Py_RETURN_NONE;
}

static PyObject *iterator_is_complete(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(hr_iter_is_complete(((iterator *)self)->iter));
}

static int find_preload(PyObject *preloading, hr_pool *pool, hr_iter_options *options) {
    PyObject *described = PyObject_GetAttrString(preloading, "options");
    int keeps_all_chunks;
    int makes_batches;
    hr_preload_options *preload = &options->preload;
    bool is_read =
        described && PyArg_ParseTuple(described, "Kdpp", &preload->key, &preload->row_bytes,
                                      &keeps_all_chunks, &makes_batches);
    Py_XDECREF(described);
    if (!is_read) return -1;
    preload->keeps_all_chunks = keeps_all_chunks;
    preload->makes_batches = makes_batches;
    hr_preload *previous = hr_preload_take(hr_pool_resources(pool), preload->key);
    PyObject *has_changed = previous && previous->idle.bytes
                                ? PyObject_CallMethod(preloading, "has_changed", NULL)
                                : Py_NewRef(Py_False);
    if (has_changed == Py_False)
        options->previous = previous;
    else
        hr_preload_release(previous);
    Py_XDECREF(has_changed);
    return has_changed ? 0 : -1;
}

static int start(iterator *self, hr_iter_options options) {
    double seconds = PyFloat_AsDouble(self->timeout);
    if (PyErr_Occurred()) return -1;
    self->timeout_ms = seconds > 0 && seconds < 1e12 ? (int64_t)(seconds * 1000) + 1 : -1;
    hr_pool *pool = ((pool_object *)self->pool)->pool;
    PyObject *config = ((pool_object *)self->pool)->config;
    self->gatherer = PyObject_GetAttrString(config, "gatherer");
    self->finisher = self->gatherer ? PyObject_GetAttrString(config, "finisher") : NULL;
    if (!self->finisher) return -1;
    /* A gatherer without a reader gets its rows from a file of rows, and needs no loads. */
    const gatherer *table = self->gatherer == Py_None ? NULL : (gatherer *)self->gatherer;
    if (table && table->source->ops->load && table->read != Py_None)
        options.lazy_source = table->source;
    options.listener = (hr_listener){on_event, check, self, identify};
    options.timeout_is_for_any = true;
    PyObject *preloading = PyObject_GetAttrString(config, "preloading");
    if (preloading && (preloading == Py_None || find_preload(preloading, pool, &options) == 0))
        self->iter = begin_plan(self->state, self->plan, pool, &options);
    hr_preload_release(options.previous);
    Py_XDECREF(preloading);
    return self->iter ? 0 : -1;
}

static PyObject *iterator_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"pool",    "plan",          "listener",  "timeout", "ordered",
                            "in_turn", "dataset_epoch", "positions", "on_end",  NULL};
    module_state *state = PyType_GetModuleState(type);
    PyObject *given[6];
    int ordered;
    int in_turn;
    long long dataset_epoch;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O!O!OOppLO!O", names, state->pool_type,
                                     &given[0], &PyTuple_Type, &given[1], &given[2], &given[3],
                                     &ordered, &in_turn, &dataset_epoch, &PyList_Type, &given[4],
                                     &given[5]))
        return NULL;
    iterator *self = (iterator *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->state = state;
    self->pool = Py_NewRef(given[0]);
    self->plan = Py_NewRef(given[1]);
    self->listener = Py_NewRef(given[2]);
    self->timeout = Py_NewRef(given[3]);
    self->positions = Py_NewRef(given[4]);
    self->on_end = Py_NewRef(given[5]);
    hr_iter_options options = {
        .ordered = ordered, .in_turn = in_turn, .dataset_epoch = dataset_epoch};
    if (start(self, options) < 0) Py_CLEAR(self);
    return (PyObject *)self;
}

static void iterator_finalize(PyObject *self) {
    close_now((iterator *)self);
}

static int iterator_traverse(PyObject *object, visitproc visit, void *arg) {
    iterator *self = (iterator *)object;
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(self->pool);
    Py_VISIT(self->plan);
    Py_VISIT(self->listener);
    Py_VISIT(self->gatherer);
    Py_VISIT(self->finisher);
    Py_VISIT(self->on_end);
    Py_VISIT(self->peeked);
    return 0;
}

static void iterator_dealloc(PyObject *object) {
    iterator *self = (iterator *)object;
    PyObject_GC_UnTrack(object);
    close_now(self);
    hr_iter_release(self->iter);
    Py_DECREF(self->pool);
    Py_DECREF(self->plan);
    Py_DECREF(self->listener);
    Py_DECREF(self->timeout);
    Py_DECREF(self->positions);
    Py_XDECREF(self->gatherer);
    Py_XDECREF(self->finisher);
    free_instance(object);
}

static PyMethodDef methods[] = {
    {"close", iterator_close, METH_NOARGS, NULL},
    {"is_complete", iterator_is_complete, METH_NOARGS, NULL},
    {"peek", iterator_peek, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, iterator_new},
    {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, iterator_next},
    {Py_tp_finalize, iterator_finalize},
    {Py_tp_traverse, iterator_traverse},
    {Py_tp_dealloc, iterator_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec iterator_spec = {"headrace._core.Iterator", sizeof(iterator), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
