#include "digests.h"

#include "array.h"

#include "base/random.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SLOTS = 9, /* the whole item, then its fields; the last slot takes all the remaining ones */
    SKETCH = 16,
    MOST_ENTRIES = 64,
    MOST_DEPTH = 8,
    MOST_VALUES = 128, /* that are read of one field */
    LIST_SAMPLES = 16,
    ARRAY_SAMPLES = 64,
    TEXT_WORDS = 128,
    COSTLY_EVERY = 4, /* items, for the values that only their repr describes */
};

/* The layout is that of SUMMARY in _order/item_digests.py. */
typedef struct summary {
    uint64_t count;
    uint64_t total;   /* of the digests, in any order */
    uint64_t repeats; /* digests that were among the least already */
    uint64_t may_vary;
    uint64_t n_least;
    uint64_t least[SKETCH]; /* distinct, in rising order */
} summary;

typedef struct digests {
    PyObject_HEAD
    module_state *state;
    PyObject *outline; /* gives plain values for an object of another type */
    int slots;         /* in use */
    long pid;
    uint64_t sums[SLOTS]; /* of all items in their order */
    uint64_t latest[SLOTS];
    summary summaries[SLOTS];
    uint64_t awaited[SLOTS];
    bool is_awaiting;
} digests;

/* The reading of one field. */
typedef struct walk {
    digests *owner;
    bool is_costly;
    int values_left;
    bool may_vary; /* from run to run, for the same row: it has floats, or is the process's id */
} walk;

typedef struct entry {
    uint64_t key;
    uint64_t digest;
    bool may_vary;
} entry;

static uint64_t digest_of(walk *by, PyObject *value, int depth);

static uint64_t word_at(const char *data, size_t size) {
    uint64_t word = 0;
    memcpy(&word, data, size < sizeof word ? size : sizeof word);
    return word;
}

static uint64_t of_text(const char *text, Py_ssize_t length) {
    size_t size = text ? (size_t)length : 0;
    size_t step = 8 * (1 + size / (8 * (size_t)TEXT_WORDS));
    uint64_t digest = size;
    for (size_t at = 0; at < size; at += step)
        digest = hr_random(digest, word_at(text + at, size - at));
    return size > 8 ? hr_random(digest, word_at(text + size - 8, 8)) : digest;
}

static uint64_t of_array(walk *by, const array *values) {
    const hr_strided *memory = &values->memory;
    by->may_vary |= values->type.code > DL_UINT && values->type.code != DL_BOOL;
    uint64_t count = hr_strided_size(memory) / memory->item_size;
    uint64_t digest = count;
    for (uint64_t i = 0; i < count && i < ARRAY_SAMPLES; i++) {
        uint64_t index = count <= ARRAY_SAMPLES || i == 0 ? i : hr_mix(i) % count;
        const char *element = memory->data;
        for (int d = memory->ndim - 1; d >= 0; d--) {
            element += (int64_t)(index % (uint64_t)memory->shape[d]) * memory->strides[d];
            index /= (uint64_t)memory->shape[d];
        }
        digest = hr_random(digest, word_at(element, memory->item_size));
    }
    return digest;
}

static uint64_t of_member(walk *by, PyObject *sequence, Py_ssize_t index, int depth) {
    PyObject *member =
        PyList_Check(sequence) ? PyList_GetItem(sequence, index) : PyTuple_GetItem(sequence, index);
    Py_XINCREF(member); /* an outline may change the list */
    uint64_t digest = member ? digest_of(by, member, depth) : 0;
    Py_XDECREF(member);
    return digest;
}

static uint64_t of_sequence(walk *by, PyObject *sequence, int depth) {
    Py_ssize_t size = PyList_Check(sequence) ? PyList_Size(sequence) : PyTuple_Size(sequence);
    uint64_t digest = (uint64_t)size;
    for (Py_ssize_t i = 0; i < size && i < LIST_SAMPLES; i++) {
        Py_ssize_t index = size <= LIST_SAMPLES ? i : i * (size - 1) / (LIST_SAMPLES - 1);
        digest = hr_random(digest, of_member(by, sequence, index, depth + 1));
    }
    return digest;
}

