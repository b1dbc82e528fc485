/* Fields: how each column of a table becomes part of a batch. */
#ifndef HEADRACE_FIELD_H
#define HEADRACE_FIELD_H

#include <headrace/image.h>
#include <headrace/source.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HR_MAX_STACKED = 1 << 20,
    HR_MAX_PADDED_AXES = 30,
};

/* A column that has no field is batched as follows.
 *
 * - Numbers, bools and times keep their type. A null becomes NaN in a type of floats, and is an
 *   error in any other.
 * - Decimals of scale 0 become int64, and others float64. Their fractions may round, but it is an
 *   error if the hundredths would change.
 * - Strings and binary become Arrow's large types, and keep their nulls. Text must be UTF-8.
 * - Dictionaries become int64 codes. Their values, also unused ones, are numbered in the order in
 *   which they first appear in the dictionaries of the chunks that have rows. A null is -1.
 * - Lists and maps become large lists, and keep their nulls.
 * - Fixed-size lists and structs keep their type. A null makes each of its parts null. */

enum hr_field_flags {
    HR_FIELD_CODES = 1 << 0,    /* values become their int64 codes among the categories */
    HR_FIELD_DECODE = 1 << 1,   /* a dictionary gives its values, and not codes */
    HR_FIELD_PAD_LEFT = 1 << 2, /* padding comes before a list's own elements */
    HR_FIELD_SPARSE = 1 << 3,   /* sparse rows stay sparse */
    HR_FIELD_LOG1P = 1 << 4,    /* the values of sparse rows become log(1 + x), after any scaling */

    /* At any depth, nulls stay null, dictionaries give their values, and decimals give their bytes.
     * The column can have no other option, and its members can have no fields. */
    HR_FIELD_AS_STORED = 1 << 5,
};

/* Columns of numbers, bools or decimals, side by side in fixed-size lists. */
typedef struct hr_stack_options {
    size_t struct_size;
    const char *const *columns;
    size_t n_columns; /* at least 1; all stacks together may have HR_MAX_STACKED */
} hr_stack_options;

/* Several images from one decode, each with its own random choices. The batch has a struct of them,
 * whose members are named "0", "1" and so on. Each needs a size. All must have the same mode, and
 * the first says how the column is read: its HR_IMAGE_EXIF, `decoder` and `raw` apply. */
typedef struct hr_views_options {
    size_t struct_size;
    const hr_image_options *const *images;
    size_t n_images; /* from 1 to HR_MAX_VIEWS */
} hr_views_options;

/* What it means if the first value of a row is negative. Tahoe-100M begins each cell that way. */
typedef enum hr_marker {
    HR_MARKER_REFUSED, /* the batch fails with HR_INVALID, even if bad rows are skipped */
    HR_MARKER_DROPPED, /* the entry is a marker, and is left out */
    HR_MARKER_ABSENT,  /* it is an ordinary value */
} hr_marker;

/* The columns from which a field with a width makes a new one. There is either one column of sparse
 * or dense rows, or else a column of lists of indices and then one of lists of values. In each row
 * those two lists must have the same length, and a null list is empty. */
typedef struct hr_matrix_inputs {
    size_t struct_size;
    const char *const *columns;
    int32_t n_columns; /* 1 or 2 */
    hr_marker marker;  /* only with two columns */
} hr_matrix_inputs;

/* A row becomes a list of the tokens of its non-zero values, by falling score, and by rising index
 * where scores are equal. A score is value / scale, in float64. A value of NaN is an error. */
typedef struct hr_ranks_options {
    size_t struct_size;
    const int32_t *tokens; /* one for each index below the width; if negative, it is left out */
    const double *scales;  /* as many, positive and finite where there is a token; NULL for 1 */
    const int32_t *first;  /* a token that begins each list, or NULL */
    const int32_t *last;   /* one that ends it. Truncation keeps both. */
} hr_ranks_options;

/* How one column is batched. If the column holds lists, the padding applies to those of one axis,
 * and the type, the fill, the categories and the image apply to the values inside. */
typedef struct hr_field_options {
    size_t struct_size;
    const char *path; /* the column's name; for a member of a struct, "column.member" */
    uint32_t flags;   /* enum hr_field_flags */
    hr_type type;     /* of numbers and codes in the batch; a value that does not fit is an error */
    const void *fill; /* one value of the batch's type, which replaces nulls and NaN */

    /* With `padding`, one value of the batch's type, all lists are made as long as the longest. */
    const void *padding;
    int64_t multiple_of; /* that length is rounded up to a multiple of this */
    int64_t max_length;  /* longer lists are truncated first */
    const char *mask;    /* names a column of bools to add after this one: false for padding */

    /* Category i is category_bytes from category_offsets[i] to category_offsets[i + 1]: a string,
     * or a number in the column's type. By default the categories are the column's distinct values,
     * sorted (strings by their bytes), or a dictionary's values in their own order; see
     * hr_source_categories. NaN counts as null unless it is a given category, and -0.0 as 0.0. */
    int64_t n_categories;
    const char *category_bytes;
    const int64_t *category_offsets;
    const int64_t *category_codes; /* by default, category i has the code i */
    const int64_t *unknown;        /* the code of any other value, which is otherwise an error */

    /* With a width, the column holds the rows of a matrix. Sparse rows are lists of structs of an
     * index and a value, in any order; values with the same index are added up. Dense rows are
     * lists of `width` numbers. A null row is all zeros. The rows become fixed-size lists, of
     * float32 by default. With HR_FIELD_SPARSE they become lists of structs, with int32 indices in
     * increasing order. */
    int64_t width;    /* at most INT32_MAX */
    double normalize; /* each row is scaled to this sum, unless its own sum is 0 */

    const hr_image_options *image; /* the column holds images; no other option is allowed */

    /* With a stack, the field makes a new column named `path`, of float32 by default. It takes only
     * the options `type` and `fill`, and never keeps nulls. Unless the table's options list the
     * columns, the new column replaces the one of the same name, or else comes before the first
     * that it stacks; and the stacked columns are left out unless they have fields of their own. */
    const hr_stack_options *stack;

    const hr_views_options *views; /* instead of `image` */

    /* These two need `padding`. The axis counts levels of lists: 0 is the outermost, and -1 the
     * innermost. On every other axis, all lists of a batch must have one length. A null or empty
     * row is all padding. The mask has only the padded axis. */
    int64_t pad_axis;
    const char *lengths; /* names a column of int64 to add after the mask: the truncated lengths */

    /* These two need a width. With inputs, the field makes a new column as a stack does. With
     * ranks, it takes a type, which is int64 by default, and the options for padding. */
    const hr_matrix_inputs *inputs;
    const hr_ranks_options *ranks;
} hr_field_options;

#ifdef __cplusplus
}
#endif
#endif
