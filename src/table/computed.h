/* Computed columns: lists of numbers that are not stored, but written when a batch needs them.
 *
 * They travel in a resident table as Arrow arrays that have no buffers. Their type has the format
 * HR_COMPUTED_FORMAT, and its one child is the type of the lists. Nothing outside this library can
 * make or read such an array. */
#ifndef HR_TABLE_COMPUTED_H
#define HR_TABLE_COMPUTED_H

#include "base/refs.h"
#include "table/array.h"

#define HR_COMPUTED_FORMAT "+headrace.computed"

typedef struct hr_computed hr_computed;

typedef struct hr_computed_column {
    hr_computed *owner;
    const char *name;
    hr_type type;
    int64_t width; /* the length of each list; 0 if it varies */
} hr_computed_column;

/* Any thread may call the first two, inside an hr_file_guard. They return HR_DATA for a bad row. */
typedef struct hr_computed_ops {
    /* The length of a row's lists, if that varies. */
    hr_status (*measure)(const hr_computed *self, int64_t row, int64_t *length, hr_error *err);

    /* Writes one list, which has that length. A bool is one byte. */
    hr_status (*write)(const hr_computed_column *column, int64_t row, int64_t length, void *to,
                       hr_error *err);

    void (*destroy)(hr_computed *self);
} hr_computed_ops;

/* Each kind embeds this as its first member. It never changes once it is in a table. */
struct hr_computed {
    const hr_computed_ops *ops;
    hr_refs refs;
    int64_t rows;
    hr_computed_column *columns;
    size_t n_columns;
};

void hr_computed_release(hr_computed *computed); /* accepts NULL */

/* The column behind an array of a computed type. Element i is its row data->offset + i. */
static inline const hr_computed_column *hr_computed_column_of(const hr_array *data) {
    return data->private_data;
}

/* Returns HR_DATA unless the array is a computed column of that type. */
hr_status hr_computed_check(const hr_arrow_type *type, const hr_array *array, hr_error *err);

/* A table of all the rows and columns.
 * computed: borrowed; the table takes its own reference.
 * out:      on HR_OK returned owned; otherwise NULL. */
hr_status hr_computed_table(hr_computed *computed, hr_table **out, hr_error *err);

/* Some rows of a table that hr_computed_table has made. */
typedef struct hr_computed_part {
    const hr_table *table;
    hr_range rows;
} hr_computed_part;

/* A stream for hr_table_from_stream, with the named columns and a chunk for each part.
 * parts: at least one. They are borrowed, and so are the names.
 * out:   on HR_OK returned owned; otherwise marked released. */
hr_status hr_computed_stream(const hr_computed_part *parts, size_t n_parts,
                             const char *const *names, size_t n_names, struct ArrowArrayStream *out,
                             hr_error *err);

#endif
