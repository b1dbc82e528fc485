/* A hash of a value's plain data, at a bounded cost, to detect later changes.
 *
 * Costs are counted in words that are read in sequence. What does not fit a budget is sampled, at
 * the same positions each time. No Python code runs, and the items of a container are only read: a
 * write to their reference counts would copy pages that forked workers share with us. */
#include "array.h"

#include "base/random.h"
#include "host/process.h"

#include <string.h>

enum {
    ITEM_COST = 256, /* of looking into an object, which is likely to miss the cache */
    PIECE_COST = 128,
    PIECE = 64, /* bytes of an array that are sampled together */
    MOST_FILE_PIECES = 16,
    MOST_CHARACTERS = 256,
    MOST_DEPTH = 16,
    MOST_OBJECTS = 128,
};

/* An object that is looked at after the containers, since doing so might change them. */
typedef struct deferred {
    PyObject *object; /* owned */
    int64_t budget;
} deferred;

typedef struct walk {
    module_state *state;
    PyObject *mappings; /* a bytearray of hr_mapping, which is filled when it is first needed */
    uint64_t hash;
    int64_t spent;
    int64_t position; /* in the outermost container */
    hr_bytes arrays;  /* of deferred */
    struct {
        PyObject *object; /* owned */
        int64_t position;
    } objects[MOST_OBJECTS];
    int n_objects;
    bool lacks_memory;
} walk;

static inline uint64_t combine(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ hash >> 29;
}

static void add(walk *self, uint64_t word) {
    self->hash = combine(self->hash, word);
}

static void add_bytes(walk *self, const char *data, size_t size) {
    uint64_t lanes[PIECE / 8] = {0}; /* independent, so that their multiplications overlap */
    uint64_t words[PIECE / 8];
    size_t at = 0;
    for (; at + PIECE <= size; at += PIECE) {
        memcpy(words, data + at, PIECE);
        for (int i = 0; i < PIECE / 8; i++) lanes[i] = combine(lanes[i], words[i]);
    }
    for (int i = 0; at && i < PIECE / 8; i++) add(self, lanes[i]);
    for (; at < size; at += 8) {
        words[0] = 0;
        memcpy(words, data + at, size - at < 8 ? size - at : 8);
        add(self, words[0]);
    }
    self->spent += (int64_t)(size / 8);
}

/* One of `count` equal parts of `size` has each sample, so that no period of the data hides it. */
static size_t sample_position(size_t number, size_t count, size_t size) {
    size_t part = size / count;
    return number * part + hr_mix(number) % part;
}

static void add_memory(walk *self, const char *data, size_t size, hr_memory_kind kind,
                       int64_t budget) {
    add(self, size);
    if (kind == HR_MEMORY_PRIVATE && size / 8 <= (size_t)budget + PIECE) {
        add_bytes(self, data, size);
        return;
    }
    add(self, (uintptr_t)data);
    if (kind == HR_MEMORY_SHARED_OR_READ_ONLY) return;
    size_t length = size < PIECE ? size : PIECE;
    size_t count = kind == HR_MEMORY_PRIVATE ? (size_t)budget / PIECE_COST + 1 : MOST_FILE_PIECES;
    if (count > size - length) count = 1;
    for (size_t i = 0; i < count; i++) {
        const char *piece = data + sample_position(i, count, size - length + 1);
        char copy[PIECE];
        if (kind == HR_MEMORY_PRIVATE)
            add_bytes(self, piece, length);
        else if (hr_os_read_memory(copy, piece, length))
            add_bytes(self, copy, length);
        self->spent += PIECE_COST;
    }
}

static void add_string(walk *self, PyObject *string) {
    Py_ssize_t length = PyUnicode_GetLength(string);
    add(self, (uint64_t)length);
    if (length > MOST_CHARACTERS) add(self, (uintptr_t)string);
    Py_ssize_t step = length / (MOST_CHARACTERS + 1) + 1;
    for (Py_ssize_t i = 0; i < length; i += step) add(self, PyUnicode_ReadChar(string, i));
}

static void add_value(walk *self, PyObject *value, int64_t budget, int depth);

/* The items of one container. If it is too long for its budget, the addresses of the items stand
 * for their values, and a sample of them is looked into as well. */
typedef struct items {
    walk *walk;
    int depth;
    int64_t left;
    int64_t position;
    int64_t step;   /* between the items that are looked into */
    int64_t budget; /* for each of those */
    int64_t next;
} items;

