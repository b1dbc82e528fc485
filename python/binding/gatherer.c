#include "gatherer.h"

#include "field_options.h"
#include "mixture.h"

#include <string.h>

static const char CHUNK[] = CHUNK_CAPSULE;

/* The first row and the end of each chunk, as the bytes of int64 pairs. */
static PyObject *list_spans(const hr_table *table, const hr_read_request *request) {
    const size_t span_size = 2 * sizeof(int64_t);
    PyObject *spans = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(request->n_chunks * span_size));
    for (size_t i = 0; spans && i < request->n_chunks; i++)
        memcpy(PyBytes_AsString(spans) + i * span_size, hr_table_starts(table) + request->chunks[i],
               span_size);
    return spans;
}

/* Moves a record batch's array and schema out of Python. batch: taken; may be NULL. */
static int move_out(PyObject *batch, struct ArrowArray *data, struct ArrowSchema *schema) {
    PyObject *capsules = batch ? PyObject_CallMethod(batch, "__arrow_c_array__", NULL) : NULL;
    PyObject *parts[2];
    struct ArrowSchema *their_schema = NULL;
    struct ArrowArray *their_data = NULL;
    if (capsules && PyArg_ParseTuple(capsules, "OO", &parts[0], &parts[1]))
        their_schema = PyCapsule_GetPointer(parts[0], "arrow_schema");
    if (their_schema) their_data = PyCapsule_GetPointer(parts[1], "arrow_array");
    if (their_data) {
        *schema = *their_schema;
        *data = *their_data;
        their_schema->release = NULL;
        their_data->release = NULL;
    }
    Py_XDECREF(capsules);
    Py_XDECREF(batch);
    return their_data ? 0 : -1;
}

/* The reader of every lazy table in Python. Needs no GIL. On failure the exception stays set in
 * this thread, for the caller that began the load. Every such caller holds the gatherer. */
static hr_status read_in_python(void *context, const hr_read_request *request,
                                struct ArrowArray *data, struct ArrowSchema *schema,
                                hr_error *err) {
    gatherer *self = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    self->active_reads++;
    PyObject *batch = PyObject_CallFunction(self->read, "NK", list_spans(self->table, request),
                                            (unsigned long long)request->iterator);
    hr_status status = HR_OK;
    if (move_out(batch, data, schema) < 0)
        status = hr_fail(err, is_ordinary_error() ? HR_DATA : HR_INTERRUPTED,
                         "the reader raised an exception");
    self->active_reads--;
    PyGILState_Release(gil);
    return status;
}

static int make_lazy_table(gatherer *self, PyObject *capsule, PyObject *chunks) {
    hr_table_reader reader = {
        .struct_size = sizeof reader, .context = self, .read = read_in_python};
    Py_ssize_t size;
    PyObject *read;
    if (!PyArg_ParseTuple(chunks, "y#LO", &reader.chunk_starts, &size, &reader.load_rows, &read) ||
        !(reader.schema = PyCapsule_GetPointer(capsule, "arrow_schema")) ||
        (read != Py_None && add_prefetch(&reader, read) < 0))
        return -1;
    reader.n_chunks = size / (Py_ssize_t)sizeof(int64_t) - 1;
    self->read = Py_NewRef(read);
    hr_error err;
    return raise_unless_ok(self->state, hr_table_from_reader(&reader, &self->table, &err), &err);
}

static int import_table(gatherer *self, PyObject *capsule, PyObject *chunks) {
    if (chunks != Py_None) return make_lazy_table(self, capsule, chunks);
    struct ArrowArrayStream *stream = PyCapsule_GetPointer(capsule, "arrow_array_stream");
    if (!stream) return -1;
    hr_error err;
    return raise_unless_ok(self->state, hr_table_from_stream(stream, &self->table, &err), &err);
}

static int make_source(gatherer *self, PyObject *data, PyObject *chunks,
                       hr_table_options *options) {
    if (PyTuple_Check(data)) {
        hr_error err;
        self->mixture = Py_NewRef(data);
        return raise_unless_ok(self->state, new_mixture(self->state, data, &self->source, &err),
                               &err);
    }
    if (import_table(self, data, chunks) < 0) return -1;
    return make_table_source(self->state, self->table, options, self->fields, &self->source);
}

bool is_reading(const gatherer *self) {
    PyObject *sources = self->mixture ? PyTuple_GetItem(self->mixture, 0) : NULL;
    for (Py_ssize_t i = 0; sources && i < PyTuple_Size(sources); i++)
        if (is_reading((gatherer *)PyTuple_GetItem(PyTuple_GetItem(sources, i), 1))) return true;
    return self->active_reads > 0;
}

