/* What all the values of a JSON column have in common, and the Arrow type that holds them. */
#ifndef HR_FORMATS_JSON_SHAPE_H
#define HR_FORMATS_JSON_SHAPE_H

#include "formats/json_scanner.h"

/* A zeroed one has seen no value. */
typedef struct hr_json_shape {
    char *name;
    size_t name_size;
    hr_json_kind kind; /* of the values that are not null */
    unsigned seen;
    bool is_irregular; /* of a column: no Arrow type holds its values, so it has no parts */
    bool has_all_keys; /* its first object has been read to the end */
    size_t n_parts;    /* an array's one element, or an object's members */
    struct hr_json_shape *parts;
} hr_json_shape;

hr_status hr_json_shape_name(hr_json_shape *shape, hr_value name, hr_error *err);

/* Reads a value of the column, and returns about how many bytes it takes as Arrow. If the scanner
 * fails because its text ends, the same value may be read again.
 * room: how many more parts there may be in all columns; it is kept up to date. */
int64_t hr_json_shape_add(hr_json_shape *column, hr_json_scanner *scanner, size_t *room);

/* has_gaps: whether some rows lack the column. out: to be released, even on failure. */
hr_status hr_json_shape_describe(const hr_json_shape *column, bool has_gaps,
                                 struct ArrowSchema *out, hr_error *err);

void hr_json_shape_free(hr_json_shape *shape);

#endif
