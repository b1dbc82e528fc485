/* Steps: what is done to each part of each column to make a batch. They are planned once, from the
 * table's type and the fields, and form a tree whose root is the struct of the chosen columns. */
#ifndef HR_FIELDS_STEPS_H
#define HR_FIELDS_STEPS_H

#include "batch/schema.h"
#include "table/table.h"

typedef struct hr_field_kind hr_field_kind;

typedef struct hr_step {
    const hr_field_kind *kind;
    void *plan;                /* the kind's own data; workers only read it */
    const hr_arrow_type *from; /* the type that the step reads */
    size_t member;             /* its index in its parent, if that is a struct */
    size_t number;             /* its index among all steps */
    size_t node;               /* the index of its first node, in the batch and in the schema */
    char *path;
    bool has_inputs;  /* it makes a new column from others, so it reads the table's whole rows */
    bool keeps_nulls; /* nulls may stay null in the batch */
    bool has_bitmap;  /* its first node gets a validity bitmap; by default, if it keeps nulls */

    /* If the scan must find the step's categories (see scan.h), they are here, inside `plan`. */
    struct hr_categories *categories;

    size_t n_children;
    struct hr_step *children;
} hr_step;

/* A zeroed one can be freed. */
typedef struct hr_steps {
    hr_step root;
    size_t count;
    bool has_images;
} hr_steps;

/* Plans the steps, and adds the batch's nodes to an empty schema. On failure `steps` is half built,
 * and must still be freed.
 * table: must outlast the steps. */
hr_status hr_steps_plan(hr_steps *steps, const hr_table *table, const hr_table_options *options,
                        hr_schema *schema, hr_error *err);

/* The categories that were found for the column or member with this path; or NULL. */
const struct hr_categories *hr_step_categories(const hr_step *step, const char *path);

void hr_steps_free(hr_steps *steps);

#endif
