/* One row of a sparse matrix: checked, put in order, normalised and converted. */
#ifndef HR_FIELDS_SPARSE_ROW_H
#define HR_FIELDS_SPARSE_ROW_H

#include "base/bytes.h"
#include "batch/types.h"

typedef struct hr_sparse_plan {
    int64_t width;
    hr_type type; /* of the finished values */
    double total; /* each row is scaled to this sum; 0 for no scaling */
    bool takes_log1p;
} hr_sparse_plan;

/* Entries as they are stored: of any types, in any order, and perhaps not aligned. */
typedef struct hr_entries {
    const char *indices;
    const char *values;
    hr_type index_type;
    hr_type value_type;
    size_t count;
} hr_entries;

/* A finished row: the indices increase, and the values have the plan's type. */
typedef struct hr_sparse_row {
    const int32_t *indices;
    const char *values;
    size_t count;
} hr_sparse_row;

/* A zeroed one is ready. */
typedef struct hr_sparse_scratch {
    hr_bytes indices;
    hr_bytes keys;
    hr_bytes values[2];
} hr_sparse_scratch;

/* Entries with the same index are added up. Returns HR_DATA for a bad index or value.
 * row: may point into the entries or the scratch, so it lasts until the scratch is used again. */
hr_status hr_sparse_row_finish(const hr_sparse_plan *plan, hr_entries entries,
                               hr_sparse_scratch *scratch, hr_sparse_row *row, hr_error *err);

void hr_sparse_scratch_free(hr_sparse_scratch *scratch);

/* Reads indices until one is not from 0 to width - 1. Returns the number of good ones. */
size_t hr_read_indices(int32_t *to, const char *from, hr_type type, size_t count, int64_t width);

/* Fails with HR_DATA, for an index that is out of range. */
hr_status hr_fail_index(const char *index, hr_type type, int64_t width, hr_error *err);

#endif
