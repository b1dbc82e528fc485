/* An Arrow type, parsed. An extension type is its storage, and a map is a list of structs. */
#ifndef HR_TABLE_TYPE_H
#define HR_TABLE_TYPE_H

#include <headrace/table.h>

#include "base/error.h"
#include "batch/types.h"

typedef enum hr_layout {
    HR_OTHER_LAYOUT, /* such as a union: carried along, but never read */
    HR_NULLS,
    HR_BITS,
    HR_NUMBERS,
    HR_DECIMALS,
    HR_FIXED_BYTES,
    HR_VARYING_BYTES,
    HR_BYTE_VIEWS,
    HR_LISTS,
    HR_LIST_VIEWS,
    HR_FIXED_LISTS,
    HR_STRUCTS,
    HR_DICTIONARY, /* its one child is the type of the values */
    HR_COMPUTED,   /* likewise; see table/computed.h */
} hr_layout;

/* A zeroed one can be freed. */
typedef struct hr_arrow_type {
    hr_layout layout;
    hr_type element; /* what a value, or a dictionary's index, reads as */
    int64_t width;   /* the bytes of a value, an index or an offset; a fixed-size list's length */
    int scale;       /* of a decimal */
    char *name;
    char *format;
    size_t n_children;
    struct hr_arrow_type *children;
} hr_arrow_type;

/* schema: borrowed. On failure `type` is half built. */
hr_status hr_arrow_type_parse(const struct ArrowSchema *schema, hr_arrow_type *type, hr_error *err);

/* Whether arrays of one can be read as the other. */
bool hr_arrow_type_equals(const hr_arrow_type *a, const hr_arrow_type *b);

/* Returns HR_DATA unless arrays with that schema can be read as the type. */
hr_status hr_arrow_type_check(const hr_arrow_type *type, const struct ArrowSchema *schema,
                              hr_error *err);

void hr_arrow_type_free(hr_arrow_type *type);

#endif