/* The order of a dict may follow the process's hashing of strings, so it does not count. */
static uint64_t of_dict(walk *by, PyObject *dict, int depth) {
    uint64_t digest = (uint64_t)PyDict_Size(dict);
    PyObject *values = digest <= MOST_ENTRIES ? PyDict_Values(dict) : NULL;
    int share = by->values_left / (int)(digest + 1);
    for (Py_ssize_t i = 0; values && i < PyList_Size(values); i++) {
        by->values_left = share + 1;
        digest += hr_mix(of_member(by, values, i, depth + 1));
    }
    by->values_left = share;
    Py_XDECREF(values);
    return digest;
}

static PyObject *outline_of(const walk *by, PyObject *value) {
    return PyObject_CallFunctionObjArgs(by->owner->outline, value,
                                        by->is_costly ? Py_True : Py_False, NULL);
}

/* May leave an exception set. */
static uint64_t digest_of(walk *by, PyObject *value, int depth) {
    if (value == Py_None || depth == MOST_DEPTH || by->values_left-- <= 0 || PyErr_Occurred())
        return 0;
    if (PyLong_Check(value)) {
        uint64_t number = PyLong_AsUnsignedLongLongMask(value);
        by->may_vary |= depth == 0 && number == (uint64_t)by->owner->pid;
        return number;
    }
    if (PyFloat_Check(value)) {
        by->may_vary = true;
        return word_at((const char *)&(double){PyFloat_AsDouble(value)}, sizeof(double));
    }
    Py_ssize_t size = 0;
    if (PyUnicode_Check(value)) {
        const char *text = PyUnicode_AsUTF8AndSize(value, &size);
        return of_text(text, size);
    }
    if (PyBytes_Check(value)) return of_text(PyBytes_AsString(value), PyBytes_Size(value));
    if (PyList_Check(value) || PyTuple_Check(value)) return of_sequence(by, value, depth);
    if (PyDict_Check(value)) return of_dict(by, value, depth);
    array values;
    if (read_array(by->owner->state, value, &values)) return of_array(by, &values);
    if (read_scalar_type(value, &values.type)) {
        uint64_t scalar[2] = {0};
        read_scalar(value, scalar);
        by->may_vary |= values.type.code > DL_UINT && values.type.code != DL_BOOL;
        return scalar[0];
    }
    PyObject *outline = outline_of(by, value);
    uint64_t digest = outline ? digest_of(by, outline, depth + 1) : 0;
    Py_XDECREF(outline);
    return digest;
}

static int by_key(const void *a, const void *b) {
    uint64_t first = ((const entry *)a)->key;
    uint64_t second = ((const entry *)b)->key;
    return (first > second) - (first < second);
}

static entry read_field(walk by, uint64_t key, PyObject *value) {
    uint64_t digest = digest_of(&by, value, 0);
    return (entry){key, hr_random(key, digest), by.may_vary};
}

/* Returns how many fields there are. An item that is no record is its own only field. */
static int read_fields(walk by, PyObject *item, entry fields[MOST_ENTRIES]) {
    int count = 0;
    if (PyDict_Check(item) && PyDict_Size(item) <= MOST_ENTRIES) {
        PyObject *key;
        PyObject *value;
        for (Py_ssize_t at = 0; count < MOST_ENTRIES && PyDict_Next(item, &at, &key, &value);) {
            Py_INCREF(value);
            fields[count++] = read_field(by, read_field(by, 0, key).digest, value);
            Py_DECREF(value);
        }
        qsort(fields, (size_t)count, sizeof *fields, by_key);
    } else if ((PyTuple_Check(item) || PyList_Check(item)) && PySequence_Size(item) < SLOTS) {
        for (Py_ssize_t size = PySequence_Size(item); count < size && !PyErr_Occurred(); count++) {
            PyObject *value = PySequence_GetItem(item, count);
            fields[count] = value ? read_field(by, (uint64_t)count, value) : (entry){0};
            Py_XDECREF(value);
        }
    } else {
        fields[count++] = read_field(by, 0, item);
    }
    return count;
}

static void summarise(summary *field, uint64_t digest) {
    field->count++;
    field->total += digest;
    uint64_t at = field->n_least;
    while (at && field->least[at - 1] > digest) at--;
    if (at && field->least[at - 1] == digest) {
        field->repeats++;
    } else if (at < SKETCH) {
        field->n_least += field->n_least < SKETCH;
        memmove(field->least + at + 1, field->least + at,
                (field->n_least - at - 1) * sizeof digest);
        field->least[at] = digest;
    }
}