static items begin_items(walk *self, int64_t count, int64_t budget, int depth) {
    add(self, (uint64_t)count);
    items all = {self, depth, count, 0, 1, count ? budget / count : 0, 0};
    if (all.budget >= ITEM_COST) return all;
    all.budget = budget / 2 < 16L * ITEM_COST ? budget / 2 : 16L * ITEM_COST;
    int64_t samples = all.budget >= ITEM_COST ? budget / all.budget : 0;
    all.step = samples ? (count / samples + 1) | 1 : 0; /* odd, to meet a dict's values too */
    all.next = samples ? 0 : -1;
    return all;
}

static int add_item(PyObject *item, void *context) {
    items *all = context;
    if (all->left-- <= 0) return 1;
    walk *self = all->walk;
    self->spent++;
    if (all->step != 1) add(self, (uintptr_t)item);
    if (all->position == all->next) {
        if (all->depth == 0) self->position = all->position;
        all->next += all->step;
        add_value(self, item, all->budget, all->depth + 1);
    }
    all->position++;
    return 0;
}

/* get: gives a borrowed item. The longest sequences have only some of their addresses read. */
static void add_sequence(walk *self, PyObject *sequence, PyObject *(*get)(PyObject *, Py_ssize_t),
                         int64_t budget, int depth) {
    Py_ssize_t length = Py_SIZE(sequence);
    Py_ssize_t step = length / (2 * budget + PIECE) + 1;
    add(self, (uint64_t)length);
    items all = begin_items(self, (length + step - 1) / step, budget, depth);
    for (Py_ssize_t i = 0; i < length; i += step) add_item(get(sequence, i), &all);
}

/* most: of its entries, the oldest first; negative for all. */
static void add_dict(walk *self, PyObject *dict, Py_ssize_t most, int64_t budget, int depth) {
    Py_ssize_t count = most >= 0 && most < PyDict_Size(dict) ? most : PyDict_Size(dict);
    add(self, (uint64_t)count);
    if (count > budget / 4 + PIECE) count = budget / 4 + PIECE;
    items all = begin_items(self, 2 * count, budget, depth);
    PyObject *key;
    PyObject *value;
    for (Py_ssize_t at = 0; all.left > 0 && PyDict_Next(dict, &at, &key, &value);) {
        add_item(key, &all);
        add_item(value, &all);
    }
}

/* For a set or a deque, whose items can be borrowed only as the garbage collector does. */
static void add_traversed(walk *self, PyObject *container, PyTypeObject *type, int64_t budget,
                          int depth) {
    Py_ssize_t count = ((lenfunc)PyType_GetSlot(type, Py_sq_length))(container);
    add(self, (uint64_t)count);
    items all = begin_items(self, count < budget / 2 ? count + 1 : budget / 2, budget, depth);
    ((traverseproc)PyType_GetSlot(type, Py_tp_traverse))(container, add_item, &all);
}

static bool add_container(walk *self, PyObject *value, int64_t budget, int depth) {
    PyTypeObject *deque = (PyTypeObject *)self->state->deque_type;
    if (PyList_Check(value))
        add_sequence(self, value, PyList_GetItem, budget, depth);
    else if (PyTuple_Check(value))
        add_sequence(self, value, PyTuple_GetItem, budget, depth);
    else if (PyDict_Check(value))
        add_dict(self, value, -1, budget, depth);
    else if (PyAnySet_Check(value))
        add_traversed(self, value, &PySet_Type, budget, depth);
    else if (PyObject_TypeCheck(value, deque))
        add_traversed(self, value, deque, budget, depth);
    else
        return false;
    return true;
}

static bool add_scalar(walk *self, PyObject *value, int64_t budget) {
    if (PyLong_Check(value)) {
        add(self, PyLong_AsUnsignedLongLongMask(value));
    } else if (PyUnicode_Check(value)) {
        add_string(self, value);
    } else if (PyBytes_Check(value)) {
        add_memory(self, PyBytes_AsString(value), (size_t)PyBytes_Size(value), HR_MEMORY_PRIVATE,
                   budget / 16);
    } else if (PyFloat_Check(value)) {
        double number = PyFloat_AsDouble(value);
        add_bytes(self, (const char *)&number, sizeof number);
    } else {
        return value == Py_None;
    }
    return true;
}

/* The buffer of a class that is written in Python may be a method. */
static bool has_native_buffer(PyObject *value) {
    return PyObject_CheckBuffer(value) &&
           (PyType_GetFlags(Py_TYPE(value)) & Py_TPFLAGS_IMMUTABLETYPE);
}

static void add_value(walk *self, PyObject *value, int64_t budget, int depth) {
    self->spent += ITEM_COST;
    add(self, (uintptr_t)Py_TYPE(value));
    if (depth > MOST_DEPTH || add_scalar(self, value, budget)) return;
    if (add_container(self, value, budget, depth)) return;
    if (is_any_array(self->state, value) || has_native_buffer(value)) {
        deferred *values = hr_bytes_extend(&self->arrays, sizeof *values);
        if (values) *values = (deferred){Py_NewRef(value), budget};
        self->lacks_memory |= !values;
        return;
    }
    add(self, (uintptr_t)value);
    if (self->n_objects == MOST_OBJECTS) return;
    self->objects[self->n_objects].object = Py_NewRef(value);
    self->objects[self->n_objects++].position = self->position;
}

