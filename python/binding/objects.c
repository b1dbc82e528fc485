/* A node's values as plain Python objects, at any depth: what pyarrow's to_pylist gives. */
#include "columns.h"

PyObject *make_string(const converter *self, size_t node, int64_t i) {
    if (is_null(self, node, i)) Py_RETURN_NONE;
    const int64_t *offsets = (const int64_t *)buffer_of(self, node, 1) + i;
    const char *start = (const char *)buffer_of(self, node, 2) + offsets[0];
    if (self->schema_nodes[node].type == HR_BYTES)
        return PyBytes_FromStringAndSize(start, offsets[1] - offsets[0]);
    return PyUnicode_DecodeUTF8(start, offsets[1] - offsets[0], NULL);
}

static PyObject *make_number(const converter *self, size_t node, int64_t i) {
    if (is_null(self, node, i)) Py_RETURN_NONE;
    hr_type type = self->schema_nodes[node].type;
    if (type == HR_BOOL) return PyBool_FromLong(hr_bit(buffer_of(self, node, 1), i));
    const char *at = (const char *)buffer_of(self, node, 1) + (size_t)i * hr_types[type].size;
    if (type == HR_UINT64) return PyLong_FromUnsignedLongLong(*(const uint64_t *)at);
    if (hr_types[type].kind == 'f') return PyFloat_FromDouble(hr_host_read_float(at, type));
    return PyLong_FromLongLong(hr_host_read_integer(at, type));
}

static PyObject *make_empty_dict(const converter *self, size_t node, int64_t i) {
    return is_null(self, node, i) ? Py_NewRef(Py_None) : PyDict_New();
}

static PyObject *make_dicts(const converter *self, size_t node) {
    PyObject *dicts = make_each(self, node, make_empty_dict);
    size_t member = node + 1;
    for (size_t k = 0; dicts && k < self->schema_nodes[node].n_children; k++) {
        PyObject *name = PyTuple_GetItem(self->gatherer->names, (Py_ssize_t)member);
        PyObject *values = make_objects(self, member);
        if (!values) Py_CLEAR(dicts);
        for (int64_t i = 0; dicts && i < self->nodes[node].length; i++) {
            PyObject *dict = PyList_GetItem(dicts, i);
            PyObject *value = PyList_GetItem(values, i);
            if (!value || (dict != Py_None && PyDict_SetItem(dict, name, value) < 0))
                Py_CLEAR(dicts);
        }
        Py_XDECREF(values);
        member = hr_schema_after(self->gatherer->source->schema, member);
    }
    return dicts;
}

/* A map's entries, as tuples. */
static PyObject *make_pairs(const converter *self, size_t node) {
    PyObject *keys = make_objects(self, node + 1);
    size_t second = hr_schema_after(self->gatherer->source->schema, node + 1);
    PyObject *values = keys ? make_objects(self, second) : NULL;
    PyObject *pairs = values ? PyList_New(self->nodes[node].length) : NULL;
    for (int64_t i = 0; pairs && i < self->nodes[node].length; i++) {
        PyObject *pair = Py_BuildValue("(OO)", PyList_GetItem(keys, i), PyList_GetItem(values, i));
        if (!pair || PyList_SetItem(pairs, i, pair) < 0) Py_CLEAR(pairs);
    }
    Py_XDECREF(keys);
    Py_XDECREF(values);
    return pairs;
}

PyObject *make_objects(const converter *self, size_t node) {
    const hr_schema_node *described = &self->schema_nodes[node];
    if (hr_schema_node_is_struct(described)) return make_dicts(self, node);
    if (described->type) {
        bool is_number = hr_types[described->type].size;
        return finish(self, node, make_each(self, node, is_number ? make_number : make_string));
    }
    bool has_pairs = described->is_map && described[1].n_children == 2;
    return make_lists(self, node, (has_pairs ? make_pairs : make_objects)(self, node + 1));
}
