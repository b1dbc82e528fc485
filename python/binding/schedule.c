/* The Schedule type, which is an hr_loader; and Batches, which gives an epoch's row numbers to a
 * loader that is not ours. */
#include "schedule.h"

#include "keys.h"
#include "mixture.h"

#include "host/order.h"

typedef struct schedule_object {
    PyObject_HEAD
    hr_loader *loader;
} schedule_object;

typedef struct batches_object {
    PyObject_HEAD
    hr_plan *plan;
} batches_object;

static hr_loader *loader_of(PyObject *self) {
    return ((schedule_object *)self)->loader;
}

static PyObject *refuse(PyTypeObject *type, hr_status status, const hr_error *err) {
    if (status == HR_INVALID) return PyErr_Format(PyExc_ValueError, "%s", err->message);
    return raise_error(PyType_GetModuleState(type), status, err);
}

/* Each Pool brings the source of the real data, so the loader's own has only the row numbers. */
static hr_status new_loader(PyTypeObject *type, int64_t rows, PyObject *mixture,
                            const hr_loader_options *options, hr_loader **out, hr_error *err) {
    hr_source *source;
    HR_TRY(mixture == Py_None ? new_row_numbers(rows, &source, err)
                              : new_mixture(PyType_GetModuleState(type), mixture, &source, err));
    hr_status status = hr_loader_new(source, options, out, err);
    hr_source_release(source);
    return status;
}

static PyObject *schedule_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {
        "rows",         "batch_size",   "seed",       "shuffle",    "drop",
        "rollover",     "rank",         "world_size", "per_epoch",  "block_rows",
        "window_rows",  "weights",      "lengths",    "max_tokens", "bucket_rows",
        "bucket_noise", "block_starts", "mixture",    NULL,
    };
    hr_loader_options o = {.struct_size = sizeof o};
    int64_t rows;
    int shuffle;
    int drop;
    int rollover;
    Py_buffer weights;
    Py_buffer lengths;
    Py_buffer blocks;
    double budget;
    PyObject *mixture = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "LLKpppiiLLLz*z*dLdz*|O", names, &rows,
                                     &o.batch_size, &o.seed, &shuffle, &drop, &rollover, &o.rank,
                                     &o.world_size, &o.batches_per_epoch, &o.block_rows,
                                     &o.window_rows, &weights, &lengths, &budget, &o.bucket_rows,
                                     &o.bucket_noise, &blocks, &mixture))
        return NULL;
    o.flags = (shuffle ? HR_SHUFFLE : 0) | (drop ? HR_DROP_LAST : 0) | (rollover ? HR_ROLLOVER : 0);
    o.weights = weights.buf;
    int64_t *whole = lengths.buf ? PyMem_Malloc((size_t)lengths.len) : NULL;
    if (whole) o.max_tokens = hr_host_whole_lengths(lengths.buf, lengths.len / 8, budget, whole);
    o.lengths = whole;
    o.block_starts = blocks.buf;
    o.n_blocks = blocks.len / 8;
    PyObject *self = PyType_GenericAlloc(type, 0);
    hr_error err;
    hr_status status = HR_INTERRUPTED;
    if ((weights.buf && weights.len / 8 != rows) || (lengths.buf && lengths.len / 8 != rows))
        status =
            hr_fail(&err, HR_INVALID, "weights and bucket lengths need one value for each row");
    else if (lengths.buf && !whole)
        status = hr_fail_memory(&err, "the lengths");
    else if (self)
        status = new_loader(type, rows, mixture, &o, &((schedule_object *)self)->loader, &err);
    PyMem_Free(whole);
    PyBuffer_Release(&weights);
    PyBuffer_Release(&lengths);
    PyBuffer_Release(&blocks);
    if (status == HR_OK) return self;
    Py_XDECREF(self);
    return refuse(type, status, &err);
}

static PyObject *schedule_decide_start(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    int64_t epoch;
    uint64_t seed;
    hr_error err;
    hr_status status = hr_loader_decide_start(loader_of(self), &epoch, &seed, &err);
    if (status != HR_OK) return refuse(Py_TYPE(self), status, &err);
    return Py_BuildValue("LK", (long long)epoch, (unsigned long long)seed);
}

