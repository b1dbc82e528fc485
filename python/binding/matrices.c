/* Sparse rows from matrices, made without the GIL; see _core.pyi. */
#include "module.h"

#include <headrace/sparse.h>

#include <string.h>

/* A row of Stored.files. */
typedef struct listed_file {
    int64_t name; /* where it begins among the names */
    int64_t size;
    int64_t modified_ns;
} listed_file;

typedef struct stored {
    hr_stored_array array;
    PyObject *read;
    PyObject *fetch;
    const int32_t *chunk_files;
    const listed_file *files;
    const char *names;
} stored;

/* What the three functions have in common. */
typedef struct call {
    hr_selection selection;
    PyObject *capsules;
    struct ArrowArray *array;
    struct ArrowSchema *schema;
    PyThreadState *thread;
    hr_error err;
} call;

/* result: taken. It is what a function has returned, and should be a buffer of that size. */
static hr_status copy_result(PyObject *result, void *to, size_t size, hr_error *err) {
    Py_buffer view;
    hr_status status = HR_OK;
    if (!result || PyObject_GetBuffer(result, &view, PyBUF_SIMPLE) != 0) {
        status = hr_fail(err, HR_INTERRUPTED, "an exception was raised");
    } else {
        if ((size_t)view.len == size)
            memcpy(to, view.buf, size);
        else
            status = hr_fail(err, HR_DATA, "the file ends too soon");
        PyBuffer_Release(&view);
    }
    Py_XDECREF(result);
    return status;
}

static hr_status read_in_python(void *context, int64_t first, int64_t count, void *to,
                                hr_error *err) {
    const stored *self = context;
    size_t size = (size_t)(count * self->array.columns) * hr_types[self->array.type].size;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *rows = PyObject_CallFunction(self->read, "LL", (long long)first, (long long)count);
    hr_status status = copy_result(rows, to, size, err);
    PyGILState_Release(gil);
    return status;
}

static hr_status fetch_in_python(void *context, int64_t chunk, int64_t offset, int64_t size,
                                 void *to, hr_error *err) {
    const stored *self = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *bytes = PyObject_CallFunction(self->fetch, "LLL", (long long)chunk, (long long)offset,
                                            (long long)size);
    hr_status status = copy_result(bytes, to, (size_t)size, err);
    PyGILState_Release(gil);
    return status;
}

static hr_stored_file file_of(void *context, int64_t chunk) {
    const stored *self = context;
    const listed_file *file = &self->files[self->chunk_files[chunk]];
    return (hr_stored_file){self->names + file->name, file->size, file->modified_ns};
}

/* These two are converters for "O&". */

static int parse_stored(PyObject *description, void *out) {
    stored *self = out;
    hr_stored_array *a = &self->array;
    *self = (stored){.array = {.struct_size = sizeof *a, .context = self}};
    const char *fill;
    Py_ssize_t chunks_size;
    Py_ssize_t fill_size;
    Py_ssize_t unused;
    if (!PyArg_ParseTuple(description, "iLLOiLLy#y#z#Oz#z#z#z#", &a->type, &a->rows, &a->columns,
                          &self->read, &a->fd, &a->chunk_rows, &a->chunk_columns, &a->chunks,
                          &chunks_size, &fill, &fill_size, &a->crc32s, &unused, &self->fetch,
                          &self->chunk_files, &unused, &self->files, &unused, &self->names, &unused,
                          &a->folder, &unused))
        return false;
    a->n_chunks = chunks_size / (Py_ssize_t)sizeof *a->chunks;
    memcpy(a->fill, fill, (size_t)fill_size < sizeof a->fill ? (size_t)fill_size : sizeof a->fill);
    if (self->read != Py_None) a->read = read_in_python;
    if (self->fetch != Py_None) a->fetch = fetch_in_python;
    if (self->chunk_files) a->file_of = file_of;
    return true;
}

static int parse_selection(PyObject *description, void *out) {
    hr_selection *s = out;
    *s = (hr_selection){.struct_size = sizeof *s};
    Py_ssize_t rows_size;
    Py_ssize_t columns_size;
    if (!PyArg_ParseTuple(description, "y#z#L", &s->rows, &rows_size, &s->columns, &columns_size,
                          &s->width))
        return false;
    s->n_rows = rows_size / (Py_ssize_t)sizeof *s->rows;
    if (s->columns) s->width = columns_size / (Py_ssize_t)sizeof *s->columns;
    return true;
}

