/* Token files and packed tables, as capsules. They are made without the GIL, and Ctrl-C interrupts
 * that. See _core.pyi. */
#include "module.h"

#include <headrace/tokens.h>

#include "host/table.h"

#include <stdlib.h>

#define TOKENS "headrace.tokens"
#define TABLE "headrace.computed_table"

/* Here every failure is one of the data or of its files, and none is a worker's. */
static PyObject *raise_failure(PyObject *module, hr_status status, const hr_error *err) {
    bool is_of_data = status == HR_SYSTEM || status == HR_INVALID;
    return raise_error(PyModule_GetState(module), is_of_data ? HR_DATA : status, err);
}

/* A tuple of bytes as C strings, which last as long as the tuple. The caller frees the array. */
static const char **texts_of(PyObject *tuple, size_t *count) {
    *count = (size_t)PyTuple_Size(tuple);
    const char **texts = (const char **)calloc(*count + 1, sizeof *texts);
    if (!texts) PyErr_NoMemory();
    for (size_t i = 0; texts && i < *count; i++) {
        if (PyArg_Parse(PyTuple_GetItem(tuple, (Py_ssize_t)i), "y", &texts[i])) continue;
        free((void *)texts);
        return NULL;
    }
    return texts;
}

static void release_tokens(PyObject *capsule) {
    hr_tokens_release(PyCapsule_GetPointer(capsule, TOKENS));
}

static void release_table(PyObject *capsule) {
    hr_table_release(PyCapsule_GetPointer(capsule, TABLE));
}

/* The table's capsule, its number of rows, and the type of its first column's numbers.
 * table: taken. */
static PyObject *wrap_table(hr_table *table) {
    PyObject *capsule = PyCapsule_New(table, TABLE, release_table);
    if (!capsule) return hr_table_release(table), NULL;
    return Py_BuildValue("NLs", capsule, (long long)hr_table_rows(table),
                         hr_types[table->type.children->children->children->element].name);
}

static PyObject *open_tokens(PyObject *module, PyObject *arguments) {
    hr_tokens_options options = {.struct_size = sizeof options};
    PyObject *paths;
    int has_eos;
    int64_t eos;
    if (!PyArg_ParseTuple(arguments, "O!ipL", &PyTuple_Type, &paths, &options.type, &has_eos, &eos))
        return NULL;
    options.eos = has_eos ? &eos : NULL;
    options.paths = texts_of(paths, &options.n_paths);
    if (!options.paths) return NULL;
    hr_tokens *tokens;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status = hr_tokens_open(&options, &tokens, &err);
    PyEval_RestoreThread(thread);
    free((void *)options.paths);
    if (status != HR_OK) return raise_failure(module, status, &err);
    PyObject *capsule = PyCapsule_New(tokens, TOKENS, release_tokens);
    if (!capsule) return hr_tokens_release(tokens), NULL;
    return Py_BuildValue("NL", capsule, (long long)hr_tokens_count(tokens));
}

static PyObject *find_documents(PyObject *module, PyObject *capsule) {
    hr_tokens *tokens = PyCapsule_GetPointer(capsule, TOKENS);
    if (!tokens) return NULL;
    hr_table *table;
    hr_error err;
    PyThreadState *thread = PyEval_SaveThread();
    hr_status status =
        hr_table_from_tokens(tokens, handler_has_raised, (void *)&thread, &table, &err);
    PyEval_RestoreThread(thread);
    return status == HR_OK ? wrap_table(table) : raise_failure(module, status, &err);
}

