/* Finds the row groups in a Parquet footer, so that any of them can be read without the others. */
#ifndef HR_FORMATS_PARQUET_FOOTER_H
#define HR_FORMATS_PARQUET_FOOTER_H

#include "base/bytes.h"

#include <stdint.h>

enum {
    HR_PARQUET_MAX_DEPTH = 64,
};

typedef struct hr_parquet_index {
    /* int64_t, offsets in the footer: the header of the list of row groups, the start of each
     * group, and the end of the last. They never fall. */
    hr_bytes groups;
    /* int64_t, for each column of each group: where it starts in the file, and its size. These are
     * not checked, and are 0 if the footer lacks them. */
    hr_bytes columns;
} hr_parquet_index;

/* footer: a FileMetaData struct in Thrift's compact protocol.
 * out:    must be zeroed; to be freed with hr_parquet_index_free, even on failure.
 * Returns HR_DATA if the footer is damaged. */
hr_status hr_parquet_index_footer(const uint8_t *footer, size_t size, hr_parquet_index *out,
                                  hr_error *err);

void hr_parquet_index_free(hr_parquet_index *index);

/* Row groups of one or more files, as they would be described in a new file. After its first four
 * bytes, that file has the chosen columns of each group in turn, with nothing between them. */
typedef struct hr_parquet_moved {
    hr_bytes groups; /* their RowGroup structs, one after the other */
    /* int64_t, three for each part of the new file: the number of its group among those given, and
     * its start and end in that group's own file. They may lie beyond the end of that file. */
    hr_bytes spans;
} hr_parquet_moved;

/* groups: RowGroup structs, one after the other.
 * chosen: a byte for each of their columns, which is 0 if the new file will lack that column.
 * out:    must be zeroed; to be freed with hr_parquet_moved_free, even on failure.
 * Returns HR_DATA if a group is damaged, or has another number of columns. */
hr_status hr_parquet_move_groups(const uint8_t *groups, size_t size, const uint8_t *chosen,
                                 size_t n_columns, hr_parquet_moved *out, hr_error *err);

void hr_parquet_moved_free(hr_parquet_moved *moved);

#endif
