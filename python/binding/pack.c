#include "pack.h"

#include "array.h"

#include <string.h>

typedef struct root {
    hr_span pickle;
    hr_span records;
    size_t count;
} root;

typedef struct record {
    size_t offset;
    dl_type type;
    int16_t ndim;
    bool is_tensor;
    int64_t numbers[]; /* the shape, then the strides */
} record;

typedef struct packer {
    PyObject_HEAD
    module_state *state;
    PyObject *arrays;  /* a list of those in the batch at hand */
    PyObject *numbers; /* the address of each, to its index in that list */
    hr_bytes records;
} packer;

/* Pickle's persistent_id: a number for an array, the same one each time, and otherwise None. */
static PyObject *packer_number(PyObject *object, PyObject *value) {
    packer *self = (packer *)object;
    array description;
    if (!read_array(self->state, value, &description)) Py_RETURN_NONE;
    PyObject *address = PyLong_FromVoidPtr(value);
    if (!address) return NULL;
    PyObject *number = Py_XNewRef(PyDict_GetItem(self->numbers, address));
    if (!number) {
        number = PyLong_FromSsize_t(PyList_Size(self->arrays));
        if (number && (PyDict_SetItem(self->numbers, address, number) < 0 ||
                       PyList_Append(self->arrays, value) < 0))
            Py_CLEAR(number);
    }
    Py_DECREF(address);
    return number;
}

/* Whether the elements fill one block of memory, in any order of the dimensions. */
static bool is_dense(const hr_strided *memory) {
    size_t size = hr_strided_size(memory);
    if (size == 0) return false;
    for (size_t block = memory->item_size; block < size;) {
        int d = 0;
        while (d < memory->ndim && (memory->shape[d] == 1 || memory->strides[d] != (int64_t)block))
            d++;
        if (d == memory->ndim) return false;
        block *= (size_t)memory->shape[d];
    }
    return true;
}

/* Finds or puts the array in the slab, whose contents were at `old` before anything was added.
 * A dense array keeps its strides, so that a batch that is channels-last stays so. */
static hr_status put_in_slab(hr_writer *writer, hr_span old, hr_strided *memory, size_t *offset,
                             hr_error *err) {
    size_t size = hr_strided_size(memory);
    bool dense = is_dense(memory);
    *offset = (uintptr_t)memory->data - old.offset;
    if (*offset < old.size) {
        if (dense) return HR_OK;
        size_t within = *offset;
        HR_TRY(hr_writer_reserve(writer, size, offset, err));
        memory->data = hr_writer_memory(writer, within);
    } else {
        HR_TRY(hr_writer_reserve(writer, size, offset, err));
    }
    void *to = hr_writer_memory(writer, *offset);
    if (dense) {
        hr_copier(size)(to, memory->data, size);
    } else {
        hr_copy_strided(to, memory, hr_copier(size));
        make_contiguous(memory);
    }
    return HR_OK;
}

static hr_status write_arrays(packer *self, hr_writer *writer, hr_error *err) {
    hr_span old = {(uintptr_t)writer->slab->memory.base, writer->outcome.used};
    self->records.size = 0;
    for (Py_ssize_t i = 0; i < PyList_Size(self->arrays); i++) {
        array each;
        if (!read_array(self->state, PyList_GetItem(self->arrays, i), &each))
            return hr_fail(err, HR_DATA, "an array of the batch changed while it was sent");
        record head = {0, each.type, (int16_t)each.memory.ndim, each.is_tensor};
        size_t numbers = (size_t)head.ndim * sizeof(int64_t);
        HR_TRY(put_in_slab(writer, old, &each.memory, &head.offset, err));
        HR_TRY(hr_bytes_append(&self->records, &head, sizeof head, err));
        HR_TRY(hr_bytes_append(&self->records, each.memory.shape, numbers, err));
        HR_TRY(hr_bytes_append(&self->records, each.memory.strides, numbers, err));
    }
    return HR_OK;
}

/* pieces: a list of bytes. */
static hr_status write_pickle(PyObject *pieces, hr_writer *writer, hr_span *span, hr_error *err) {
    span->size = 0;
    for (Py_ssize_t i = 0; i < PyList_Size(pieces); i++)
        span->size += (size_t)PyBytes_Size(PyList_GetItem(pieces, i));
    HR_TRY(hr_writer_reserve(writer, span->size, &span->offset, err));
    char *to = hr_writer_memory(writer, span->offset);
    for (Py_ssize_t i = 0; i < PyList_Size(pieces); i++) {
        PyObject *piece = PyList_GetItem(pieces, i);
        size_t size = (size_t)PyBytes_Size(piece);
        memcpy(to, PyBytes_AsString(piece), size);
        to += size;
    }
    return HR_OK;
}