static hr_memory_kind kind_of_memory(walk *self, const void *address) {
    if (PyByteArray_Size(self->mappings) == 0) {
        hr_bytes list = {0};
        if (hr_mappings_list(&list, NULL) == HR_OK && list.size &&
            PyByteArray_Resize(self->mappings, (Py_ssize_t)list.size) == 0)
            memcpy(PyByteArray_AsString(self->mappings), list.data, list.size);
        else
            self->lacks_memory = true;
        hr_bytes_free(&list);
    }
    return hr_mappings_find((const hr_mapping *)PyByteArray_AsString(self->mappings),
                            (size_t)PyByteArray_Size(self->mappings) / sizeof(hr_mapping), address);
}

/* Torch counts the writes to a tensor, and so knows of those that a sample misses. */
static void add_version(walk *self, PyObject *tensor) {
    PyObject *version = PyObject_GetAttrString(tensor, "_version");
    if (version) add(self, PyLong_AsUnsignedLongLongMask(version));
    Py_XDECREF(version);
}

static void add_elements(walk *self, PyObject *values, const hr_strided *memory, int64_t budget) {
    const char *first = memory->data;
    size_t extent = memory->item_size;
    for (int d = 0; d < memory->ndim; d++) {
        add(self, (uint64_t)memory->shape[d]);
        add(self, (uint64_t)memory->strides[d]);
        int64_t reach = (memory->shape[d] - 1) * memory->strides[d];
        if (reach < 0) first += reach;
        extent += (size_t)(reach < 0 ? -reach : reach);
    }
    if (hr_strided_size(memory) == 0) return;
    add(self, (uint64_t)(memory->data - first));
    hr_memory_kind kind = has_own_memory(values) ? HR_MEMORY_PRIVATE : kind_of_memory(self, first);
    add_memory(self, first, extent, kind, budget);
    bool is_sampled = kind == HR_MEMORY_PRIVATE_FILE || extent / 8 > (size_t)budget;
    if (is_sampled && kind != HR_MEMORY_SHARED_OR_READ_ONLY &&
        (PyObject *)Py_TYPE(values) == self->state->tensor_type)
        add_version(self, values);
}

static void add_array(walk *self, PyObject *values, int64_t budget) {
    hr_strided memory;
    Py_buffer view;
    if (read_memory(self->state, values, &memory)) {
        add_elements(self, values, &memory, budget);
    } else if (has_native_buffer(values) && PyObject_GetBuffer(values, &view, PyBUF_SIMPLE) == 0) {
        memory = (hr_strided){.data = view.buf, .item_size = (size_t)view.len};
        add_elements(self, values, &memory, budget);
        PyBuffer_Release(&view);
    } else {
        add(self, (uintptr_t)values);
    }
    PyErr_Clear();
}

/* Looks at what was put off, and gives up the references to it. */
static PyObject *finish_walk(walk *self) {
    const deferred *arrays = (const deferred *)self->arrays.data;
    for (size_t i = 0; i < self->arrays.size / sizeof *arrays; i++) {
        add_array(self, arrays[i].object, arrays[i].budget);
        Py_DECREF(arrays[i].object);
    }
    hr_bytes_free(&self->arrays);
    PyObject *objects = self->lacks_memory ? PyErr_NoMemory() : PyList_New(0);
    for (int i = 0; i < self->n_objects; i++) {
        PyObject *pair = objects ? Py_BuildValue("LO", (long long)self->objects[i].position,
                                                 self->objects[i].object)
                                 : NULL;
        if (!pair || PyList_Append(objects, pair) < 0) Py_CLEAR(objects);
        Py_XDECREF(pair);
        Py_DECREF(self->objects[i].object);
    }
    return Py_BuildValue("KLN", (unsigned long long)self->hash, (long long)self->spent, objects);
}

PyObject *take_fingerprint(PyObject *module, PyObject *arguments) {
    walk self = {.state = PyModule_GetState(module), .position = -1};
    PyObject *value;
    long long budget;
    Py_ssize_t most_entries;
    if (!PyArg_ParseTuple(arguments, "OLnY", &value, &budget, &most_entries, &self.mappings) ||
        find_torch(self.state, false) < 0)
        return NULL;
    if (PyDict_Check(value))
        add_dict(&self, value, most_entries, budget, 0);
    else
        add_value(&self, value, budget, 0);
    return finish_walk(&self);
}
