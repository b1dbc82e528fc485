/* Steps: what is done to each part of each column to make a batch, worked out once from the table's
 * type and the fields. They form a tree, whose root is the struct of the chosen columns. */
#ifndef HR_FIELDS_STEPS_H
#define HR_FIELDS_STEPS_H

#include "batch/schema.h"
#include "fields/image.h"
#include "fields/pad.h"
#include "fields/sparse_row.h"
#include "fields/vocabulary.h"
#include "table/table.h"

typedef enum hr_action {
    HR_COPY_NUMBERS,
    HR_ENCODE,
    HR_COPY_BYTES,
    HR_LOOK_UP, /* in a dictionary; the batch has only the child's field */
    HR_GATHER_LISTS,
    HR_PAD_LISTS,
    HR_GATHER_FIXED_LISTS,
    HR_GATHER_STRUCTS,
    HR_STACK,   /* its children copy numbers from the root's members, and have no fields */
    HR_DENSIFY, /* these three have several fields, and no children */
    HR_GATHER_SPARSE,
    HR_DECODE_IMAGES,
} hr_action;

typedef struct hr_step {
    hr_action action;
    const hr_arrow_type *from; /* the table's */
    size_t member;             /* its place in a struct that is its parent */
    size_t number;             /* among all steps */
    size_t field;              /* in the batch's schema */
    char *path;
    bool keeps_nulls; /* unless it has a fill */
    size_t n_children;
    struct hr_step *children;

    /* Of numbers and codes. */
    hr_type to;
    bool has_fill;
    bool fills_nan;
    bool guards_digits; /* of decimals that become floats unasked */
    char fill[8];
    bool has_categories; /* that were given */
    bool has_unknown;
    int64_t unknown;
    hr_vocabulary vocabulary;

    hr_padding padding; /* of padded lists, and of the numbers within them */
    size_t mask;        /* its field, or 0 */

    hr_sparse_rules sparse;
    hr_image_plan *image;
} hr_step;

/* A zeroed one can be freed. */
typedef struct hr_steps {
    hr_step root;
    size_t count;
    bool has_images;
} hr_steps;

/* Adds the batch's fields to an empty schema. On failure `steps` is half built.
 * table: must outlast the steps. */
hr_status hr_steps_plan(hr_steps *steps, const hr_table *table, const hr_table_options *options,
                        hr_schema *schema, hr_error *err);

void hr_steps_free(hr_steps *steps);

/* Whether an image field can read values of the type. */
bool hr_holds_images(const hr_arrow_type *type);

#endif
