/* Reads some rows and columns of a matrix as sparse rows, which a table's fields can make dense.
 *
 * The result is an Arrow large list of structs of "index" and "value". Indices are uint16 up to a
 * width of 65,536, and int32 above that. Values keep their type, and entries keep their order.
 *
 * For each function here, `array` and `schema` are returned owned on HR_OK, and otherwise their
 * `release` is NULL. A damaged matrix gives HR_DATA, with the row in the message. The functions are
 * thread-safe. */
#ifndef HEADRACE_SPARSE_H
#define HEADRACE_SPARSE_H

#include <headrace/arrow_abi.h>
#include <headrace/stored.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_selection {
    size_t struct_size;
    const int64_t *rows; /* of the matrix, in increasing order */
    int64_t n_rows;
    /* For each column of the result, a distinct column of the matrix, or -1 for an empty column.
     * By default, column i of the result is column i of the matrix. */
    const int64_t *columns;
    int64_t width; /* from 1 to INT32_MAX */
} hr_selection;

typedef struct hr_csr {
    size_t struct_size;
    int64_t rows;
    int64_t columns;        /* at most INT32_MAX */
    const int64_t *offsets; /* rows + 1 offsets into `indices` and `values` */
    const hr_stored_array *indices;
    const hr_stored_array *values;
} hr_csr;

/* Entries in any order. */
typedef struct hr_coo_piece {
    const int64_t *rows;
    const int64_t *columns;
    const void *values;
    int64_t count;
} hr_coo_piece;

/* Gives the next piece, which must last until it is called again; or HR_END after the last. */
typedef hr_status hr_coo_reader(void *context, hr_coo_piece *piece, hr_error *err);

HR_API HR_NODISCARD hr_status hr_sparse_from_csr(const hr_csr *matrix,
                                                 const hr_selection *selection,
                                                 struct ArrowArray *array,
                                                 struct ArrowSchema *schema, hr_error *err);

/* Zeros are left out, apart from -0.0. The selected rows are all in memory at once. */
HR_API HR_NODISCARD hr_status hr_sparse_from_dense(const hr_stored_array *matrix,
                                                   const hr_selection *selection,
                                                   struct ArrowArray *array,
                                                   struct ArrowSchema *schema, hr_error *err);

/* Groups the entries by row. Row and column numbers may be any numbers from 0 up. Entries that are
 * not selected are left out. */
HR_API HR_NODISCARD hr_status hr_sparse_from_coo(hr_coo_reader *read, void *context, hr_type type,
                                                 const hr_selection *selection,
                                                 struct ArrowArray *array,
                                                 struct ArrowSchema *schema, hr_error *err);

#ifdef __cplusplus
}
#endif
#endif
