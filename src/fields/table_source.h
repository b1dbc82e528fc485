/* A table as a source; see hr_source_from_table. */
#ifndef HR_FIELDS_TABLE_SOURCE_H
#define HR_FIELDS_TABLE_SOURCE_H

#include "batch/task.h"
#include "fields/steps.h"
#include "pool/source.h"

/* NULL unless it is the source of a table. */
const hr_steps *hr_source_steps(const hr_source *source);

/* Whether both are resident tables of the same type without fields. If they also have the same
 * categories, a worker of one can gather the rows of the other. */
bool hr_table_can_fill_from(const hr_source *source, const hr_source *other);

/* A table's `fill`, for the rows of `whole`. That is the worker's own source, or a mixture of
 * sources that it can fill from. A failure does not name the source of the row. */
hr_status hr_table_fill_from(void *state, const hr_source *whole, const hr_task *task,
                             hr_writer *writer, hr_error *err);

/* Gives a resident table's source its positions without a copy. It must have none, and must not
 * have been used yet.
 * positions: of int32_t or int64_t, as `width` says.
 * owner:     taken, even on failure. It keeps the positions unchanged until it is dropped. */
hr_status hr_source_borrow_positions(hr_source *source, const void *positions, int64_t count,
                                     size_t width, hr_owned_ptr owner, hr_error *err);

#endif
