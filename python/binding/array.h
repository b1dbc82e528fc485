/* Reading and making NumPy arrays and torch tensors, without linking to either library. */
#ifndef HR_BINDING_ARRAY_H
#define HR_BINDING_ARRAY_H

#include "module.h"

#include "base/copy.h"

enum {
    /* An array up to this size gets memory of its own, so that keeping it holds no slab. */
    SMALL_ARRAY = 32 << 10,
};

typedef struct array {
    bool is_tensor;
    dl_type type;
    hr_strided memory;
} array;

int import_numpy(void);

/* Looks up torch's tensor type if torch has been imported. With `import`, imports torch first. */
int find_torch(module_state *state, bool import);

/* True for exactly an ndarray or a Tensor whose values are simply the numbers in its memory: not
 * for subclasses, other devices, sparse or lazily negated tensors, or those that need gradients.
 * `out` is valid while the object is unchanged. Never fails. */
bool read_array(module_state *state, PyObject *object, array *out);

/* True for any ndarray or Tensor, those of subclasses included. */
bool is_any_array(module_state *state, PyObject *object);

/* Finds an array's memory, whatever its type. False if the memory is not in this process. Never
 * fails. */
bool read_memory(module_state *state, PyObject *object, hr_strided *out);

/* True if it is known that Python or NumPy has allocated its elements. */
bool has_own_memory(PyObject *object);

/* True for a NumPy scalar of a type that read_array would accept. */
bool read_scalar_type(PyObject *object, dl_type *type);
void read_scalar(PyObject *scalar, void *value);

bool is_numpy_int64(PyObject *object);
PyObject *new_numpy_int64(int64_t value);

bool numpy_has_type(dl_type type);

/* Sets the strides of a row-major array. */
void make_contiguous(hr_strided *memory);

/* A new array or tensor. With a slab it is a view of description->memory.data and takes a lease;
 * without a slab it gets new, uninitialised memory, and `data` is set to that. It must be dense. */
PyObject *new_array(module_state *state, array *description, hr_slab *slab);

/* Whether an array in a slab should get memory of its own, and not be a view. */
static inline bool is_better_copied(const array *description) {
    return hr_strided_size(&description->memory) <= SMALL_ARRAY || hr_slabs_are_scarce();
}

/* A new array or tensor with a copy of a dense one's elements. */
PyObject *copy_array(module_state *state, array *description);

/* True for exactly an ndarray or a Tensor that split_array accepts. */
bool is_plain_array(const module_state *state, PyObject *object);

/* A list of views that divide such an array along its first dimension.
 * offsets: count + 1, which rise from 0 to its length. */
PyObject *split_array(PyObject *whole, const int64_t *offsets, Py_ssize_t count);

static inline dl_type dl_type_of(hr_type type) {
    uint8_t code = hr_types[type].kind == 'i' ? DL_INT : DL_UINT;
    if (hr_types[type].kind == 'f') code = type == HR_BFLOAT16 ? DL_BFLOAT : DL_FLOAT;
    return (dl_type){type == HR_BOOL ? DL_BOOL : code, (uint8_t)(8 * hr_types[type].size), 1};
}

static inline bool same_type(dl_type a, dl_type b) {
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

#endif