/* Fields that may vary are left out of the comparison, unless there are no others. */
static bool is_awaited(const digests *self, const bool may_vary[SLOTS]) {
    bool is_same = false;
    for (int slot = 1; slot < self->slots; slot++) {
        if (may_vary[slot]) continue;
        is_same = self->latest[slot] == self->awaited[slot];
        if (!is_same) break;
    }
    return is_same || self->latest[0] == self->awaited[0];
}

int add_item(PyObject *object, PyObject *item, int64_t position) {
    digests *self = (digests *)object;
    walk by = {self, .is_costly = position % COSTLY_EVERY == 0, .values_left = MOST_VALUES};
    entry fields[MOST_ENTRIES];
    int count = read_fields(by, item, fields);
    /* An item that cannot be read is still a good item, and fails in the same way next time. */
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return -1;
    PyErr_Clear();

    bool may_vary[SLOTS] = {false};
    memset(self->latest, 0, sizeof self->latest);
    for (int i = 0; i < count; i++) {
        int slot = i + 1 < SLOTS ? i + 1 : SLOTS - 1;
        self->latest[0] += fields[i].digest;
        self->latest[slot] += fields[i].digest;
        may_vary[slot] |= fields[i].may_vary;
        if (slot >= self->slots) self->slots = slot + 1;
    }
    for (int slot = 0; slot <= count && slot < SLOTS; slot++) {
        self->sums[slot] = hr_random(self->sums[slot], self->latest[slot]);
        summary *field = &self->summaries[slot];
        field->may_vary = may_vary[slot] && (field->may_vary || field->count == 0);
        summarise(field, self->latest[slot]);
    }
    if (self->is_awaiting && is_awaited(self, may_vary)) self->is_awaiting = false;
    return 0;
}

static PyObject *digests_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(names)) {
    PyObject *outline;
    const char *sums;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(arguments, "Oy#", &outline, &sums, &size)) return NULL;
    digests *self = (digests *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->state = PyType_GetModuleState(type);
    self->outline = Py_NewRef(outline);
    self->pid = getpid();
    if (size == sizeof self->sums) memcpy(self->sums, sums, sizeof self->sums);
    return (PyObject *)self;
}

static PyObject *digests_sums(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyBytes_FromStringAndSize((char *)((digests *)self)->sums, SLOTS * sizeof(uint64_t));
}

static PyObject *digests_latest(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyBytes_FromStringAndSize((char *)((digests *)self)->latest, SLOTS * sizeof(uint64_t));
}

static PyObject *digests_summaries(PyObject *object, PyObject *Py_UNUSED(nothing)) {
    digests *self = (digests *)object;
    return PyBytes_FromStringAndSize((char *)self->summaries,
                                     self->slots * (Py_ssize_t)sizeof(summary));
}

static PyObject *digests_await_item(PyObject *object, PyObject *latest) {
    digests *self = (digests *)object;
    if (PyBytes_Size(latest) != sizeof self->awaited)
        return PyErr_Format(PyExc_ValueError, "that is not what latest() gives");
    memcpy(self->awaited, PyBytes_AsString(latest), sizeof self->awaited);
    self->is_awaiting = true;
    Py_RETURN_NONE;
}

static PyObject *digests_is_awaiting(PyObject *self, PyObject *Py_UNUSED(nothing)) {
    return PyBool_FromLong(((digests *)self)->is_awaiting);
}

static void digests_dealloc(PyObject *self) {
    Py_XDECREF(((digests *)self)->outline);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"await_item", digests_await_item, METH_O, NULL},
    {"is_awaiting", digests_is_awaiting, METH_NOARGS, NULL},
    {"latest", digests_latest, METH_NOARGS, NULL},
    {"summaries", digests_summaries, METH_NOARGS, NULL},
    {"sums", digests_sums, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, digests_new},
    {Py_tp_dealloc, digests_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec digests_spec = {"headrace._core.Digests", sizeof(digests), 0, Py_TPFLAGS_DEFAULT,
                            slots};
