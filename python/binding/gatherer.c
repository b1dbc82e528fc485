#include "gatherer.h"

#include "field_options.h"

#include <stdlib.h>

static const char CHUNK[] = "headrace.chunk";

static int raise_unless_ok(gatherer *self, hr_status status, const hr_error *err) {
    if (status != HR_OK) raise_error(self->state, status, err);
    return status == HR_OK ? 0 : -1;
}

static int import_table(gatherer *self, PyObject *capsule, PyObject *chunks) {
    const int64_t *starts = NULL;
    Py_ssize_t size = 0;
    long long load_rows = 0;
    if (chunks != Py_None && !PyArg_ParseTuple(chunks, "y#L", &starts, &size, &load_rows))
        return -1;
    void *pointer = PyCapsule_GetPointer(capsule, starts ? "arrow_schema" : "arrow_array_stream");
    if (!pointer) return -1;
    hr_error err;
    int64_t count = size / (Py_ssize_t)sizeof *starts - 1;
    hr_status status =
        starts ? hr_table_new_lazy(pointer, starts, count, load_rows, &self->table, &err)
               : hr_table_from_stream(pointer, &self->table, &err);
    return raise_unless_ok(self, status, &err);
}

/* Fills in the names and finishers of a field and its descendants. Returns the next field, or 0. */
static size_t describe(gatherer *self, size_t index, PyObject *path, PyObject *finishers) {
    const hr_field *fields = hr_schema_fields(self->source->schema);
    PyObject *name = decode_text(fields[index].name);
    if (!name) return 0;
    bool is_whole = fields[index].type || fields[index].is_sparse || fields[index].is_images;
    PyObject *finisher = is_whole ? PyDict_GetItem(finishers, path) : NULL;
    if (index == 0) finisher = PyDict_GetItem(finishers, Py_None);
    PyTuple_SetItem(self->names, (Py_ssize_t)index, name);
    PyTuple_SetItem(self->finishers, (Py_ssize_t)index, Py_NewRef(finisher ? finisher : Py_None));
    size_t next = index + 1;
    for (size_t i = 0; next && i < fields[index].n_children; i++) {
        PyObject *inner =
            hr_field_is_struct(&fields[index])
                ? PyUnicode_FromFormat(index ? "%U.%s" : "%U%s", path, fields[next].name)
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
        .positions = positions.buf,
        .n_positions = positions.len / (Py_ssize_t)sizeof(int64_t),
    };
    gatherer *self = (gatherer *)PyType_GenericAlloc(type, 0);
    if (self) {
        self->state = PyType_GetModuleState(type);
        self->as_tensors = as_tensors;
        self->fields = Py_NewRef(fields);
        self->from_arrow = from_arrow == Py_None ? NULL : Py_NewRef(from_arrow);
        if (import_table(self, data, chunks) < 0 ||
            make_table_source(self->state, self->table, &options, fields, &self->source) < 0 ||
            describe_all(self, finishers) < 0)
            Py_CLEAR(self);
    }
    PyBuffer_Release(&positions);
    return (PyObject *)self;
}

static int fill_chunks(gatherer *self, hr_chunk_set *chunks, PyObject *batch) {
    PyObject *capsules = PyObject_CallMethod(batch, "__arrow_c_array__", NULL);
    PyObject *parts[2];
    if (!capsules || !PyArg_ParseTuple(capsules, "OO", &parts[0], &parts[1])) {
        Py_XDECREF(capsules);
        return -1;
    }
    const struct ArrowSchema *schema = PyCapsule_GetPointer(parts[0], "arrow_schema");
    hr_array *data = schema ? PyCapsule_GetPointer(parts[1], "arrow_array") : NULL;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status =
        data ? hr_chunk_set_fill(chunks, self->table, schema, data, &err) : HR_INTERRUPTED;
    PyEval_RestoreThread(thread);
    Py_DECREF(capsules);
    return raise_unless_ok(self, status, &err);
}

int read_chunks(gatherer *self, PyObject *table_source, hr_chunk_set *chunks) {
    const size_t span_size = 2 * sizeof(int64_t);
    PyObject *spans = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(chunks->count * span_size));
    for (size_t i = 0; spans && i < chunks->count; i++)
        memcpy(PyBytes_AsString(spans) + i * span_size,
               hr_table_starts(self->table) + chunks->chunks[i]->number, span_size);
    PyObject *batch = PyObject_CallMethod(table_source, "read_spans", "(N)", spans);
    int result = batch ? fill_chunks(self, chunks, batch) : -1;
    Py_XDECREF(batch);
    return result;
}

