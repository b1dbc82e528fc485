/* A table's batch as Python objects: arrays, lists of strings, lists of their slices, and dicts. */
#include "columns.h"

#include <stdlib.h>

static PyObject *convert(const converter *self, size_t node);

static hr_status lend(const gathered *batch, hr_error *err) {
    return batch->job ? hr_iter_lend(batch->iter, batch->job, err) : hr_slab_lend(batch->slab, err);
}

PyObject *finish(const converter *self, size_t node, PyObject *value) {
    PyObject *finisher = PyTuple_GetItem(self->gatherer->finishers, (Py_ssize_t)node);
    if (!value || finisher == Py_None) return value;
    return PyObject_CallFunction(finisher, "(N)", value);
}

static int64_t width_of(const converter *self, size_t node) {
    if (!self->schema_nodes[node].is_padded) return self->schema_nodes[node].width;
    return self->nodes[node].length ? ((const int64_t *)buffer_of(self, node, 1))[1] : 0;
}

static bool has_one_length(const hr_schema_node *node) {
    return node->is_padded || node->format[1] == 'w';
}

/* If the node is a rectangular array, finds its shape and returns its numbers' node; else 0. */
static size_t find_rectangle(const converter *self, size_t node, hr_strided *shape) {
    *shape = (hr_strided){.ndim = 1, .shape = {self->nodes[node].length}};
    for (; has_one_length(&self->schema_nodes[node]) && shape->ndim < HR_MAX_DIMS - 1; node++)
        shape->shape[shape->ndim++] = width_of(self, node);
    shape->item_size = hr_types[self->schema_nodes[node].type].size;
    return shape->item_size ? node : 0;
}

/* An array of the leaf's numbers from `start`, in the shape that `out` has. */
static PyObject *make_array(const converter *self, size_t leaf, int64_t start, array *out) {
    module_state *state = self->gatherer->state;
    hr_type type = self->schema_nodes[leaf].type;
    out->is_tensor = self->gatherer->as_tensors;
    out->type = dl_type_of(type);
    make_contiguous(&out->memory);
    out->memory.data = buffer_of(self, leaf, type == HR_BOOL ? 2 : 1);
    out->memory.data += (size_t)start * out->memory.item_size;
    if (is_better_copied(out)) return copy_array(state, out);
    hr_error err;
    hr_status status = lend(self->batch, &err);
    return status == HR_OK ? new_array(state, out, self->batch->slab)
                           : raise_error(state, status, &err);
}

static PyObject *make_image(const converter *self, size_t node, int64_t i) {
    if (is_null(self, node, i)) Py_RETURN_NONE;
    const int64_t *offsets = buffer_of(self, node + HR_IMAGE_DATA, 1);
    const int32_t *sides = (const int32_t *)buffer_of(self, node + HR_IMAGE_SIDES, 1) + 3 * i;
    size_t leaf = node + HR_IMAGE_NUMBERS;
    array image = {.memory = {.item_size = hr_types[self->schema_nodes[leaf].type].size,
                              .ndim = 3,
                              .shape = {sides[0], sides[1], sides[2]}}};
    return make_array(self, leaf, offsets[i], &image);
}

