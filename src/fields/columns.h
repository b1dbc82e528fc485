/* Which columns a batch has, in which order, and which field each of them is given. */
#ifndef HR_FIELDS_COLUMNS_H
#define HR_FIELDS_COLUMNS_H

#include "fields/vocabulary.h"

typedef struct hr_choice {
    hr_field_options options;
    hr_stack_options stack; /* to which the options point, if they have one */
    bool is_used;
} hr_choice;

typedef struct hr_batch_column {
    size_t member;                 /* its place in the table; or else */
    const hr_field_options *stack; /* the field that makes it */
} hr_batch_column;

/* A zeroed one can be freed. */
typedef struct hr_columns {
    hr_choice *choices;
    size_t n_choices;
    hr_vocabulary paths; /* of the fields, to their choices */
    hr_vocabulary names; /* of the table's columns, to their places */
    hr_batch_column *chosen;
    size_t n_chosen;
} hr_columns;

/* Checks the options. On failure `columns` is half built.
 * options: must outlast the columns. */
hr_status hr_columns_choose(hr_columns *columns, const hr_arrow_type *table,
                            const hr_table_options *options, hr_error *err);

/* The place of one of the table's columns. */
hr_status hr_columns_find(const hr_columns *columns, const char *name, size_t *member,
                          hr_error *err);

/* The field that has the path, which then counts as used; or one of defaults. Never a stack. */
const hr_field_options *hr_columns_use(hr_columns *columns, const char *path);

/* Fails if a field has not been used. */
hr_status hr_columns_check_used(const hr_columns *columns, hr_error *err);

void hr_columns_free(hr_columns *columns);

#endif
