/* Python describes a field as a dict whose keys are the members of hr_field_options. A member that
 * points to more options, such as `image`, is a dict too. The tables below list the members. */
#include "field_options.h"

#include "images.h"

#include <string.h>

typedef struct member member;

/* Stores the value at `to`, or returns false with an exception.
 * owned: a list that keeps the memory to which the options point. */
typedef bool member_reader(const member *self, PyObject *value, char *to, PyObject *owned);

struct member {
    const char *name; /* NULL at the end of a table, where `size` is that of the whole struct */
    size_t offset;
    size_t size;
    member_reader *read;
    const member *inner; /* the table for read_options */
};

static member_reader read_integer, read_integers, read_floats, read_doubles, read_text, read_texts,
    read_bytes, read_decoder, read_options, read_list;

#define MEMBER(type, name, ...)                                                                    \
    {#name, offsetof(type, name), sizeof((type){0}.name), .read = __VA_ARGS__}
#define OPTIONS(type, name, table)                                                                 \
    {#name, offsetof(type, name), .read = read_options, .inner = (table)}
#define LIST(type, name, table) {#name, offsetof(type, name), .read = read_list, .inner = (table)}
#define END(type) {.size = sizeof(type)}

static const member augmentation_members[] = {
    MEMBER(hr_augmentation, kind, read_integer),
    MEMBER(hr_augmentation, interpolation, read_integer),
    MEMBER(hr_augmentation, probability, read_doubles),
    MEMBER(hr_augmentation, brightness, read_doubles),
    MEMBER(hr_augmentation, contrast, read_doubles),
    MEMBER(hr_augmentation, saturation, read_doubles),
    MEMBER(hr_augmentation, hue, read_doubles),
    MEMBER(hr_augmentation, sigma, read_doubles),
    MEMBER(hr_augmentation, kernel_size, read_integers),
    MEMBER(hr_augmentation, threshold, read_doubles),
    MEMBER(hr_augmentation, n_ops, read_integer),
    MEMBER(hr_augmentation, magnitude, read_integer),
    MEMBER(hr_augmentation, n_bins, read_integer),
    MEMBER(hr_augmentation, fill, read_integer),
    MEMBER(hr_augmentation, scale, read_doubles),
    MEMBER(hr_augmentation, ratio, read_doubles),
    MEMBER(hr_augmentation, value, read_doubles),
    MEMBER(hr_augmentation, is_noise, read_integer),
    END(hr_augmentation),
};

static const member image_members[] = {
    MEMBER(hr_image_options, height, read_integer),
    MEMBER(hr_image_options, width, read_integer),
    MEMBER(hr_image_options, resize, read_integer),
    MEMBER(hr_image_options, crop, read_integer),
    MEMBER(hr_image_options, scale, read_doubles),
    MEMBER(hr_image_options, ratio, read_doubles),
    MEMBER(hr_image_options, mode, read_integer),
    MEMBER(hr_image_options, type, read_integer),
    MEMBER(hr_image_options, mean, read_floats),
    MEMBER(hr_image_options, std, read_floats),
    MEMBER(hr_image_options, flags, read_integer),
    MEMBER(hr_image_options, decoder, read_decoder),
    LIST(hr_image_options, augmentations, augmentation_members),
    MEMBER(hr_image_options, n_augmentations, read_integer),
    MEMBER(hr_image_options, interpolation, read_integer),
    MEMBER(hr_image_options, padding, read_integer),
    MEMBER(hr_image_options, border, read_integer),
    MEMBER(hr_image_options, fill, read_integer),
    MEMBER(hr_image_options, like, read_text),
    MEMBER(hr_image_options, raw, read_integer),
    MEMBER(hr_image_options, raw_shape, read_integers),
    END(hr_image_options),
};

static const member views_members[] = {
    LIST(hr_views_options, images, image_members),
    MEMBER(hr_views_options, n_images, read_integer),
    END(hr_views_options),
};

static const member stack_members[] = {
    MEMBER(hr_stack_options, columns, read_texts),
    MEMBER(hr_stack_options, n_columns, read_integer),
    END(hr_stack_options),
};

static const member inputs_members[] = {
    MEMBER(hr_matrix_inputs, columns, read_texts),
    MEMBER(hr_matrix_inputs, n_columns, read_integer),
    MEMBER(hr_matrix_inputs, marker, read_integer),
    END(hr_matrix_inputs),
};

static const member ranks_members[] = {
    MEMBER(hr_ranks_options, tokens, read_bytes),
    MEMBER(hr_ranks_options, scales, read_bytes),
    MEMBER(hr_ranks_options, first, read_bytes),
    MEMBER(hr_ranks_options, last, read_bytes),
    END(hr_ranks_options),
};

static const member field_members[] = {
    MEMBER(hr_field_options, path, read_text),
    MEMBER(hr_field_options, flags, read_integer),
    MEMBER(hr_field_options, type, read_integer),
    MEMBER(hr_field_options, fill, read_bytes),
    MEMBER(hr_field_options, padding, read_bytes),
    MEMBER(hr_field_options, multiple_of, read_integer),
    MEMBER(hr_field_options, max_length, read_integer),
    MEMBER(hr_field_options, mask, read_text),
    MEMBER(hr_field_options, n_categories, read_integer),
    MEMBER(hr_field_options, category_bytes, read_bytes),
    MEMBER(hr_field_options, category_offsets, read_bytes),
    MEMBER(hr_field_options, category_codes, read_bytes),
    MEMBER(hr_field_options, unknown, read_bytes),
    MEMBER(hr_field_options, width, read_integer),
    MEMBER(hr_field_options, normalize, read_doubles),
    OPTIONS(hr_field_options, image, image_members),
    OPTIONS(hr_field_options, stack, stack_members),
    OPTIONS(hr_field_options, views, views_members),
    MEMBER(hr_field_options, pad_axis, read_integer),
    MEMBER(hr_field_options, lengths, read_text),
    OPTIONS(hr_field_options, inputs, inputs_members),
    OPTIONS(hr_field_options, ranks, ranks_members),
    END(hr_field_options),
};

/* Zeroed memory that lasts as long as `owned`. Its address is also stored at `to`. */
static char *allocate(size_t size, char *to, PyObject *owned) {
    PyObject *block = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)size + 1);
    char *memory = block && PyList_Append(owned, block) == 0 ? PyByteArray_AsString(block) : NULL;
    Py_XDECREF(block);
    if (memory) memset(memory, 0, size);
    memcpy(to, (const void *)&memory, sizeof memory);
    return memory;
}

