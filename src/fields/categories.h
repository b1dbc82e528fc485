/* Finds a column's categories: its distinct values, apart from nulls and NaN. The values of a
 * dictionary are numbered in order of appearance, and other values in sorted order. Users keep
 * these codes in their models and caches, so the numbering must never change. */
#ifndef HR_FIELDS_CATEGORIES_H
#define HR_FIELDS_CATEGORIES_H

#include "fields/vocabulary.h"

/* Set `type` and `is_dictionary`, zero the rest, and add the chunks one after another. */
typedef struct hr_categories {
    const hr_arrow_type *type; /* of the values; borrowed */
    bool is_dictionary;
    hr_vocabulary codes; /* from each value's key to its code; the owner frees it */
} hr_categories;

/* The bytes by which a value is looked up: the same for both zeros, and for every NaN. */
hr_value hr_category_key(const hr_arrow_type *type, hr_value value);

/* The type of the values that a path leads to, through any lists and dictionaries; or NULL if they
 * cannot be categories.
 * members: the index of the member to take in each struct on the way. */
const hr_arrow_type *hr_categories_type(const hr_arrow_type *type, const size_t *members,
                                        size_t n_members);

/* Adds one chunk. Values outside a slice or beneath a null do not count, but all the values of a
 * dictionary do.
 * type, members: lead to self->type, as for hr_categories_type.
 * array:         has passed hr_array_check; borrowed for this call only. */
hr_status hr_categories_add(hr_categories *self, const hr_arrow_type *type, const size_t *members,
                            const hr_array *array, hr_error *err);

/* Gives the categories their final codes, after the last chunk. */
hr_status hr_categories_finish(hr_categories *self, hr_error *err);

/* Copies the categories to an array in which element i has the code i. Strings and binary get
 * Arrow's large types.
 * array, schema: on HR_OK returned owned; otherwise marked released. */
hr_status hr_categories_export(const hr_categories *self, hr_array *array,
                               struct ArrowSchema *schema, hr_error *err);

#endif
