/* A table: Arrow data, as a source of batches. */
#ifndef HEADRACE_TABLE_H
#define HEADRACE_TABLE_H

#include <headrace/arrow_abi.h>
#include <headrace/field.h>
#include <headrace/source.h>
#include <headrace/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_table hr_table;

enum {
    HR_MAX_NESTING = 64,
    HR_MAX_FIELDS = 1 << 16, /* columns and all of their parts */
};

/* Reads a stream of record batches to its end, and checks their structure. Nothing is copied.
 * stream: taken, even on failure.
 * out:    on HR_OK returned owned; otherwise NULL. */
HR_API HR_NODISCARD hr_status hr_table_from_stream(struct ArrowArrayStream *stream, hr_table **out,
                                                   hr_error *err);

HR_API int64_t hr_table_rows(const hr_table *table);

HR_API hr_table *hr_table_retain(hr_table *table);
HR_API void hr_table_release(hr_table *table); /* accepts NULL */

enum hr_table_flags {
    HR_TABLE_KEEP_NULLS = 1 << 0, /* a null without a fill stays one, in Arrow's bitmap */
};

/* All that these point to is copied. */
typedef struct hr_table_options {
    size_t struct_size;
    uint64_t flags;             /* enum hr_table_flags */
    const char *const *columns; /* the table's, or the paths of stacks; by default, all */
    size_t n_columns;
    const hr_field_options *const *fields;
    size_t n_fields;
    const int64_t *positions; /* the table's rows that are the source's; by default, all */
    int64_t n_positions;
} hr_table_options;

/* A source is at its best with HR_THREADS. Its batches are read through hr_batch_export.
 * table:   borrowed; the source takes a reference of its own.
 * options: may be NULL.
 * out:     on HR_OK returned owned; otherwise NULL.
 * Returns HR_DATA, naming the column, if one that is chosen cannot be batched. */
HR_API HR_NODISCARD hr_status hr_source_from_table(hr_table *table, const hr_table_options *options,
                                                   hr_source **out, hr_error *err);

#ifdef __cplusplus
}
#endif
#endif
