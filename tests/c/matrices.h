/* Stored arrays and columns of sparse rows, built by hand. They all last until free_matrices. */
#ifndef TESTS_MATRICES_H
#define TESTS_MATRICES_H

#include "arrays.h"

typedef struct storage {
    int64_t chunk_rows; /* as in hr_stored_array */
    int64_t chunk_columns;
    uint64_t filters; /* without HR_DEFLATED in a build that cannot inflate */
    bool by_callback;
} storage;

/* Appends the numbers to one file that all arrays share. Chunks of zeros are not written.
 * The chunks may be changed. */
hr_stored_array *store(const char *numbers, hr_type type, int64_t rows, int64_t columns,
                       storage how);

/* Unaligned. They must fit. */
char *numbers_as(hr_type type, const double *numbers, int64_t count);

double number_at(const void *numbers, hr_type type, int64_t i);

/* CSR in memory. */
typedef struct matrix {
    int64_t rows;
    int64_t *offsets;
    double *indices;
    double *values;
    hr_type index_type;
    hr_type value_type;
} matrix;

/* A table with the one column "X", which is a slice at every level below that. */
producer sparse_producer(const matrix *rows);

/* All rows of the table as one batch, made inline. field: without its size and path. */
hr_status export_batch(producer *table, hr_field_options field, uint32_t loader_flags,
                       struct ArrowArray *out, hr_error *err);

/* Includes free_arrays. */
void free_matrices(void);

/* An hr_coo_reader, whose context points to a pointer into pieces that end with a count of -1. */
hr_coo_reader next_of_pieces;

#endif