static bool read_integer(const member *self, PyObject *value, char *to, PyObject *owned) {
    (void)owned;
    return PyArg_Parse(value, self->size == sizeof(int) ? "i" : "L", to);
}

/* One number, or a tuple with one for each element of an array. */
static bool read_numbers(PyObject *value, char *to, size_t count, size_t size, const char *format) {
    for (size_t i = 0; i < count; i++) {
        PyObject *item = count == 1 ? value : PyTuple_GetItem(value, (Py_ssize_t)i);
        if (!item || !PyArg_Parse(item, format, to + i * size)) return false;
    }
    return true;
}

static bool read_integers(const member *self, PyObject *value, char *to, PyObject *owned) {
    (void)owned;
    return read_numbers(value, to, self->size / sizeof(int), sizeof(int), "i");
}

static bool read_floats(const member *self, PyObject *value, char *to, PyObject *owned) {
    (void)owned;
    return read_numbers(value, to, self->size / sizeof(float), sizeof(float), "f");
}

static bool read_doubles(const member *self, PyObject *value, char *to, PyObject *owned) {
    (void)owned;
    return read_numbers(value, to, self->size / sizeof(double), sizeof(double), "d");
}

static bool read_text(const member *self, PyObject *value, char *to, PyObject *owned) {
    (void)self;
    (void)owned;
    return PyArg_Parse(value, "s", to);
}

/* A tuple of strings. */
static bool read_texts(const member *self, PyObject *value, char *to, PyObject *owned) {
    Py_ssize_t count = PyTuple_Size(value);
    char *texts = count < 0 ? NULL : allocate((size_t)count * sizeof(char *), to, owned);
    for (Py_ssize_t i = 0; texts && i < count; i++)
        if (!read_text(self, PyTuple_GetItem(value, i), texts + (size_t)i * sizeof(char *), owned))
            return false;
    return texts;
}

static bool read_bytes(const member *self, PyObject *value, char *to, PyObject *owned) {
    (void)self;
    (void)owned;
    const char *data = PyBytes_AsString(value);
    memcpy(to, (const void *)&data, sizeof data);
    return data;
}

static bool read_decoder(const member *self, PyObject *value, char *to, PyObject *owned) {
    (void)owned;
    use_python_decoder((hr_image_options *)(to - self->offset), value);
    return true;
}

/* A dict. A member that is missing or None keeps its default, which is zero. */
static bool read_options(const member *self, PyObject *value, char *to, PyObject *owned) {
    const member *end = self->inner;
    while (end->name) end++;
    char *options = PyDict_Size(value) < 0 ? NULL : allocate(end->size, to, owned);
    if (!options) return false;
    memcpy(options, &end->size, sizeof end->size); /* its struct_size */
    PyObject *name;
    PyObject *item;
    for (Py_ssize_t at = 0; PyDict_Next(value, &at, &name, &item);) {
        const char *text;
        if (!PyArg_Parse(name, "s", &text)) return false;
        const member *found = self->inner;
        while (found != end && strcmp(found->name, text) != 0) found++;
        if (found == end) return PyErr_Format(PyExc_TypeError, "unknown option %R", name), false;
        if (item != Py_None && !found->read(found, item, options + found->offset, owned))
            return false;
    }
    return true;
}

/* A tuple of dicts, as an array of pointers to options. */
static bool read_list(const member *self, PyObject *value, char *to, PyObject *owned) {
    Py_ssize_t count = PyTuple_Size(value);
    char *pointers = count < 0 ? NULL : allocate((size_t)count * sizeof(void *), to, owned);
    for (Py_ssize_t i = 0; pointers && i < count; i++)
        if (!read_options(self, PyTuple_GetItem(value, i), pointers + (size_t)i * sizeof(void *),
                          owned))
            return false;
    return pointers;
}

static const member field = {.inner = field_members};

const hr_field_options *read_field_options(PyObject *description, PyObject *owned) {
    const hr_field_options *options;
    return read_options(&field, description, (char *)&options, owned) ? options : NULL;
}

int make_table_source(module_state *state, hr_table *table, hr_table_options *options,
                      PyObject *descriptions, hr_source **out) {
    options->n_fields = (size_t)PyTuple_Size(descriptions);
    PyObject *owned = PyList_New(0);
    bool is_read = owned && read_list(&field, descriptions, (char *)&options->fields, owned);
    hr_error err;
    hr_status status = is_read ? hr_source_from_table(table, options, out, &err) : HR_INTERRUPTED;
    Py_XDECREF(owned);
    if (status != HR_OK) raise_error(state, status, &err);
    return status == HR_OK ? 0 : -1;
}
