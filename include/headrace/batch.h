/* A batch: some rows of every column. You may keep a batch for as long as you like: it never blocks
 * the loader, and its memory is not reused until you release it. Any thread may use a batch. */
#ifndef HEADRACE_BATCH_H
#define HEADRACE_BATCH_H

#include <headrace/arrow_abi.h>
#include <headrace/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_batch hr_batch;

/* The result of looking up a column that does not exist. */
#define HR_NO_COLUMN SIZE_MAX

HR_API int64_t hr_batch_rows(const hr_batch *batch);

/* For each row of the batch, its number in the source. Skipped rows are not listed. The array is
 * valid until the batch is released. */
HR_API const int64_t *hr_batch_row_numbers(const hr_batch *batch);

/* The epoch that the batch belongs to, counted from 0. */
HR_API int64_t hr_batch_epoch(const hr_batch *batch);

/* The index of the first column with this name, or HR_NO_COLUMN. */
HR_API size_t hr_batch_find_column(const hr_batch *batch, const char *name);

/* A column's values, row after row, aligned to 64 bytes; NULL if there is no such column.
 * They are writable, and valid until the batch is released. */
HR_API void *hr_batch_values(const hr_batch *batch, size_t column);

/* For a column of bytes, text or lists, rows + 1 offsets into its values; otherwise NULL. */
HR_API const int64_t *hr_batch_offsets(const hr_batch *batch, size_t column);

/* Exports the batch, without a copy, as a struct array with a child for each column.
 * array, schema: on HR_OK returned owned, and valid even after the batch is released; otherwise
 *                marked released. The schema may be NULL. */
HR_API HR_NODISCARD hr_status hr_batch_export(hr_batch *batch, struct ArrowArray *array,
                                              struct ArrowSchema *schema, hr_error *err);

HR_API hr_batch *hr_batch_retain(hr_batch *batch);
HR_API void hr_batch_release(hr_batch *batch); /* accepts NULL */

#ifdef __cplusplus
}
#endif
#endif
