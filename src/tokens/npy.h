/* The header of NumPy's .npy format, for an array of integers. */
#ifndef HR_TOKENS_NPY_H
#define HR_TOKENS_NPY_H

#include "table/array.h"

typedef struct hr_npy_header {
    size_t size; /* the numbers follow it */
    hr_type type;
    bool is_big_endian;
    bool is_fortran;
    int64_t shape[2]; /* an array of one dimension has one row */
} hr_npy_header;

bool hr_is_npy(hr_value file);

/* Returns HR_DATA unless the file is exactly one array of integers, in one or two dimensions. */
hr_status hr_npy_header_read(hr_value file, hr_npy_header *header, hr_error *err);

#endif
