#include "source.h"

#include "fetch.h"
#include "keys.h"
#include "pack.h"

#include <stdlib.h>

enum {
    MOST_PROBED = 64, /* samples of a batch */
    CHECKED_BATCHES = 8,
};

static const char *const kind_names[] = {
    [HR_INLINE] = "inline", [HR_THREAD] = "thread", [HR_PROCESS] = "process"};

/* The flag of the pool for which this thread is running Python code, if any. */
static _Thread_local const atomic_bool *stop_flag;

bool is_worker_stopping(void) {
    return stop_flag && *stop_flag;
}

/* Ctrl-C and its like belong to the consumer, and end a process; a thread can only pass them on. */
static bool is_interruption(hr_worker_kind kind) {
    return kind != HR_THREAD && !PyErr_ExceptionMatches(PyExc_Exception);
}

hr_status fail_from_exception(hr_worker_kind kind, hr_error *err) {
    if (is_interruption(kind)) return HR_INTERRUPTED;
    hr_bytes text = {0};
    print_exception(&text);
    (void)hr_fail(err, HR_WORKER, "%s", hr_bytes_text(&text));
    hr_bytes_free(&text);
    return HR_WORKER;
}

static bool read_object(PyObject *context, const char *name, PyObject **out) {
    *out = PyObject_GetAttrString(context, name);
    if (*out != Py_None) return *out != NULL;
    Py_CLEAR(*out);
    return true;
}

static bool read_context(fetcher *self) {
    PyObject *context = self->context;
    hr_order_options *order = &self->order;
    PyObject *fetch_options = PyObject_GetAttrString(context, "fetch_options");
    bool read = fetch_options &&
                PyArg_ParseTuple(fetch_options, "pppL(LLLLdL)", &self->batched, &self->gathers,
                                 &self->is_scoped, &self->worker_stream, &order->rows,
                                 &order->batch_size, &order->shuffle, &order->last_batch,
                                 &self->max_tokens, &order->bucket_noise) &&
                read_object(context, "failure", &self->failure) &&
                read_object(context, "dataset", &self->dataset) &&
                read_object(context, "getitems", &self->getitems) &&
                read_object(context, "subsets", &self->subsets) &&
                read_object(context, "collate", &self->collate) &&
                read_object(context, "reseed", &self->reseed) &&
                read_object(context, "seed_rows", &self->seed_rows) &&
                read_object(context, "length_of", &self->length_of) &&
                read_object(context, "gatherer", &self->gatherer) &&
                read_object(context, "transform", &self->transform) &&
                (!self->gatherer || open_table(self) == 0);
    Py_XDECREF(fetch_options);
    order->lengths = self->length_of != NULL;
    return read;
}

static void free_fetcher(fetcher *self) {
    close_table(self);
    Py_XDECREF(self->gatherer);
    Py_XDECREF(self->transform);
    Py_XDECREF(self->packer);
    Py_XDECREF(self->context);
    Py_XDECREF(self->failure);
    Py_XDECREF(self->dataset);
    Py_XDECREF(self->getitems);
    Py_XDECREF(self->subsets);
    Py_XDECREF(self->collate);
    Py_XDECREF(self->reseed);
    Py_XDECREF(self->seed_rows);
    Py_XDECREF(self->length_of);
    hr_bytes_free(&self->rows);
    free(self);
}

static fetcher *new_fetcher(python_source *source, const hr_identity *worker) {
    if (!source->config)
        return (fetcher *)PyErr_Format(PyExc_RuntimeError, "the loader has been deleted");
    fetcher *self = malloc(sizeof *self);
    if (!self) return (fetcher *)PyErr_NoMemory();
    *self = (fetcher){
        .state = source->state, .source = &source->source, .worker = *worker, .dataset_epoch = -1};
    if (worker->kind == HR_PROCESS && !source->source.is_stream)
        self->checks_left = CHECKED_BATCHES;
    self->context = PyObject_CallMethod(source->config, "open", "isi", worker->info.id,
                                        kind_names[worker->kind], worker->generation);
    if (self->context && read_context(self) && find_torch(self->state, false) == 0 &&
        (worker->kind != HR_PROCESS || (self->packer = new_packer(self->state))))
        return self;
    free_fetcher(self);
    return NULL;
}