PyObject *make_each(const converter *self, size_t node,
                    PyObject *(*make)(const converter *self, size_t node, int64_t i)) {
    PyObject *list = PyList_New(self->nodes[node].length);
    for (int64_t i = 0; list && i < self->nodes[node].length; i++) {
        PyObject *item = make(self, node, i);
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

/* views: a ViewList, which has an array of all rows for each view. */
static PyObject *slice_views(PyObject *views, int64_t start, int64_t end) {
    PyObject *parts = PyList_New(PyList_Size(views));
    for (Py_ssize_t i = 0; parts && i < PyList_Size(views); i++) {
        PyObject *part = PySequence_GetSlice(PyList_GetItem(views, i), start, end);
        if (!part || PyList_SetItem(parts, i, part) < 0) Py_CLEAR(parts);
    }
    return parts ? PyObject_CallFunction((PyObject *)Py_TYPE(views), "(N)", parts) : NULL;
}

static PyObject *slice(PyObject *whole, int64_t start, int64_t end) {
    if (PyList_Check(whole) && !PyList_CheckExact(whole)) return slice_views(whole, start, end);
    if (!PyDict_CheckExact(whole)) return PySequence_GetSlice(whole, start, end);
    PyObject *part = PyDict_New();
    PyObject *name;
    PyObject *member;
    for (Py_ssize_t at = 0; part && PyDict_Next(whole, &at, &name, &member);) {
        PyObject *value = slice(member, start, end);
        if (!value || PyDict_SetItem(part, name, value) < 0) Py_CLEAR(part);
        Py_XDECREF(value);
    }
    return part;
}

static PyObject *make_list(const converter *self, size_t node, PyObject *elements, int64_t i) {
    if (is_null(self, node, i)) Py_RETURN_NONE;
    int64_t width = self->schema_nodes[node].width;
    if (self->schema_nodes[node].n_buffers == 1) return slice(elements, i * width, (i + 1) * width);
    const int64_t *offsets = buffer_of(self, node, 1);
    return slice(elements, offsets[i], offsets[i + 1]);
}

/* Slicing an array row by row would cost several times as much. elements: taken. */
static PyObject *split_rows(const converter *self, size_t node, PyObject *elements) {
    int64_t length = self->nodes[node].length;
    PyObject *lists = split_array(elements, buffer_of(self, node, 1), length);
    Py_DECREF(elements);
    for (int64_t i = 0; lists && self->nodes[node].null_count && i < length; i++)
        if (is_null(self, node, i)) PyList_SetItem(lists, i, Py_NewRef(Py_None));
    return lists;
}

PyObject *make_lists(const converter *self, size_t node, PyObject *elements) {
    bool has_offsets = self->schema_nodes[node].n_buffers > 1 && self->nodes[node].length;
    if (elements && has_offsets && is_plain_array(self->gatherer->state, elements))
        return split_rows(self, node, elements);
    PyObject *lists = elements ? PyList_New(self->nodes[node].length) : NULL;
    for (int64_t i = 0; lists && i < self->nodes[node].length; i++) {
        PyObject *list = make_list(self, node, elements, i);
        if (!list || PyList_SetItem(lists, i, list) < 0) Py_CLEAR(lists);
    }
    Py_XDECREF(elements);
    return lists;
}

static PyObject *make_dict(const converter *self, size_t node) {
    PyObject *dict = PyDict_New();
    size_t member = node + 1;
    for (size_t i = 0; dict && i < self->schema_nodes[node].n_children; i++) {
        PyObject *name = PyTuple_GetItem(self->gatherer->names, (Py_ssize_t)member);
        PyObject *value = convert(self, member);
        if (!value || PyDict_SetItem(dict, name, value) < 0) Py_CLEAR(dict);
        Py_XDECREF(value);
        member = hr_schema_after(self->gatherer->source->schema, member);
    }
    return dict;
}

/* Its finisher gets the bytes of the offsets, and a dict of the indices and the values. */
static PyObject *make_sparse(const converter *self, size_t node) {
    Py_ssize_t size = (self->nodes[node].length + 1) * (Py_ssize_t)sizeof(int64_t);
    return Py_BuildValue("(y#N)", buffer_of(self, node, 1), size, convert(self, node + 1));
}

static PyObject *convert(const converter *self, size_t node) {
    if (self->schema_nodes[node].is_as_stored) return make_objects(self, node);
    if (self->schema_nodes[node].is_sparse) return finish(self, node, make_sparse(self, node));
    if (self->schema_nodes[node].is_images)
        return finish(self, node, make_each(self, node, make_image));
    if (self->schema_nodes[node].is_views) return finish(self, node, make_dict(self, node));
    if (hr_schema_node_is_struct(&self->schema_nodes[node])) return make_dict(self, node);
    array rectangle;
    size_t leaf = find_rectangle(self, node, &rectangle.memory);
    if (leaf) return finish(self, leaf, make_array(self, leaf, 0, &rectangle));
    if (self->schema_nodes[node].type)
        return finish(self, node, make_each(self, node, make_string));
    return make_lists(self, node, convert(self, node + 1));
}

static PyObject *export(gatherer *self, const gathered *from) {
    struct ArrowSchema *schema;
    hr_array *data;
    PyObject *capsules = new_arrow_capsules(&schema, &data);
    hr_batch *batch = NULL;
    hr_error err;
    hr_status status = capsules ? lend(from, &err) : HR_INTERRUPTED;
    if (status == HR_OK)
        status = hr_batch_new(from->slab, from->outcome, self->source->schema, &batch, &err);
    if (status == HR_OK) status = hr_batch_export(batch, data, schema, &err);
    hr_batch_release(batch);
    PyObject *result = status == HR_OK ? PyObject_CallObject(self->from_arrow, capsules)
                                       : raise_error(self->state, status, &err);
    Py_XDECREF(capsules);
    return result;
}

PyObject *convert_batch(gatherer *self, const gathered *batch) {
    const hr_node *nodes =
        (const hr_node *)(batch->slab->memory.base + batch->outcome->root.offset);
    converter whole = {self, batch, hr_schema_nodes(self->source->schema), nodes};
    return finish(&whole, 0, self->from_arrow ? export(self, batch) : make_dict(&whole, 0));
}
