/* Writing a column's values as numbers of one type. Codes and stacks use this too. */
#ifndef HR_FIELDS_KINDS_NUMBERS_H
#define HR_FIELDS_KINDS_NUMBERS_H

#include "fields/kind.h"

typedef struct hr_numbers {
    const hr_arrow_type *from;
    hr_type to;
    bool keeps_nulls;   /* a null that has no fill is not an error */
    bool has_fill;      /* for nulls */
    bool fills_nan;     /* NaN becomes the fill too */
    bool checks_digits; /* of decimals that become floats by default */
    char fill[8];
    char padding[8];
} hr_numbers;

/* Takes the fill and the padding from the options, once `to` and `keeps_nulls` are set.
 * default_fill: for nulls that are not kept, if the options have no fill and the type can hold it.
 */
void hr_numbers_choose_fill(hr_numbers *numbers, const hr_field_options *options,
                            double default_fill);

/* Writes one run: of data, of nulls or of padding. Returns HR_DATA for a value that cannot be
 * converted. */
hr_status hr_numbers_write(const hr_numbers *numbers, const hr_run *run, char *to, hr_error *err);

/* Returns 1 for a value that is not a float. */
double hr_value_as_float(const hr_arrow_type *type, hr_value value);

typedef struct hr_quoted {
    char text[64];
} hr_quoted;

/* A value, as an error message shows it. */
hr_quoted hr_value_quote(const hr_arrow_type *type, hr_value value);

#endif
