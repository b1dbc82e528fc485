/* The Schedule type, which is an hr_loader; and Batches, which gives an epoch's row numbers to a
 * loader that is not ours. */
#include "schedule.h"

#include "keys.h"
#include "mixture.h"

#include "host/order.h"

#include <stdlib.h>

/* What the order borrows. It lasts as long as the order, which an iterator may keep. */
typedef struct lent_values {
    PyObject *arrays;
    bool is_deaf;    /* signal handlers must wait */
    bool in_handler; /* they are running, in the middle of a call */
} lent_values;

typedef struct schedule_object {
    PyObject_HEAD
    hr_loader *loader;
    lent_values *lent; /* or NULL */
} schedule_object;

typedef struct batches_object {
    PyObject_HEAD
    hr_plan *plan;
} batches_object;

static hr_loader *loader_of(PyObject *self) {
    return ((schedule_object *)self)->loader;
}

static PyObject *refuse(PyTypeObject *type, hr_status status, const hr_error *err) {
    if (status == HR_INTERRUPTED && PyErr_Occurred()) return NULL;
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

static bool run_signal_handlers(void *context) {
    lent_values *lent = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    bool has_raised = false;
    if (!lent->is_deaf && !lent->in_handler && !PyErr_Occurred()) {
        lent->in_handler = true;
        has_raised = PyErr_CheckSignals() < 0;
        lent->in_handler = false;
    }
    PyGILState_Release(gil);
    return has_raised;
}

static void release_values(void *context) {
    drop_object(((lent_values *)context)->arrays);
    free(context);
}

/* The two buffers must come from memoryviews, which keep their arrays in place. */
static hr_status lend_values(schedule_object *self, int64_t rows, const hr_loader_options *options,
                             const Py_buffer *lengths, const Py_buffer *cumulative, hr_error *err) {
    if ((lengths->obj && lengths->len / 4 != rows) ||
        (cumulative->obj && cumulative->len / 8 != rows))
        return hr_fail(err, HR_INVALID, "weights and bucket lengths need one value for each row");
    PyObject *arrays = PyTuple_Pack(2, lengths->obj ? lengths->obj : Py_None,
                                    cumulative->obj ? cumulative->obj : Py_None);
    lent_values *lent = arrays ? malloc(sizeof *lent) : NULL;
    if (!lent) {
        Py_XDECREF(arrays);
        return hr_fail_memory(err, "an order");
    }
    self->lent = lent;
    *lent = (lent_values){.arrays = arrays};
    hr_row_arrays values = {.lengths = lengths->buf,
                            .cumulative = cumulative->buf,
                            .interrupt = {run_signal_handlers, lent},
                            .owner = lent,
                            .release = release_values};
    hr_order *order;
    HR_TRY(hr_order_with_values(rows, options, values, &order, err));
    return hr_loader_set_order(self->loader, order, err);
}

/* A handler that runs during a sort may save the state or ask for the length. Both first count the
 * batches that have been delivered, so no handler runs until those have been counted. */
static hr_status prepare_to_read(PyObject *self, hr_error *err) {
    lent_values *lent = ((schedule_object *)self)->lent;
    if (!lent) return HR_OK;
    lent->is_deaf = true;
    hr_status status = hr_loader_count_delivered(loader_of(self), err);
    lent->is_deaf = false;
    return status;
}

static hr_status prepare_to_move(PyObject *self, hr_error *err) {
    const lent_values *lent = ((schedule_object *)self)->lent;
    if (!lent || !lent->in_handler) return prepare_to_read(self, err);
    return hr_fail(err, HR_INVALID,
                   "a signal handler cannot start an epoch or change the loader's position while "
                   "the loader is computing its order");
}

static PyObject *schedule_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {
        "rows",        "batch_size",   "seed",         "shuffle",     "drop",
        "rollover",    "rank",         "world_size",   "per_epoch",   "block_rows",
        "window_rows", "cumulative",   "lengths",      "length_unit", "max_tokens",
        "bucket_rows", "bucket_noise", "block_starts", "mixture",     NULL,
    };
    hr_loader_options o = {.struct_size = sizeof o};
    int64_t rows;
    int shuffle;
    int drop;
    int rollover;
    Py_buffer cumulative;
    Py_buffer lengths;
    Py_buffer blocks;
    hr_length_unit unit;
    double budget;
    PyObject *mixture = Py_None;
    if (!PyArg_ParseTupleAndKeywords(
            arguments, keywords, "LLKpppiiLLLz*z*(dp)dLdz*|O", names, &rows, &o.batch_size, &o.seed,
            &shuffle, &drop, &rollover, &o.rank, &o.world_size, &o.batches_per_epoch, &o.block_rows,
            &o.window_rows, &cumulative, &lengths, &unit.longest, &unit.has_fraction, &budget,
            &o.bucket_rows, &o.bucket_noise, &blocks, &mixture))
        return NULL;
    o.flags = (shuffle ? HR_SHUFFLE : 0) | (drop ? HR_DROP_LAST : 0) | (rollover ? HR_ROLLOVER : 0);
    o.max_tokens = hr_host_whole_budget(unit, budget);
    o.block_starts = blocks.buf;
    o.n_blocks = blocks.len / 8;
    bool has_values = cumulative.obj || lengths.obj;
    const hr_loader_options plain = {.struct_size = sizeof plain, .seed = o.seed};
    schedule_object *self = (schedule_object *)PyType_GenericAlloc(type, 0);
    hr_error err;
    hr_status status = HR_INTERRUPTED;
    if (has_values && mixture != Py_None)
        status = hr_fail(&err, HR_INVALID,
                         "a mixture chooses its own rows, so weights and bucket do not apply");
    else if (self)
        status = new_loader(type, rows, mixture, has_values ? &plain : &o, &self->loader, &err);
    if (status == HR_OK && has_values)
        status = lend_values(self, rows, &o, &lengths, &cumulative, &err);
    PyBuffer_Release(&cumulative);
    PyBuffer_Release(&lengths);
    PyBuffer_Release(&blocks);
    if (status == HR_OK) return (PyObject *)self;
    Py_XDECREF((PyObject *)self);
    return refuse(type, status, &err);
}