static hr_status open_worker(hr_source *source, const hr_identity *worker, void **state,
                             hr_error *err) {
    PyGILState_STATE gil = PyGILState_Ensure();
    fetcher *self = *state = new_fetcher((python_source *)source, worker);
    hr_status status = self ? HR_OK : fail_from_exception(worker->kind, err);
    if (self) {
        self->next = ((python_source *)source)->fetchers;
        ((python_source *)source)->fetchers = self;
    }
    /* A thread keeps its Python state, and so its thread-local variables, until it closes. */
    if (self && worker->kind == HR_THREAD)
        self->thread = PyEval_SaveThread();
    else
        PyGILState_Release(gil);
    return status;
}

static void close_worker(void *state) {
    fetcher *self = state;
    PyGILState_STATE gil = PyGILState_UNLOCKED;
    if (self->thread)
        PyEval_RestoreThread(self->thread);
    else
        gil = PyGILState_Ensure();
    fetcher **link = &((python_source *)self->source)->fetchers;
    while (*link != self) link = &(*link)->next;
    *link = self->next;
    PyObject *pending = take_exception();
    /* A request to unwind may be waiting for Python code to raise in. */
    if (self->worker.kind == HR_PROCESS && PyErr_CheckSignals() < 0) PyErr_Clear();
    forget_streams(self);
    free_fetcher(self);
    restore_exception(pending);
    PyGILState_Release(gil);
}

PyObject *catch_failure(module_state *state, const char *where) {
    PyObject *exception = take_exception();
    return PyObject_CallFunction(state->failure_type, "NN", exception, decode_text(where));
}

static PyObject *catch_in_task(fetcher *self, const hr_task *task, hr_writer *writer,
                               const char *doing) {
    int64_t position = *writer->position;
    PyObject *exception = take_exception();
    hr_bytes where = {0};
    if (self->worker.kind != HR_INLINE)
        hr_bytes_print(&where, "in DataLoader worker %s %d ", kind_names[self->worker.kind],
                       self->worker.info.id);
    if (!doing) doing = position == HR_NO_SAMPLE ? "making" : "fetching";
    hr_bytes_print(&where, "while %s ", doing);
    hr_source_name(self->source, task, position, &where);
    restore_exception(exception);
    PyObject *failure = catch_failure(self->state, hr_bytes_text(&where));
    hr_bytes_free(&where);
    writer->outcome.rows = 0;
    return failure;
}