static PyObject *schedule_set_epoch(PyObject *self, PyObject *number) {
    int64_t epoch = PyLong_AsLongLong(number);
    if (PyErr_Occurred()) return NULL;
    hr_error err;
    hr_status status = hr_loader_set_epoch(loader_of(self), epoch, &err);
    return status == HR_OK ? Py_NewRef(Py_None) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_length(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    int64_t batches;
    hr_error err;
    hr_status status = hr_loader_length(loader_of(self), &batches, &err);
    return status == HR_OK ? PyLong_FromLongLong(batches) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_save(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const char *state;
    hr_error err;
    hr_status status = hr_loader_save_state(loader_of(self), &state, &err);
    return status == HR_OK ? decode_text(state) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_save_next(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const char *state;
    hr_error err;
    hr_status status = hr_loader_save_next_state(loader_of(self), &state, &err);
    return status == HR_OK ? decode_text(state) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_load(PyObject *self, PyObject *arguments) {
    const char *state;
    int any_seed;
    if (!PyArg_ParseTuple(arguments, "sp", &state, &any_seed)) return NULL;
    hr_error err;
    hr_status status = any_seed ? hr_loader_load_state_and_seed(loader_of(self), state, &err)
                                : hr_loader_load_state(loader_of(self), state, &err);
    return status == HR_OK ? Py_NewRef(Py_None) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_source_rows(PyObject *self, PyObject *number) {
    Py_ssize_t count = PyLong_AsSsize_t(number);
    int64_t *rows = count < 0 ? NULL : PyMem_Calloc((size_t)count, sizeof *rows);
    if (!rows) return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    hr_error err;
    hr_status status = hr_loader_source_rows(loader_of(self), rows, (size_t)count, &err);
    PyObject *list = status == HR_OK ? PyList_New(count) : refuse(Py_TYPE(self), status, &err);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(rows[i]);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    PyMem_Free(rows);
    return list;
}

static PyObject *schedule_check_mixture(PyObject *type, PyObject *description) {
    hr_source *source;
    hr_error err;
    hr_status status =
        new_mixture(PyType_GetModuleState((PyTypeObject *)type), description, &source, &err);
    if (status != HR_OK) return refuse((PyTypeObject *)type, status, &err);
    hr_source_release(source);
    Py_RETURN_NONE;
}

hr_iter *begin_epoch(PyObject *schedule, hr_pool *pool, const hr_iter_options *options) {
    hr_iter *iter;
    hr_error err;
    hr_status status = hr_loader_iter_on(loader_of(schedule), pool, options, &iter, &err);
    return status == HR_OK ? iter : (hr_iter *)refuse(Py_TYPE(schedule), status, &err);
}

static hr_plan *plan_epoch(PyObject *schedule) {
    hr_plan *plan;
    hr_error err;
    hr_status status = hr_loader_plan(loader_of(schedule), &plan, &err);
    return status == HR_OK ? plan : (hr_plan *)refuse(Py_TYPE(schedule), status, &err);
}

static PyObject *schedule_batches(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    module_state *state = PyType_GetModuleState(Py_TYPE(self));
    batches_object *batches =
        (batches_object *)PyType_GenericAlloc((PyTypeObject *)state->batches_type, 0);
    if (batches && !(batches->plan = plan_epoch(self))) Py_CLEAR(batches);
    return (PyObject *)batches;
}

PyObject *make_permutation(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t count;
    unsigned long long seed;
    if (!PyArg_ParseTuple(arguments, "nK", &count, &seed)) return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(int64_t));
    if (!bytes) return NULL;
    hr_host_shuffle((int64_t *)PyBytes_AsString(bytes), count, hr_mix(seed));
    return bytes;
}

static void schedule_dealloc(PyObject *self) {
    hr_loader_release(loader_of(self));
    free_instance(self);
}

static PyMethodDef schedule_methods[] = {
    {"batches", schedule_batches, METH_NOARGS, NULL},
    {"check_mixture", schedule_check_mixture, METH_O | METH_CLASS, NULL},
    {"length", schedule_length, METH_NOARGS, NULL},
    {"load", schedule_load, METH_VARARGS, NULL},
    {"save", schedule_save, METH_NOARGS, NULL},
    {"save_next", schedule_save_next, METH_NOARGS, NULL},
    {"set_epoch", schedule_set_epoch, METH_O, NULL},
    {"source_rows", schedule_source_rows, METH_O, NULL},
    {"decide_start", schedule_decide_start, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot schedule_slots[] = {
    {Py_tp_new, schedule_new},
    {Py_tp_dealloc, schedule_dealloc},
    {Py_tp_methods, schedule_methods},
    {0, NULL},
};

PyType_Spec schedule_spec = {"headrace._core.Schedule", sizeof(schedule_object), 0,
                             Py_TPFLAGS_DEFAULT, schedule_slots};

static PyObject *batches_next(PyObject *self) {
    hr_plan *plan = ((batches_object *)self)->plan;
    hr_task task = {0};
    hr_error err;
    PyObject *result = NULL;
    hr_status status = plan->ops->next(plan, &task, &err);
    if (status == HR_END)
        plan->ops->ended(plan);
    else
        plan->ops->delivered(plan, &task, status);
    if (status == HR_OK)
        result = Py_BuildValue("(KKN)N", (unsigned long long)task.batch_seed,
                               (unsigned long long)task.seed, get_draws(&task),
                               get_keys(PyType_GetModuleState(Py_TYPE(self)), &task));
    else if (status != HR_END)
        refuse(Py_TYPE(self), status, &err);
    hr_task_free(&task);
    return result;
}

static PyObject *batches_warning(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return decode_text(hr_bytes_text(&((batches_object *)self)->plan->warning));
}

static void batches_dealloc(PyObject *self) {
    hr_plan *plan = ((batches_object *)self)->plan;
    if (plan) plan->ops->destroy(plan);
    free_instance(self);
}

static PyMethodDef batches_methods[] = {{"warning", batches_warning, METH_NOARGS, NULL}, {0}};

static PyType_Slot batches_slots[] = {
    {Py_tp_iter, PyObject_SelfIter},
    {Py_tp_iternext, batches_next},
    {Py_tp_dealloc, batches_dealloc},
    {Py_tp_methods, batches_methods},
    {0, NULL},
};

PyType_Spec batches_spec = {"headrace._core.Batches", sizeof(batches_object), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, batches_slots};
