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
};

/* Without options, a column comes as follows.
 *
 * - Numbers, bools and times are the same. A null is NaN if the type has that, or else an error.
 * - Decimals of scale 0 are int64. Others are float64, and their fractions may round; but it is an
 *   error if the hundredths would change.
 * - Strings and binary are large ones, with nulls. Text that is not UTF-8 is an error.
 * - Dictionaries are int64 codes, in the order in which the chunks first have the values; null is
 * -1.
 * - Lists and maps are large lists, with nulls.
 * - Fixed-size lists and structs are the same. A null makes each of its parts null. */

enum hr_field_flags {
    HR_FIELD_CODES = 1 << 0,    /* values become their int64 codes among the categories */
    HR_FIELD_DECODE = 1 << 1,   /* a dictionary gives its values, and not codes */
    HR_FIELD_PAD_LEFT = 1 << 2, /* padding comes before a list's own elements */
    HR_FIELD_SPARSE = 1 << 3,   /* sparse rows stay so */
    HR_FIELD_LOG1P = 1 << 4,    /* their values become log(1 + x), after any scaling */

    /* At any depth nulls stay null, dictionaries give their values, and decimals their bytes. This
     * excludes all other options, for the column's members too. */
    HR_FIELD_AS_STORED = 1 << 5,
};

/* Columns of numbers, bools or decimals, side by side in fixed-size lists. */
typedef struct hr_stack_options {
    size_t struct_size;
    const char *const *columns;
    size_t n_columns; /* at least 1; those of all stacks, at most HR_MAX_STACKED */
} hr_stack_options;

/* How one column is batched. All but the padding applies to the values within any lists. */
typedef struct hr_field_options {
    size_t struct_size;
    const char *path; /* the column's name; for a member of a struct, "column.member" */
    uint32_t flags;   /* enum hr_field_flags */
    hr_type type;     /* to which numbers and codes are converted; one that does not fit fails */
    const void *fill; /* one value of the batch's type, for nulls and NaN */

    /* With `padding`, one value of the batch's type, all lists are made as long as the longest. */
    const void *padding;
    int64_t multiple_of; /* to which that length is rounded up */
    int64_t max_length;  /* longer lists lose their ends first */
    const char *mask;    /* a column of bools to add after this one: true where there is data */

    /* Category i is the bytes from category_offsets[i] to [i + 1]: a string's, or a number's in the
     * column's type. Without them, the categories are the values in the order of the table.
     * NaN counts as null unless it is among those given, and -0.0 as 0.0. */
    int64_t n_categories;
    const char *category_bytes;
    const int64_t *category_offsets;
    const int64_t *category_codes; /* by default, i */
    const int64_t *unknown;        /* the code of any other value, which is otherwise an error */

    /* With a width, the column holds sparse rows: lists of structs of an index and a value, in any
     * order, and added up where an index comes twice. A null row is empty. They become fixed-size
     * lists, of float32 by default; or with HR_FIELD_SPARSE, such lists with rising int32 indices.
     */
    int64_t width;    /* at most INT32_MAX */
    double normalize; /* the sum to which each row is scaled, unless its own is 0 */

    const hr_image_options *image; /* the column holds images; this excludes all of the above */

    /* The field makes a column named `path`, of float32 by default. Of the above it takes only
     * `type` and `fill`, and it never keeps nulls. Unless the table's options name the columns, it
     * takes the place of the column of that name, or else comes before the first that it stacks;
     * and those that it stacks are left out unless they have fields of their own. */
    const hr_stack_options *stack;
} hr_field_options;

#ifdef __cplusplus
}
#endif
#endif