/* Fills in the names and finishers of a node and its descendants. Returns the next node, or 0. */
static size_t describe(gatherer *self, size_t index, PyObject *path, PyObject *finishers) {
    const hr_schema_node *nodes = hr_schema_nodes(self->source->schema);
    PyObject *name = decode_text(nodes[index].name);
    if (!name) return 0;
    bool is_whole = nodes[index].type || nodes[index].is_sparse || nodes[index].is_images ||
                    nodes[index].is_views;
    PyObject *finisher = is_whole ? PyDict_GetItem(finishers, path) : NULL;
    if (index == 0) finisher = PyDict_GetItem(finishers, Py_None);
    PyTuple_SetItem(self->names, (Py_ssize_t)index, name);
    PyTuple_SetItem(self->finishers, (Py_ssize_t)index, Py_NewRef(finisher ? finisher : Py_None));
    size_t next = index + 1;
    for (size_t i = 0; next && i < nodes[index].n_children; i++) {
        PyObject *inner =
            hr_schema_node_is_struct(&nodes[index])
                ? PyUnicode_FromFormat(index ? "%U.%s" : "%U%s", path, nodes[next].name)
                : Py_NewRef(path);
        next = inner ? describe(self, next, inner, finishers) : 0;
        Py_XDECREF(inner);
    }
    return next;
}

static int describe_all(gatherer *self, PyObject *finishers) {
    Py_ssize_t count = (Py_ssize_t)hr_schema_size(self->source->schema);
    PyObject *root = PyUnicode_FromString("");
    bool is_described = root && (self->names = PyTuple_New(count)) != NULL &&
                        (self->finishers = PyTuple_New(count)) != NULL &&
                        describe(self, 0, root, finishers);
    Py_XDECREF(root);
    return is_described ? 0 : -1;
}

/* positions: from a memoryview, which keeps its array in place; or from None. */
static int lend_positions(gatherer *self, const Py_buffer *positions) {
    if (!positions->obj) return 0;
    hr_error err;
    hr_status status = hr_source_borrow_positions(
        self->source, positions->buf, positions->len / positions->itemsize,
        (size_t)positions->itemsize, (hr_owned_ptr){Py_NewRef(positions->obj), drop_object}, &err);
    return raise_unless_ok(self->state, status, &err);
}

static PyObject *gatherer_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"data",      "chunks",     "positions",  "fields",
                            "finishers", "as_tensors", "from_arrow", NULL};
    PyObject *data;
    PyObject *chunks;
    Py_buffer positions;
    PyObject *fields;
    PyObject *finishers;
    int as_tensors;
    PyObject *from_arrow;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "OOz*O!O!pO", names, &data, &chunks,
                                     &positions, &PyTuple_Type, &fields, &PyDict_Type, &finishers,
                                     &as_tensors, &from_arrow))
        return NULL;
    hr_table_options options = {
        .struct_size = sizeof options,
        .flags = from_arrow == Py_None ? 0 : HR_TABLE_KEEP_NULLS,
    };
    gatherer *self = (gatherer *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->state = PyType_GetModuleState(type);
        self->as_tensors = as_tensors;
        self->fields = Py_NewRef(fields);
        self->from_arrow = from_arrow == Py_None ? NULL : Py_NewRef(from_arrow);
        if (make_source(self, data, chunks, &options) < 0 || lend_positions(self, &positions) < 0 ||
            describe_all(self, finishers) < 0)
            Py_CLEAR(self);
    }
    PyBuffer_Release(&positions);
    return (PyObject *)self;
}

static void release_chunk(PyObject *capsule) {
    hr_chunk_release(PyCapsule_GetPointer(capsule, CHUNK));
}

static PyObject *wrap_chunks(const hr_chunk_set *chunk_set) {
    PyObject *capsules = PyTuple_New((Py_ssize_t)chunk_set->count);
    for (size_t i = 0; capsules && i < chunk_set->count; i++) {
        PyObject *capsule = PyCapsule_New(chunk_set->chunks[i], CHUNK, release_chunk);
        if (capsule) hr_chunk_retain(chunk_set->chunks[i]);
        if (!capsule || PyTuple_SetItem(capsules, (Py_ssize_t)i, capsule) < 0) Py_CLEAR(capsules);
    }
    return capsules;
}

static int load_now(gatherer *self, hr_chunk_set *chunk_set) {
    hr_read_result result;
    hr_error err;
    hr_status status = hr_chunk_set_read(chunk_set, self->table, &result, &err);
    if (status != HR_OK) return PyErr_Occurred() ? -1 : raise_unless_ok(self->state, status, &err);
    PyThreadState *thread = PyEval_SaveThread();
    status = hr_chunk_set_fill(chunk_set, self->table, &result, &err);
    PyEval_RestoreThread(thread);
    return raise_unless_ok(self->state, status, &err);
}

