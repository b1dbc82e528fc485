/* Making Arrow arrays and schemas of our own. Each owns its buffers and its children, which start
 * out released, so one that is half built can be released too. */
#ifndef HR_TABLE_BUILDER_H
#define HR_TABLE_BUILDER_H

#include "table/array.h"

/* Without nulls. On failure it is marked released. */
hr_status hr_array_make(hr_array *out, int64_t length, int n_buffers, size_t n_children,
                        hr_error *err);

/* Gives an array that hr_array_make made a buffer, and frees the one that it had.
 * memory: from malloc; taken. */
void hr_array_give(hr_array *array, int buffer, void *memory);

/* Likewise for a dictionary, which is returned to be made. */
hr_array *hr_array_add_dictionary(hr_array *array);

/* Makes `part` a slice of any array, which then lasts until both have been released. They share
 * their children, so nobody may move those out. */
hr_status hr_array_share(hr_array *whole, hr_range elements, hr_array *part, hr_error *err);

/* On failure it is marked released.
 * format: copied.
 * name:   must be static. */
hr_status hr_arrow_schema_make(struct ArrowSchema *out, const char *format, const char *name,
                               size_t n_children, hr_error *err);

struct ArrowSchema *hr_arrow_schema_add_dictionary(struct ArrowSchema *schema);

#endif
