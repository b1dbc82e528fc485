/* Tables, for a host language: batches that are made without a loader, reading their values, the
 * category finder, and files of rows. */
#ifndef HR_HOST_TABLE_H
#define HR_HOST_TABLE_H

#include "batch/batch.h"
#include "fields/categories.h"
#include "fields/table_source.h"
#include "formats/parquet_footer.h"
#include "os/disk.h"
#include "table/row_file.h"
#include "table/table.h"

/* New chunks with these numbers, for hr_chunk_set_read; NULL if memory ran out. */
hr_chunk_set *hr_host_new_chunks(const int64_t *numbers, size_t count);

/* Makes the task's batch on this thread, in a new slab.
 * out: on HR_OK returned owned, for hr_slab_detach; otherwise NULL. */
hr_status hr_host_make_batch(hr_source *source, const hr_task *task, hr_slab **out, hr_error *err);

/* One number of a batch. The integer must fit. */
double hr_host_read_float(const void *value, hr_type type);
int64_t hr_host_read_integer(const void *value, hr_type type);

#endif
