#include "array.h"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

#include <stdlib.h>
#include <string.h>

static const char LEASE[] = "headrace.lease";

static const struct {
    int number;
    char kind;
    dl_type type;
} numpy_types[] = {
    {NPY_FLOAT32, 'f', {DL_FLOAT, 32, 1}},     {NPY_INT64, 'i', {DL_INT, 64, 1}},
    {NPY_UINT8, 'u', {DL_UINT, 8, 1}},         {NPY_FLOAT64, 'f', {DL_FLOAT, 64, 1}},
    {NPY_INT32, 'i', {DL_INT, 32, 1}},         {NPY_BOOL, 'b', {DL_BOOL, 8, 1}},
    {NPY_FLOAT16, 'f', {DL_FLOAT, 16, 1}},     {NPY_INT16, 'i', {DL_INT, 16, 1}},
    {NPY_INT8, 'i', {DL_INT, 8, 1}},           {NPY_UINT16, 'u', {DL_UINT, 16, 1}},
    {NPY_UINT32, 'u', {DL_UINT, 32, 1}},       {NPY_UINT64, 'u', {DL_UINT, 64, 1}},
    {NPY_COMPLEX64, 'c', {DL_COMPLEX, 64, 1}}, {NPY_COMPLEX128, 'c', {DL_COMPLEX, 128, 1}},
};

enum {
    N_NUMPY_TYPES = sizeof numpy_types / sizeof *numpy_types,
};

int import_numpy(void) {
    return _import_array();
}

static const dl_exchange *find_exchange(PyObject *tensor_type) {
    PyObject *capsule = PyObject_GetAttrString(tensor_type, "__dlpack_c_exchange_api__");
    const dl_exchange *exchange =
        capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    Py_XDECREF(capsule); /* the table is static */
    PyErr_Clear();
    return exchange && exchange->major == DL_MAJOR_VERSION && exchange->describe ? exchange : NULL;
}

int find_torch(module_state *state, bool import) {
    if (state->tensor_type) return 0;
    if (!import && !PyDict_GetItemString(PyImport_GetModuleDict(), "torch._C")) return 0;
    PyObject *torch = PyImport_ImportModule("torch");
    PyObject *native = torch ? PyObject_GetAttrString(torch, "_C") : NULL;
    PyObject *to = native ? PyObject_GetAttrString(native, "_to_dlpack") : NULL;
    PyObject *from = to ? PyObject_GetAttrString(native, "_from_dlpack") : NULL;
    PyObject *type = from ? PyObject_GetAttrString(torch, "Tensor") : NULL;
    PyObject *storage_of = type ? PyObject_GetAttrString(type, "untyped_storage") : NULL;
    if (storage_of && !state->tensor_type) { /* the import may have let another thread be first */
        state->storage_of = Py_NewRef(storage_of);
        state->exchange = find_exchange(type);
        state->to_dlpack = Py_NewRef(to);
        state->from_dlpack = Py_NewRef(from);
        state->tensor_type = Py_NewRef(type);
    }
    Py_XDECREF(storage_of);
    Py_XDECREF(type);
    Py_XDECREF(from);
    Py_XDECREF(to);
    Py_XDECREF(native);
    Py_XDECREF(torch);
    return state->tensor_type ? 0 : -1;
}

static bool read_numpy_type(PyArray_Descr *descriptor, dl_type *type) {
    if (descriptor->type_num >= NPY_USERDEF || !PyArray_ISNBO(descriptor->byteorder)) return false;
    npy_intp bits = 8 * PyDataType_ELSIZE(descriptor);
    for (int i = 0; i < N_NUMPY_TYPES; i++) {
        *type = numpy_types[i].type;
        if (numpy_types[i].kind == descriptor->kind && type->bits == bits) return true;
    }
    return false;
}

static int numpy_number(dl_type type) {
    for (int i = 0; i < N_NUMPY_TYPES; i++)
        if (same_type(numpy_types[i].type, type)) return numpy_types[i].number;
    return NPY_NOTYPE;
}

static bool read_ndarray_memory(PyArrayObject *object, hr_strided *memory) {
    memory->ndim = PyArray_NDIM(object);
    if (memory->ndim >= HR_MAX_DIMS) return false;
    memory->data = PyArray_DATA(object);
    memory->item_size = (size_t)PyArray_ITEMSIZE(object);
    for (int d = 0; d < memory->ndim; d++) {
        memory->shape[d] = PyArray_DIM(object, d);
        memory->strides[d] = PyArray_STRIDE(object, d);
    }
    return true;
}