static PyObject *pack_documents(PyObject *module, PyObject *data, hr_pack_options options) {
    hr_tokens *tokens = NULL;
    hr_table *documents = NULL;
    hr_error err;
    hr_status status = HR_OK;
    if (PyCapsule_IsValid(data, TOKENS)) {
        tokens = PyCapsule_GetPointer(data, TOKENS);
    } else {
        struct ArrowArrayStream *stream = PyCapsule_GetPointer(data, "arrow_array_stream");
        status = stream ? hr_table_from_stream(stream, &documents, &err) : HR_INTERRUPTED;
    }
    if (status != HR_OK) return raise_failure(module, status, &err);
    hr_table *table;
    PyThreadState *thread = PyEval_SaveThread();
    options.should_stop = handler_has_raised;
    options.context = (void *)&thread;
    status = tokens ? hr_tokens_pack(tokens, &options, &table, &err)
                    : hr_table_pack(documents, &options, &table, &err);
    PyEval_RestoreThread(thread);
    hr_table_release(documents);
    return status == HR_OK ? wrap_table(table) : raise_failure(module, status, &err);
}

static PyObject *pack_table(PyObject *module, PyObject *arguments) {
    hr_pack_options options = {.struct_size = sizeof options};
    PyObject *data;
    PyObject *columns;
    Py_buffer positions;
    if (!PyArg_ParseTuple(arguments, "Oz*yO!KLLK", &data, &positions, &options.column,
                          &PyTuple_Type, &columns, &options.flags, &options.length, &options.pad,
                          &options.seed))
        return NULL;
    options.positions = positions.buf;
    options.n_positions = positions.len / (Py_ssize_t)sizeof(int64_t);
    options.others = texts_of(columns, &options.n_others);
    PyObject *result = options.others ? pack_documents(module, data, options) : NULL;
    free((void *)options.others);
    PyBuffer_Release(&positions);
    return result;
}

static bool read_parts(PyObject *tuple, hr_computed_part *parts) {
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); i++) {
        PyObject *capsule;
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "OLL", &capsule, &parts[i].rows.start,
                              &parts[i].rows.count))
            return false;
        parts[i].table = PyCapsule_GetPointer(capsule, TABLE);
        if (!parts[i].table) return false;
    }
    return true;
}

static PyObject *computed_stream(PyObject *module, PyObject *arguments) {
    PyObject *given;
    PyObject *columns;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &given, &PyTuple_Type, &columns))
        return NULL;
    size_t n_parts = (size_t)PyTuple_Size(given);
    hr_computed_part *parts = calloc(n_parts + 1, sizeof *parts);
    if (!parts) return PyErr_NoMemory();
    size_t n_names;
    const char **names = read_parts(given, parts) ? texts_of(columns, &n_names) : NULL;
    struct ArrowArrayStream *stream;
    PyObject *capsule = names ? new_stream_capsule(&stream) : NULL;
    hr_error err;
    hr_status status =
        capsule ? hr_computed_stream(parts, n_parts, names, n_names, stream, &err) : HR_INTERRUPTED;
    free(parts);
    free((void *)names);
    if (status == HR_OK) return capsule;
    Py_XDECREF(capsule);
    return raise_failure(module, status, &err);
}

static PyObject *sequence_bounds(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_buffer positions;
    if (!PyArg_ParseTuple(arguments, "y*", &positions)) return NULL;
    size_t count = (size_t)positions.len / sizeof(int64_t);
    int32_t *bounds = count < INT32_MAX ? malloc((count + 1) * sizeof *bounds) : NULL;
    PyObject *result = NULL;
    if (bounds) {
        int32_t longest;
        Py_ssize_t found = hr_sequence_bounds(positions.buf, (int32_t)count, bounds, &longest);
        PyObject *copy = PyByteArray_FromStringAndSize((const char *)bounds, 4 * (found + 1));
        result = Py_BuildValue("Ni", copy, longest);
    } else if (count < INT32_MAX) {
        PyErr_NoMemory();
    } else {
        PyErr_SetString(PyExc_ValueError, "a flattened batch must have fewer than 2^31 tokens");
    }
    free(bounds);
    PyBuffer_Release(&positions);
    return result;
}

PyMethodDef token_functions[] = {
    {"open_tokens", open_tokens, METH_VARARGS, NULL},
    {"find_documents", find_documents, METH_O, NULL},
    {"pack_table", pack_table, METH_VARARGS, NULL},
    {"computed_stream", computed_stream, METH_VARARGS, NULL},
    {"sequence_bounds", sequence_bounds, METH_VARARGS, NULL},
    {0},
};
