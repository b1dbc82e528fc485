/* A batch: some rows of every column. Holding one never blocks its loader, and its memory is not
 * written again until it has been released. These functions may be called from any thread. */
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

HR_API int64_t hr_batch_rows(const hr_batch *batch);

/* A column's values, row after row, aligned to 64 bytes; NULL if there is no such column.
 * They are writable, and valid for as long as the batch is held. */
HR_API void *hr_batch_values(const hr_batch *batch, size_t column);

/* For a column of bytes, text or lists, rows + 1 offsets into its values; otherwise NULL. */
HR_API const int64_t *hr_batch_offsets(const hr_batch *batch, size_t column);

/* Exports the batch, without a copy, as a struct array with a child for each column.
 * schema: may be NULL.
 * On HR_OK both are returned owned, and keep the batch alive; otherwise both are marked released.
 */
HR_API HR_NODISCARD hr_status hr_batch_export(hr_batch *batch, struct ArrowArray *array,
                                              struct ArrowSchema *schema, hr_error *err);

HR_API hr_batch *hr_batch_retain(hr_batch *batch);
HR_API void hr_batch_release(hr_batch *batch); /* accepts NULL */

#ifdef __cplusplus
}
#endif
#endif