static PyObject *gatherer_load(PyObject *object, PyObject *arguments) {
    gatherer *self = (gatherer *)object;
    const int64_t *numbers;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "y#", &numbers, &size)) return NULL;
    size_t count = (size_t)size / sizeof *numbers;
    if (count == 0) return PyTuple_New(0);
    for (size_t i = 0; i < count; i++)
        if (!self->read || numbers[i] < 0 || numbers[i] >= self->table->n_chunks)
            return PyErr_Format(PyExc_IndexError, "there is no chunk %lld", (long long)numbers[i]);
    hr_chunk_set *chunk_set = hr_host_new_chunks(numbers, count);
    if (!chunk_set) return PyErr_NoMemory();
    PyObject *capsules = load_now(self, chunk_set) == 0 ? wrap_chunks(chunk_set) : NULL;
    hr_chunk_set_free(chunk_set);
    return capsules;
}

static hr_status hold(PyObject *capsules, hr_task *task, hr_error *err) {
    hr_chunk_set *chunk_set = hr_chunk_set_new((size_t)PyTuple_Size(capsules));
    if (!chunk_set) return hr_fail_memory(err, "a batch");
    task->owned = (hr_owned_ptr){chunk_set, hr_chunk_set_free};
    for (Py_ssize_t i = 0; i < PyTuple_Size(capsules); i++) {
        hr_chunk *chunk = PyCapsule_GetPointer(PyTuple_GetItem(capsules, i), CHUNK);
        if (!chunk) return HR_INTERRUPTED;
        chunk_set->chunks[chunk_set->count++] = hr_chunk_retain(chunk);
    }
    return HR_OK;
}

static PyObject *gatherer_gather(PyObject *object, PyObject *arguments) {
    gatherer *self = (gatherer *)object;
    const char *rows;
    Py_ssize_t size;
    PyObject *chunks;
    hr_task task = {0};
    const char *draws;
    Py_ssize_t draws_size;
    const char *sources = NULL;
    Py_ssize_t sources_size = 0;
    if (!PyArg_ParseTuple(arguments, "y#O!Ky#|y#", &rows, &size, &PyTuple_Type, &chunks, &task.seed,
                          &draws, &draws_size, &sources, &sources_size))
        return NULL;
    hr_slab *slab = NULL;
    hr_error err;
    hr_status status = hr_bytes_assign(&task.parts[HR_ROWS], rows, (size_t)size, &err);
    if (status == HR_OK)
        status = hr_bytes_assign(&task.parts[HR_DRAWS], draws, (size_t)draws_size, &err);
    if (status == HR_OK)
        status =
            hr_bytes_assign(&task.parts[HR_CHUNK_SOURCES], sources, (size_t)sources_size, &err);
    if (status == HR_OK) status = hold(chunks, &task, &err);
    PyThreadState *thread = PyEval_SaveThread();
    if (status == HR_OK) status = hr_host_make_batch(self->source, &task, &slab, &err);
    PyEval_RestoreThread(thread);
    hr_task_free(&task);
    PyObject *batch = NULL;
    if (raise_unless_ok(self->state, status, &err) == 0)
        batch = convert_batch(self, &(gathered){.slab = slab, .outcome = hr_outcome_of(slab)});
    if (slab) hr_slab_detach(slab);
    return batch;
}

/* The reader may hold a user's function, which may lead back to the table. */
static int gatherer_traverse(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(((gatherer *)object)->read);
    Py_VISIT(((gatherer *)object)->mixture);
    return 0;
}

static void gatherer_dealloc(PyObject *object) {
    gatherer *self = (gatherer *)object;
    PyObject_GC_UnTrack(object);
    hr_source_release(self->source);
    hr_table_release(self->table);
    Py_XDECREF(self->read);
    Py_XDECREF(self->mixture);
    Py_XDECREF(self->from_arrow);
    Py_XDECREF(self->fields);
    Py_XDECREF(self->names);
    Py_XDECREF(self->finishers);
    free_instance(object);
}

static PyMethodDef methods[] = {
    {"load", gatherer_load, METH_VARARGS, NULL},
    {"gather", gatherer_gather, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, gatherer_new},
    {Py_tp_traverse, gatherer_traverse},
    {Py_tp_dealloc, gatherer_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec gatherer_spec = {"headrace._core.Gatherer", sizeof(gatherer), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, slots};