static bool read_ndarray(PyArrayObject *object, array *out) {
    out->is_tensor = false;
    return read_numpy_type(PyArray_DESCR(object), &out->type) &&
           read_ndarray_memory(object, &out->memory);
}

static bool read_dl_tensor(const dl_tensor *tensor, array *out) {
    hr_strided *memory = &out->memory;
    if (tensor->device_type != DL_CPU || tensor->ndim < 0 || tensor->ndim >= HR_MAX_DIMS ||
        tensor->type.bits % 8 || tensor->type.lanes != 1)
        return false;
    out->is_tensor = true;
    out->type = tensor->type;
    memory->item_size = tensor->type.bits / 8;
    memory->ndim = tensor->ndim;
    for (int d = 0; d < memory->ndim; d++) memory->shape[d] = tensor->shape[d];
    make_contiguous(memory);
    for (int d = 0; tensor->strides && d < memory->ndim; d++)
        memory->strides[d] = tensor->strides[d] * (int64_t)memory->item_size;
    memory->data = tensor->data ? (const char *)tensor->data + tensor->byte_offset : NULL;
    return memory->data || hr_strided_size(memory) == 0;
}

static bool describe_tensor(module_state *state, PyObject *object, array *out) {
    dl_tensor tensor;
    if (state->exchange)
        return state->exchange->describe(object, &tensor) == 0 && read_dl_tensor(&tensor, out);
    PyObject *capsule = PyObject_CallFunctionObjArgs(state->to_dlpack, object, NULL);
    const dl_managed *managed = capsule ? PyCapsule_GetPointer(capsule, "dltensor") : NULL;
    bool described = managed && read_dl_tensor(&managed->tensor, out);
    Py_XDECREF(capsule);
    return described;
}

/* answer: taken. */
static bool is_false(PyObject *answer) {
    Py_XDECREF(answer);
    return answer == Py_False;
}

static bool read_tensor(module_state *state, PyObject *object, array *out) {
    bool is_plain = describe_tensor(state, object, out);
    if (is_plain && out->type.code > DL_UINT && out->type.code != DL_BOOL)
        is_plain = is_false(PyObject_GetAttr(object, state->requires_grad)) &&
                   is_false(PyObject_CallMethodObjArgs(object, state->is_neg, NULL)) &&
                   (out->type.code != DL_COMPLEX ||
                    is_false(PyObject_CallMethodObjArgs(object, state->is_conj, NULL)));
    if (!is_plain) PyErr_Clear();
    return is_plain;
}

bool read_array(module_state *state, PyObject *object, array *out) {
    if (PyArray_CheckExact(object)) return read_ndarray((PyArrayObject *)object, out);
    return (PyObject *)Py_TYPE(object) == state->tensor_type && read_tensor(state, object, out);
}

bool is_any_array(module_state *state, PyObject *object) {
    return PyArray_Check(object) ||
           (state->tensor_type && PyObject_TypeCheck(object, (PyTypeObject *)state->tensor_type));
}

bool read_memory(module_state *state, PyObject *object, hr_strided *out) {
    if (PyArray_Check(object)) return read_ndarray_memory((PyArrayObject *)object, out);
    array tensor;
    bool described = is_any_array(state, object) && describe_tensor(state, object, &tensor);
    if (described)
        *out = tensor.memory;
    else
        PyErr_Clear();
    return described;
}

bool has_own_memory(PyObject *object) {
    for (; object && PyArray_Check(object); object = PyArray_BASE((PyArrayObject *)object))
        if (PyArray_CHKFLAGS((PyArrayObject *)object, NPY_ARRAY_OWNDATA)) return true;
    return object && (PyByteArray_Check(object) || PyArray_IsScalar(object, Generic));
}

bool read_scalar_type(PyObject *object, dl_type *type) {
    if (!PyArray_IsScalar(object, Number) && !PyArray_IsScalar(object, Bool)) return false;
    PyArray_Descr *descriptor = PyArray_DescrFromScalar(object);
    bool known =
        descriptor && descriptor->typeobj == Py_TYPE(object) && read_numpy_type(descriptor, type);
    Py_XDECREF((PyObject *)descriptor);
    return known;
}