static hr_status write_batch(packer *self, PyObject *pieces, hr_writer *writer, hr_error *err) {
    root head = {.count = (size_t)PyList_Size(self->arrays)};
    HR_TRY(write_arrays(self, writer, err));
    HR_TRY(write_pickle(pieces, writer, &head.pickle, err));
    HR_TRY(hr_writer_put(writer, self->records.data, self->records.size, &head.records, err));
    return hr_writer_put(writer, &head, sizeof head, &writer->outcome.root, err);
}

int pack(PyObject *pair, PyObject *batch, hr_writer *writer) {
    packer *self = (packer *)PyTuple_GetItem(pair, 0);
    PyObject *pieces =
        PyObject_CallMethodObjArgs(PyTuple_GetItem(pair, 1), self->state->dump, batch, NULL);
    hr_error err;
    hr_status status = pieces ? write_batch(self, pieces, writer, &err) : HR_INTERRUPTED;
    Py_XDECREF(pieces);
    PyDict_Clear(self->numbers);
    PyList_SetSlice(self->arrays, 0, PY_SSIZE_T_MAX, NULL);
    if (status != HR_OK) raise_error(self->state, status, &err);
    return status == HR_OK ? 0 : -1;
}

/* A pair: our part, and the pickler, which refers to that. So there is no cycle. */
PyObject *new_packer(module_state *state) {
    packer *self = (packer *)PyType_GenericAlloc((PyTypeObject *)state->packer_type, 0);
    if (!self) return NULL;
    self->state = state;
    self->arrays = PyList_New(0);
    self->numbers = PyDict_New();
    PyObject *pickler = self->arrays && self->numbers
                            ? PyObject_CallMethod(state->pickling, "BatchWriter", "O", self)
                            : NULL;
    return Py_BuildValue("NN", self, pickler);
}

static PyObject *unpack_array(module_state *state, hr_iter *iter, hr_job *job, const record *from) {
    array out;
    out.is_tensor = from->is_tensor;
    out.type = from->type;
    out.memory.item_size = from->type.bits / 8;
    out.memory.ndim = from->ndim;
    for (int d = 0; d < from->ndim; d++) {
        out.memory.shape[d] = from->numbers[d];
        out.memory.strides[d] = from->numbers[from->ndim + d];
    }
    out.memory.data = job->slab->memory.base + from->offset;
    if (is_better_copied(&out)) return copy_array(state, &out);
    hr_error err;
    hr_status status = hr_iter_lend(iter, job, &err);
    if (status != HR_OK) return raise_error(state, status, &err);
    return new_array(state, &out, job->slab);
}

PyObject *unpack(module_state *state, hr_iter *iter, hr_job *job) {
    const char *base = job->slab->memory.base;
    const root *head = (const root *)(base + hr_outcome_of(job->slab)->root.offset);
    const record *next = (const record *)(base + head->records.offset);
    PyObject *arrays = PyList_New(0);
    for (size_t i = 0; arrays && i < head->count; i++) {
        PyObject *each = unpack_array(state, iter, job, next);
        if (!each || PyList_Append(arrays, each) < 0) Py_CLEAR(arrays);
        Py_XDECREF(each);
        next = (const record *)(next->numbers + 2 * (ptrdiff_t)next->ndim);
    }
    if (!arrays) return NULL;
    PyObject *pickle =
        PyBytes_FromStringAndSize(base + head->pickle.offset, (Py_ssize_t)head->pickle.size);
    PyObject *batch =
        pickle ? PyObject_CallMethodObjArgs(state->pickling, state->load, pickle, arrays, NULL)
               : NULL;
    Py_XDECREF(pickle);
    Py_DECREF(arrays);
    return batch;
}

static void packer_dealloc(PyObject *object) {
    packer *self = (packer *)object;
    Py_XDECREF(self->arrays);
    Py_XDECREF(self->numbers);
    hr_bytes_free(&self->records);
    free_instance(object);
}

static PyMethodDef methods[] = {{"number", packer_number, METH_O, NULL}, {0}};

static PyType_Slot slots[] = {{Py_tp_dealloc, packer_dealloc}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec packer_spec = {"headrace._core.Packer", sizeof(packer), 0,
                           Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
