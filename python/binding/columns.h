/* Shared by the files that turn a table's batch into Python objects. */
#ifndef HR_BINDING_COLUMNS_H
#define HR_BINDING_COLUMNS_H

#include "gatherer.h"

typedef struct converter {
    gatherer *gatherer;
    const gathered *batch;
    const hr_schema_node *schema_nodes;
    const hr_node *nodes;
} converter;

static inline const void *buffer_of(const converter *self, size_t node, int buffer) {
    return self->batch->slab->memory.base + self->nodes[node].buffers[buffer];
}

static inline bool is_null(const converter *self, size_t node, int64_t i) {
    return self->nodes[node].null_count && !hr_bit(buffer_of(self, node, 0), i);
}

/* Applies the node's finisher, if it has one. value: taken; may be NULL. */
PyObject *finish(const converter *self, size_t node, PyObject *value);

/* A list of what `make` gives for each of the node's values. */
PyObject *make_each(const converter *self, size_t node,
                    PyObject *(*make)(const converter *self, size_t node, int64_t i));

/* A list of the node's lists, each a slice of the elements. elements: taken; may be NULL. */
PyObject *make_lists(const converter *self, size_t node, PyObject *elements);

PyObject *make_string(const converter *self, size_t node, int64_t i);

/* A list of the node's values, as numbers, strings, lists, dicts and None. */
PyObject *make_objects(const converter *self, size_t node);

#endif