static PyObject *schedule_decide_start(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    int64_t epoch;
    uint64_t seed;
    hr_error err;
    hr_status status = prepare_to_move(self, &err);
    if (status == HR_OK) status = hr_loader_decide_start(loader_of(self), &epoch, &seed, &err);
    if (status != HR_OK) return refuse(Py_TYPE(self), status, &err);
    return Py_BuildValue("LK", (long long)epoch, (unsigned long long)seed);
}

static PyObject *schedule_set_epoch(PyObject *self, PyObject *number) {
    int64_t epoch = PyLong_AsLongLong(number);
    if (PyErr_Occurred()) return NULL;
    hr_error err;
    hr_status status = prepare_to_move(self, &err);
    if (status == HR_OK) status = hr_loader_set_epoch(loader_of(self), epoch, &err);
    return status == HR_OK ? Py_NewRef(Py_None) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_length(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    int64_t batches;
    hr_error err;
    hr_status status = prepare_to_read(self, &err);
    if (status == HR_OK) status = hr_loader_length(loader_of(self), &batches, &err);
    return status == HR_OK ? PyLong_FromLongLong(batches) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_save(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const char *state;
    hr_error err;
    hr_status status = prepare_to_read(self, &err);
    if (status == HR_OK) status = hr_loader_save_state(loader_of(self), &state, &err);
    return status == HR_OK ? decode_text(state) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_save_next(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    const char *state;
    hr_error err;
    hr_status status = prepare_to_read(self, &err);
    if (status == HR_OK) status = hr_loader_save_next_state(loader_of(self), &state, &err);
    return status == HR_OK ? decode_text(state) : refuse(Py_TYPE(self), status, &err);
}

static PyObject *schedule_load(PyObject *self, PyObject *arguments) {
    const char *state;
    int any_seed;
    if (!PyArg_ParseTuple(arguments, "sp", &state, &any_seed)) return NULL;
    hr_error err;
    hr_status status = prepare_to_move(self, &err);
    if (status == HR_OK)
        status = any_seed ? hr_loader_load_state_and_seed(loader_of(self), state, &err)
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
    hr_status status = prepare_to_move(schedule, &err);
    if (status == HR_OK)
        status = hr_loader_iter_on(loader_of(schedule), pool, options, &iter, &err);
    return status == HR_OK ? iter : (hr_iter *)refuse(Py_TYPE(schedule), status, &err);
}

static hr_plan *plan_epoch(PyObject *schedule) {
    hr_plan *plan;
    hr_error err;
    hr_status status = prepare_to_move(schedule, &err);
    if (status == HR_OK) status = hr_loader_plan(loader_of(schedule), &plan, &err);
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
    Py_ssize_t first;
    Py_ssize_t end;
    if (!PyArg_ParseTuple(arguments, "nKnn", &count, &seed, &first, &end)) return NULL;
    if (first < 0 || end < first || end > count)
        return PyErr_Format(PyExc_ValueError, "%zd to %zd is not within %zd", first, end, count);
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (end - first) * (Py_ssize_t)sizeof(int64_t));
    if (!bytes) return NULL;
    hr_host_shuffle((int64_t *)PyBytes_AsString(bytes), first, end - first, count, hr_mix(seed));
    return bytes;
}

static PyObject *schedule_add_lengths(PyObject *Py_UNUSED(type), PyObject *arguments) {
    Py_buffer added;
    Py_buffer whole;
    Py_ssize_t done;
    hr_length_unit unit;
    if (!PyArg_ParseTuple(arguments, "y*w*n(dp)", &added, &whole, &done, &unit.longest,
                          &unit.has_fraction))
        return NULL;
    bool fits = done >= 0 && added.len / 8 <= whole.len / 4 - done;
    if (fits) hr_host_add_lengths(&unit, added.buf, added.len / 8, whole.buf, done);
    PyBuffer_Release(&added);
    PyBuffer_Release(&whole);
    if (!fits) return PyErr_Format(PyExc_ValueError, "there are more bucket lengths than rows");
    return Py_BuildValue("dN", unit.longest, PyBool_FromLong(unit.has_fraction));
}

static void schedule_dealloc(PyObject *self) {
    hr_loader_release(loader_of(self));
    free_instance(self);
}

static PyMethodDef schedule_methods[] = {
    {"add_lengths", schedule_add_lengths, METH_VARARGS | METH_CLASS, NULL},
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
    else if (status != HR_INTERRUPTED)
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
