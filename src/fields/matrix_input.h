/* Reading the rows of a matrix from a table: from sparse rows, from dense rows, or from a list of
 * indices and a list of values.
 *
 * A step that uses these functions has an hr_matrix_input at the start of its plan, and an
 * hr_matrix_scratch at the start of its scratch. */
#ifndef HR_FIELDS_MATRIX_INPUT_H
#define HR_FIELDS_MATRIX_INPUT_H

#include "base/copy.h"
#include "fields/kind.h"
#include "fields/sparse_row.h"

typedef enum hr_matrix_form {
    HR_SPARSE_ROWS,
    HR_DENSE_ROWS,
    HR_TWO_LISTS,
} hr_matrix_form;

typedef struct hr_matrix_column {
    const hr_arrow_type *lists;
    size_t member; /* its index in the table, if the field has inputs */
} hr_matrix_column;

typedef struct hr_matrix_input {
    hr_sparse_plan rows;
    hr_matrix_form form;
    hr_marker marker;
    bool has_inputs;
    hr_matrix_column indices; /* only for two lists */
    hr_matrix_column values;
} hr_matrix_input;

/* A zeroed one is ready. */
typedef struct hr_matrix_scratch {
    hr_sparse_scratch rows;
    hr_bytes decoded;  /* bools and decimals, as numbers */
    hr_bytes non_zero; /* the entries of a dense row */
} hr_matrix_scratch;

/* Checks a field's width and inputs. */
hr_status hr_matrix_check(hr_given_field *field, hr_error *err);

/* type: of the values that hr_matrix_read gives. */
hr_status hr_matrix_plan(hr_planner *planner, hr_step *step, const hr_field_options *options,
                         hr_type type, hr_error *err);

/* The entries of row i of the run, without a marker or a dense row's zeros. They last until the
 * step reads another row. On HR_DATA the row has been blamed. */
hr_status hr_matrix_entries(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                            hr_entries *entries, hr_error *err);

/* The same, finished by hr_sparse_row_finish. */
hr_status hr_matrix_read(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                         hr_sparse_row *row, hr_error *err);

/* Writes row i of the run, which holds dense rows, as values of the plan's type. It neither
 * normalises them nor takes their logarithm. On HR_DATA the row has been blamed. */
hr_status hr_matrix_copy(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                         char *to, hr_copy_fn *copy, hr_error *err);

/* The stored entries of the run's first row, for prefetching; or none. */
hr_entries hr_matrix_peek(const hr_matrix_input *input, const hr_run *run);

void hr_matrix_scratch_free(void *scratch);

#endif
