/* The columns of a batch, in Arrow's terms.
 *
 * A schema node is a column, or a part of one. A schema lists its nodes in depth-first
 * order, starting with the struct that holds the columns.
 *
 * The root of a batch that has a schema is one hr_node for each schema node, in the same order. */
#ifndef HR_BATCH_SCHEMA_H
#define HR_BATCH_SCHEMA_H

#include <headrace/batch.h>

#include "base/bytes.h"
#include "base/refs.h"
#include "batch/types.h"

#include <stdint.h>

typedef struct hr_schema_node {
    const char *name;
    const char *format; /* Arrow's */
    hr_type type;       /* of its values; 0 if it has children instead */
    int n_buffers;      /* with the validity bitmap. Bools have their bytes in one more. */
    size_t n_children;
    int64_t width;      /* of a fixed-size list */
    bool is_padded;     /* its lists are all of one length, which differs between batches */
    bool pads_left;     /* of padded lists: the padding comes before their own elements */
    char padding[8];    /* and is this value, in the type of the numbers inside */
    bool is_other_axis; /* they are an axis beside the padded one, whose length must agree */
    bool is_sparse;     /* its lists are the rows of a sparse matrix */
    bool is_images;     /* its structs are images, whose shapes may differ */
    bool is_views;      /* its members are views of one image */
    bool is_map;        /* its lists hold structs of a key and a value */
    bool is_as_stored;  /* it has HR_FIELD_AS_STORED, or is within a node that has */
} hr_schema_node;

/* The nodes that follow such a struct. */
enum {
    HR_IMAGE_DATA = 1,
    HR_IMAGE_NUMBERS,
    HR_IMAGE_SHAPES,
    HR_IMAGE_SIDES,
};

static inline hr_schema_node hr_schema_node_of(hr_type type) {
    return (hr_schema_node){
        .format = hr_types[type].format, .type = type, .n_buffers = hr_types[type].size ? 2 : 3};
}

static inline bool hr_schema_node_is_struct(const hr_schema_node *node) {
    return node->format[0] == '+' && node->format[1] == 's';
}

typedef struct hr_node {
    int64_t length;
    int64_t null_count;
    size_t buffers[3]; /* offsets in the slab; 0 for none */
} hr_node;

typedef struct hr_schema {
    hr_refs refs;
    hr_bytes nodes;   /* of hr_schema_node */
    hr_bytes columns; /* of size_t: the index of each child of the first node */
} hr_schema;

hr_status hr_schema_new(hr_schema **out, hr_error *err);

/* The name, and the node's format, are copied. */
hr_status hr_schema_add(hr_schema *schema, const char *name, hr_schema_node node, hr_error *err);

/* After the last node has been added. */
hr_status hr_schema_finish(hr_schema *schema, hr_error *err);

static inline const hr_schema_node *hr_schema_nodes(const hr_schema *schema) {
    return (const hr_schema_node *)schema->nodes.data;
}

static inline size_t hr_schema_size(const hr_schema *schema) {
    return schema->nodes.size / sizeof(hr_schema_node);
}

/* The index that follows a node and all of its descendants. */
size_t hr_schema_after(const hr_schema *schema, size_t node);

/* As hr_batch_find_column. */
size_t hr_schema_find_column(const hr_schema *schema, const char *name);

/* out: on HR_OK returned owned; otherwise marked released. */
hr_status hr_schema_export(hr_schema *schema, struct ArrowSchema *out, hr_error *err);

hr_schema *hr_schema_retain(hr_schema *schema); /* accepts NULL */
void hr_schema_release(hr_schema *schema);      /* accepts NULL */

#endif