/* It comes before a batch, since afterwards the slab must not grow. */
static int prepare_dataset(fetcher *self, const hr_task *task, hr_writer *writer) {
    if (task->dataset_epoch != self->dataset_epoch) {
        PyObject *told =
            PyObject_CallMethod(self->context, "set_dataset_epoch", "L", task->dataset_epoch);
        if (!told) return -1;
        Py_DECREF(told);
        self->dataset_epoch = task->dataset_epoch;
    }
    if (self->checks_left == 0) return 0;
    self->checks_left--;
    PyObject *warning = PyObject_CallMethod(self->context, "find_mistake", NULL);
    Py_ssize_t size = 0;
    const char *text = warning ? PyUnicode_AsUTF8AndSize(warning, &size) : NULL;
    if (text && hr_writer_put(writer, text, (size_t)size, &writer->outcome.warning, NULL) != HR_OK)
        PyErr_NoMemory();
    Py_XDECREF(warning);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *fetch_in_scope(fetcher *self, stream *from, const hr_task *task,
                                hr_writer *writer) {
    if (prepare_dataset(self, task, writer) < 0) return NULL;
    PyObject *gathered = gather_rows(self, task, writer);
    if (gathered != Py_NotImplemented) return gathered;
    Py_DECREF(gathered);
    if (self->is_scoped || task->epoch != self->epoch) {
        PyObject *entered = PyObject_CallMethod(self->context, "enter", "L", task->epoch);
        if (!entered) return NULL;
        Py_DECREF(entered);
        self->epoch = task->epoch;
    }
    PyObject *batch;
    if (self->gatherer)
        batch = finish_from_table(self, task, writer);
    else
        batch = from ? fetch_stream(self, from, task, writer) : fetch_rows(self, task, writer);
    if (!self->is_scoped) return batch;
    PyObject *pending = take_exception();
    PyObject *left = PyObject_CallMethodObjArgs(self->context, self->state->leave, NULL);
    if (!left) Py_CLEAR(batch);
    Py_XDECREF(left);
    restore_exception(pending);
    return batch;
}

/* result: taken. */
static int send_back(fetcher *self, PyObject *result, hr_writer *writer) {
    if (!result) return -1;
    if (writer->is_local) {
        writer->outcome.owned = (hr_owned_ptr){result, drop_object};
        return 0;
    }
    int packed = pack(self->packer, result, writer);
    Py_DECREF(result);
    return packed;
}

static hr_status make_batch(fetcher *self, const hr_task *task, hr_writer *writer, hr_error *err) {
    hr_worker_kind kind = self->worker.kind;
    stream *from = self->source->is_stream ? find_stream(self, task) : NULL;
    if (self->source->is_stream && !from) return fail_from_exception(kind, err);
    PyObject *result;
    if (self->failure) { /* to start; a stream says so once */
        if (from && from->has_begun) return HR_END;
        if (from) from->has_begun = true;
        result = Py_NewRef(self->failure);
    } else {
        result = fetch_in_scope(self, from, task, writer);
    }
    if (!result && !PyErr_Occurred()) {
        if (*writer->stop) return HR_INTERRUPTED;
        return from && !from->items && writer->skips.size == 0 ? HR_END : HR_OK;
    }
    const char *doing = result ? "pickling" : NULL;
    if (send_back(self, result, writer) == 0) return HR_OK;
    if (is_interruption(kind)) return HR_INTERRUPTED;
    if (send_back(self, catch_in_task(self, task, writer, doing), writer) == 0) return HR_OK;
    return fail_from_exception(kind, err);
}

/* keys: taken. */
static bool add_digest(fetcher *self, PyObject *keys, bool is_batch, hr_bytes *digests) {
    PyObject *digest = PyObject_CallMethod(self->context, "digest", "Ni", keys, is_batch);
    if (digest && hr_bytes_append(digests, PyBytes_AsString(digest), (size_t)PyBytes_Size(digest),
                                  NULL) != HR_OK)
        PyErr_NoMemory();
    Py_XDECREF(digest);
    return !PyErr_Occurred();
}

/* Sample by sample, so that a death here names one, as it would in the batch itself. */
static bool probe(fetcher *self, const hr_task *task, hr_writer *writer, hr_bytes *digests) {
    bool is_batch = task->test_sample == HR_NO_SAMPLE;
    if (self->source->is_stream)
        return hr_writer_at(writer, 0) && add_digest(self, Py_NewRef(Py_None), is_batch, digests);
    int64_t first = is_batch ? 0 : task->test_sample;
    int64_t end = is_batch ? count_keys(self->state, task) : first + 1;
    for (int64_t i = first; i < end && i < first + MOST_PROBED; i++) {
        if (is_batch && hr_task_omits(task, i)) continue;
        hr_writer_at(writer, i);
        if (!add_digest(self, Py_BuildValue("[N]", get_key(self->state, task, i)), false, digests))
            return false;
    }
    if (end < 0 || !is_batch || hr_task_count(task, HR_OMITTED)) return end >= 0;
    hr_writer_at(writer, HR_NO_SAMPLE);
    return add_digest(self, get_keys(self->state, task), true, digests);
}

static hr_status make_digest(fetcher *self, const hr_task *task, hr_writer *writer, hr_error *err) {
    hr_bytes digests = {0};
    hr_status status = HR_INTERRUPTED;
    if (probe(self, task, writer, &digests))
        status = hr_writer_put(writer, digests.data, digests.size, &writer->outcome.root, err);
    hr_bytes_free(&digests);
    return PyErr_Occurred() ? fail_from_exception(self->worker.kind, err) : status;
}

static hr_status fill(void *state, const hr_task *task, hr_writer *writer, hr_error *err) {
    fetcher *self = state;
    hr_status status = HR_OK;
    if (self->gatherer && !self->failure && task->kind == HR_TASK_BATCH) {
        bool is_done;
        status = gather_from_table(self, task, writer, &is_done, err);
        if (is_done) return status;
    } else {
        hr_writer_set_phase(writer, HR_FETCHING);
    }
    PyGILState_STATE gil = PyGILState_Ensure();
    const atomic_bool *outer_flag = stop_flag; /* a dataset may use another loader */
    stop_flag = writer->stop;
    self->is_busy = true;
    if (task->kind == HR_TASK_BATCH) status = make_batch(self, task, writer, err);
    if (task->kind == HR_TASK_VALIDATE) status = make_digest(self, task, writer, err);
    if (task->kind == HR_TASK_FORGET) forget_stream(self, task->iterator);
    self->is_busy = false;
    stop_flag = outer_flag;
    PyGILState_Release(gil);
    return status;
}

static hr_status load(void *state, const hr_task *task, hr_error *err) {
    const atomic_bool *outer_flag = stop_flag;
    stop_flag = ((fetcher *)state)->worker.stop;
    hr_status status = load_from_table(state, task, err);
    stop_flag = outer_flag;
    return status;
}

static void name_sample(hr_source *source, const hr_task *task, int64_t position, hr_bytes *text) {
    module_state *state = ((python_source *)source)->state;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *keys = position < 0 ? get_keys(state, task) : get_key(state, task, position);
    hr_bytes_print(text, position < 0 ? "the batch of indices " : "index ");
    print_string(text, PyObject_CallMethod(state->pickling, "describe_keys", "(N)", keys));
    PyGILState_Release(gil);
}

static void show_stack(hr_source *source, int worker, hr_bytes *text) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *config = ((python_source *)source)->config;
    if (config) print_string(text, PyObject_CallMethod(config, "stack_of", "i", worker));
    PyGILState_Release(gil);
}