void read_scalar(PyObject *scalar, void *value) {
    PyArray_ScalarAsCtype(scalar, value);
}

bool is_numpy_int64(PyObject *object) {
    return Py_IS_TYPE(object, &PyInt64ArrType_Type);
}

PyObject *new_numpy_int64(int64_t value) {
    PyArray_Descr *descriptor = PyArray_DescrFromType(NPY_INT64);
    PyObject *scalar = PyArray_Scalar(&value, descriptor, NULL);
    Py_DECREF((PyObject *)descriptor);
    return scalar;
}

bool numpy_has_type(dl_type type) {
    return numpy_number(type) != NPY_NOTYPE;
}

void make_contiguous(hr_strided *memory) {
    int64_t stride = (int64_t)memory->item_size;
    for (int d = memory->ndim - 1; d >= 0; d--) {
        memory->strides[d] = stride;
        if (memory->shape[d]) stride *= memory->shape[d];
    }
}

static void end_lease(PyObject *capsule) {
    hr_slab_release(PyCapsule_GetPointer(capsule, LEASE));
}

static PyObject *new_ndarray(array *description, hr_slab *slab) {
    hr_strided *memory = &description->memory;
    npy_intp shape[HR_MAX_DIMS];
    npy_intp strides[HR_MAX_DIMS];
    for (int d = 0; d < memory->ndim; d++) {
        shape[d] = memory->shape[d];
        strides[d] = memory->strides[d];
    }
    PyObject *result = PyArray_NewFromDescr(
        &PyArray_Type, PyArray_DescrFromType(numpy_number(description->type)), memory->ndim, shape,
        strides, slab ? (void *)memory->data : NULL, slab ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (!result) return NULL;
    memory->data = PyArray_DATA((PyArrayObject *)result);
    if (!slab) return result;
    PyObject *lease = PyCapsule_New(slab, LEASE, end_lease);
    if (lease) hr_slab_retain(slab);
    if (!lease || PyArray_SetBaseObject((PyArrayObject *)result, lease) < 0) Py_CLEAR(result);
    return result;
}

/* One allocation for all that a tensor needs. Its deleters run on any thread, without the GIL. */
typedef struct holder {
    union {
        dl_versioned versioned;
        dl_managed managed;
    };
    hr_refs refs;
    hr_slab *slab;
    int64_t numbers[]; /* the shape and the strides; then perhaps the elements */
} holder;

static void release_holder(holder *self) {
    if (!hr_refs_drop(&self->refs)) return;
    hr_slab_release(self->slab);
    free(self);
}

static void delete_versioned(dl_versioned *self) {
    release_holder((holder *)self);
}

static void delete_managed(dl_managed *self) {
    release_holder((holder *)self);
}

static PyObject *hand_to_torch(module_state *state, holder *self, dl_tensor tensor) {
    if (state->exchange) {
        self->versioned = (dl_versioned){
            .major = DL_MAJOR_VERSION, .deleter = delete_versioned, .tensor = tensor};
        void *result;
        return state->exchange->import_managed(&self->versioned, &result) == 0 ? result : NULL;
    }
    self->managed = (dl_managed){.tensor = tensor, .deleter = delete_managed};
    PyObject *capsule = PyCapsule_New(self, "dltensor", NULL);
    PyObject *result =
        capsule ? PyObject_CallFunctionObjArgs(state->from_dlpack, capsule, NULL) : NULL;
    if (!result && (!capsule || PyCapsule_IsValid(capsule, "dltensor")))
        release_holder(self); /* not taken */
    Py_XDECREF(capsule);
    return result;
}

static void end_storage_lease(PyObject *capsule) {
    release_holder(PyCapsule_GetPointer(capsule, LEASE));
}

/* To share a tensor, torch copies its elements and gives up the old memory, which NumPy's views of
 * the tensor still use. Those keep the storage alive, and so the storage holds the memory too. */
static int tie_to_storage(module_state *state, PyObject *tensor, holder *self) {
    PyObject *storage = PyObject_CallFunctionObjArgs(state->storage_of, tensor, NULL);
    PyObject *lease = storage ? PyCapsule_New(self, LEASE, end_storage_lease) : NULL;
    if (lease) hr_refs_add(&self->refs);
    int result = lease ? PyObject_SetAttr(storage, state->lease_name, lease) : -1;
    Py_XDECREF(lease);
    Py_XDECREF(storage);
    return result;
}

static PyObject *new_tensor(module_state *state, array *description, hr_slab *slab) {
    enum {
        ALIGNMENT = 64, /* as torch's own; kernels may round differently with less */
    };
    if (find_torch(state, true) < 0) return NULL;
    hr_strided *memory = &description->memory;
    int ndim = memory->ndim;
    size_t head = sizeof(holder) + 2 * (size_t)ndim * sizeof(int64_t);
    holder *self = malloc(head + (slab ? 0 : hr_strided_size(memory) + ALIGNMENT));
    if (!self) return PyErr_NoMemory();
    self->refs = 1;
    self->slab = slab ? hr_slab_retain(slab) : NULL;
    if (!slab) memory->data = (char *)self + head + -((uintptr_t)self + head) % ALIGNMENT;
    for (int d = 0; d < ndim; d++) {
        self->numbers[d] = memory->shape[d];
        self->numbers[ndim + d] = memory->strides[d] / (int64_t)memory->item_size;
    }
    dl_tensor tensor = {
        .data = (void *)memory->data,
        .device_type = DL_CPU,
        .ndim = ndim,
        .type = description->type,
        .shape = self->numbers,
        .strides = self->numbers + ndim,
    };
    PyObject *result = hand_to_torch(state, self, tensor);
    if (result && tie_to_storage(state, result, self) < 0) Py_CLEAR(result);
    return result;
}

PyObject *new_array(module_state *state, array *description, hr_slab *slab) {
    return description->is_tensor ? new_tensor(state, description, slab)
                                  : new_ndarray(description, slab);
}

PyObject *copy_array(module_state *state, array *description) {
    const char *elements = description->memory.data;
    size_t size = hr_strided_size(&description->memory);
    PyObject *copy = new_array(state, description, NULL);
    if (copy && size) memcpy((char *)description->memory.data, elements, size);
    return copy;
}

bool is_plain_array(const module_state *state, PyObject *object) {
    if (PyArray_CheckExact(object)) return PyArray_NDIM((PyArrayObject *)object) <= HR_MAX_DIMS;
    return (PyObject *)Py_TYPE(object) == state->tensor_type;
}

static PyObject *split_ndarray(PyArrayObject *whole, const int64_t *offsets, Py_ssize_t count) {
    npy_intp shape[HR_MAX_DIMS];
    int ndim = PyArray_NDIM(whole);
    memcpy(shape, PyArray_DIMS(whole), (size_t)ndim * sizeof *shape);
    PyObject *parts = PyList_New(count);
    for (Py_ssize_t i = 0; parts && i < count; i++) {
        shape[0] = offsets[i + 1] - offsets[i];
        PyObject *part = PyArray_NewFromDescr(
            &PyArray_Type, (PyArray_Descr *)Py_NewRef((PyObject *)PyArray_DESCR(whole)), ndim,
            shape, PyArray_STRIDES(whole),
            PyArray_BYTES(whole) + offsets[i] * PyArray_STRIDE(whole, 0),
            PyArray_FLAGS(whole) & NPY_ARRAY_WRITEABLE, NULL);
        if (!part || PyList_SetItem(parts, i, part) < 0 ||
            PyArray_SetBaseObject((PyArrayObject *)part, Py_NewRef((PyObject *)whole)) < 0)
            Py_CLEAR(parts);
    }
    return parts;
}

/* The "unsafe" parts share the storage, but autograd takes each for a tensor of its own. That is
 * right, because they do not overlap and nobody else has the whole. */
static PyObject *split_tensor(PyObject *whole, const int64_t *offsets, Py_ssize_t count) {
    PyObject *sizes = PyList_New(count);
    for (Py_ssize_t i = 0; sizes && i < count; i++) {
        PyObject *size = PyLong_FromLongLong(offsets[i + 1] - offsets[i]);
        if (!size || PyList_SetItem(sizes, i, size) < 0) Py_CLEAR(sizes);
    }
    PyObject *parts = PyObject_CallMethod(whole, "unsafe_split_with_sizes", "(N)", sizes);
    PyObject *list = parts ? PySequence_List(parts) : NULL;
    Py_XDECREF(parts);
    return list;
}

PyObject *split_array(PyObject *whole, const int64_t *offsets, Py_ssize_t count) {
    if (PyArray_CheckExact(whole)) return split_ndarray((PyArrayObject *)whole, offsets, count);
    return split_tensor(whole, offsets, count);
}