/* Lets go of the GIL, if it succeeds. */
static bool begin(call *self) {
    self->capsules = new_arrow_capsules(&self->schema, &self->array);
    if (self->capsules) self->thread = PyEval_SaveThread();
    return self->capsules;
}

static PyObject *end(PyObject *module, call *self, hr_status status) {
    PyEval_RestoreThread(self->thread);
    if (status == HR_OK) return self->capsules;
    Py_DECREF(self->capsules);
    /* A file that the system cannot read is no fault of a worker's. */
    return raise_error(PyModule_GetState(module), status == HR_SYSTEM ? HR_DATA : status,
                       &self->err);
}

static PyObject *from_csr(PyObject *module, PyObject *arguments) {
    call self;
    stored indices;
    stored values;
    hr_csr matrix = {sizeof matrix, .indices = &indices.array, .values = &values.array};
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "O&Ly#O&O&", parse_selection, &self.selection, &matrix.columns,
                          &matrix.offsets, &size, parse_stored, &indices, parse_stored, &values) ||
        !begin(&self))
        return NULL;
    matrix.rows = size / (Py_ssize_t)sizeof *matrix.offsets - 1;
    return end(module, &self,
               hr_sparse_from_csr(&matrix, &self.selection, self.array, self.schema, &self.err));
}

static PyObject *from_dense(PyObject *module, PyObject *arguments) {
    call self;
    stored matrix;
    if (!PyArg_ParseTuple(arguments, "O&O&", parse_selection, &self.selection, parse_stored,
                          &matrix) ||
        !begin(&self))
        return NULL;
    return end(
        module, &self,
        hr_sparse_from_dense(&matrix.array, &self.selection, self.array, self.schema, &self.err));
}

static bool parse_piece(PyObject *description, hr_type type, hr_coo_piece *piece) {
    Py_ssize_t sizes[3];
    if (!PyArg_ParseTuple(description, "y#y#y#", &piece->rows, &sizes[0], &piece->columns,
                          &sizes[1], &piece->values, &sizes[2]))
        return false;
    piece->count = sizes[0] / (Py_ssize_t)sizeof *piece->rows;
    if (sizes[1] == sizes[0] && (unsigned)type < HR_N_TYPES &&
        (size_t)sizes[2] == (size_t)piece->count * hr_types[type].size)
        return true;
    PyErr_SetString(PyExc_ValueError, "the arrays of a piece differ in length");
    return false;
}

typedef struct pieces {
    PyObject *iterator;
    hr_type type;
    PyObject *current;
} pieces;

static hr_status next_piece(void *context, hr_coo_piece *piece, hr_error *err) {
    pieces *self = context;
    PyGILState_STATE gil = PyGILState_Ensure();
    Py_CLEAR(self->current);
    self->current = PyIter_Next(self->iterator);
    hr_status status =
        self->current && parse_piece(self->current, self->type, piece) ? HR_OK : HR_END;
    if (PyErr_Occurred()) status = hr_fail(err, HR_INTERRUPTED, "an exception was raised");
    PyGILState_Release(gil);
    return status;
}

static PyObject *from_coo(PyObject *module, PyObject *arguments) {
    call self;
    pieces given = {0};
    PyObject *iterable;
    if (!PyArg_ParseTuple(arguments, "O&iO", parse_selection, &self.selection, &given.type,
                          &iterable))
        return NULL;
    given.iterator = PyObject_GetIter(iterable);
    PyObject *result = NULL;
    if (given.iterator && begin(&self))
        result = end(module, &self,
                     hr_sparse_from_coo(next_piece, &given, given.type, &self.selection, self.array,
                                        self.schema, &self.err));
    Py_XDECREF(given.current);
    Py_XDECREF(given.iterator);
    return result;
}

PyMethodDef matrix_functions[] = {
    {"sparse_from_coo", from_coo, METH_VARARGS, NULL},
    {"sparse_from_csr", from_csr, METH_VARARGS, NULL},
    {"sparse_from_dense", from_dense, METH_VARARGS, NULL},
    {0},
};