hr_plan *with_loads(PyObject *object, hr_plan *order, const hr_pool_options *pool) {
    gatherer *self = (gatherer *)object;
    if (self->table->resident) return order;
    hr_plan *plan;
    hr_error err;
    raise_unless_ok(self, hr_plan_chunks(order, self->table, (pool->workers + 1) / 2, &plan, &err),
                    &err);
    return plan;
}

static void release_chunk(PyObject *capsule) {
    hr_chunk_release(PyCapsule_GetPointer(capsule, CHUNK));
}

/* A capsule for each of the holding's chunks, which are made here. */
static PyObject *new_chunks(const gatherer *self, PyObject *numbers, hr_chunk_set *chunk_set) {
    PyObject *capsules = PyTuple_New(PyList_Size(numbers));
    for (Py_ssize_t i = 0; capsules && i < PyList_Size(numbers); i++) {
        long long number = PyLong_AsLongLong(PyList_GetItem(numbers, i));
        hr_chunk *chunk = NULL;
        if (number < 0 || number >= self->table->n_chunks)
            PyErr_Format(PyExc_IndexError, "there is no chunk %lld", number);
        else if (!(chunk = hr_chunk_new(number)))
            PyErr_NoMemory();
        else
            chunk_set->chunks[chunk_set->count++] = chunk;
        PyObject *capsule = chunk ? PyCapsule_New(chunk, CHUNK, release_chunk) : NULL;
        if (capsule) hr_chunk_retain(chunk);
        if (!capsule || PyTuple_SetItem(capsules, i, capsule) < 0) Py_CLEAR(capsules);
    }
    return capsules;
}

static PyObject *gatherer_load(PyObject *object, PyObject *arguments) {
    gatherer *self = (gatherer *)object;
    PyObject *table_source;
    PyObject *numbers;
    if (!PyArg_ParseTuple(arguments, "OO!", &table_source, &PyList_Type, &numbers)) return NULL;
    hr_chunk_set *chunk_set = hr_chunk_set_new((size_t)PyList_Size(numbers));
    PyObject *capsules = chunk_set ? new_chunks(self, numbers, chunk_set) : PyErr_NoMemory();
    if (capsules && chunk_set && chunk_set->count && read_chunks(self, table_source, chunk_set) < 0)
        Py_CLEAR(capsules);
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

/* As a worker would, but in a slab that nothing reuses. */
static hr_status fill_alone(hr_source *source, const hr_task *task, hr_slab *slab, hr_error *err) {
    void *worker;
    HR_TRY(source->ops->open(source, &(hr_identity){.kind = HR_INLINE}, &worker, err));
    _Atomic int64_t position;
    atomic_bool stop = false;
    hr_writer writer = {.is_local = true, .position = &position, .stop = &stop};
    hr_writer_begin(&writer, slab);
    hr_status status = source->ops->fill(worker, task, &writer, err);
    hr_writer_end(&writer, status);
    hr_writer_free(&writer);
    source->ops->close(worker);
    return status;
}

static PyObject *gatherer_gather(PyObject *object, PyObject *arguments) {
    gatherer *self = (gatherer *)object;
    const char *rows;
    Py_ssize_t size;
    PyObject *chunks;
    hr_task task = {0};
    if (!PyArg_ParseTuple(arguments, "y#O!K", &rows, &size, &PyTuple_Type, &chunks, &task.seed))
        return NULL;
    hr_slab *slab = NULL;
    hr_error err;
    hr_status status = hr_bytes_assign(&task.parts[HR_ROWS], rows, (size_t)size, &err);
    if (status == HR_OK) status = hold(chunks, &task, &err);
    if (status == HR_OK) status = hr_slab_new(HR_TASK_OFFSET, false, &slab, &err);
    PyThreadState *thread = PyEval_SaveThread();
    if (status == HR_OK) status = fill_alone(self->source, &task, slab, &err);
    PyEval_RestoreThread(thread);
    hr_task_free(&task);
    PyObject *batch = NULL;
    if (raise_unless_ok(self, status, &err) == 0)
        batch = convert_batch(self, &(gathered){.slab = slab, .outcome = hr_outcome_of(slab)});
    if (slab) hr_slab_cast_off(slab);
    return batch;
}

static void gatherer_dealloc(PyObject *object) {
    gatherer *self = (gatherer *)object;
    hr_source_release(self->source);
    hr_table_release(self->table);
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
    {Py_tp_dealloc, gatherer_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec gatherer_spec = {"headrace._core.Gatherer", sizeof(gatherer), 0, Py_TPFLAGS_DEFAULT,
                             slots};