static void destroy(hr_source *source) {
    free(source);
}

python_source *new_source(module_state *state, PyObject *config, PyObject *process_launcher) {
    static const hr_source_ops here = {open_worker, fill,       load,   close_worker,
                                       name_sample, show_stack, destroy};
    static const hr_source_ops elsewhere = {open_worker, fill,       NULL,   close_worker,
                                            name_sample, show_stack, destroy};
    PyObject *is_stream = PyObject_GetAttrString(config, "is_stream");
    if (!is_stream) return NULL;
    hr_source source = {.ops = process_launcher == Py_None ? &here : &elsewhere,
                        .refs = 1,
                        .is_stream = is_stream == Py_True};
    Py_DECREF(is_stream);
    python_source *self = malloc(sizeof *self);
    if (!self) return (python_source *)PyErr_NoMemory();
    *self = (python_source){source, state, config, process_launcher, NULL};
    return self;
}

int visit_workers(const python_source *self, visitproc visit, void *arg) {
    for (const fetcher *each = self ? self->fetchers : NULL; each; each = each->next) {
        if (each->is_busy || is_reading_table(each)) continue;
        PyObject *held[] = {each->context,   each->failure, each->dataset,   each->getitems,
                            each->subsets,   each->collate, each->length_of, each->transform,
                            each->seed_rows, each->gatherer};
        for (size_t i = 0; i < sizeof held / sizeof *held; i++) Py_VISIT(held[i]);
        int result = visit_streams(each, visit, arg);
        if (result) return result;
    }
    return 0;
}

void disown_source(python_source *self) {
    if (!self) return;
    self->config = self->process_launcher = NULL;
    hr_source_release(&self->source);
}
