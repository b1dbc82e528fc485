/* The second pass over JSON: rows that were surveyed, as Arrow. */
#ifndef HR_FORMATS_JSON_CHUNK_H
#define HR_FORMATS_JSON_CHUNK_H

#include "table/array.h"

/* text:   what a metadata scan used of one text. If it is another, and does not fit, that is
 * HR_DATA; but its UTF-8 is not checked again. schema: borrowed; a struct of some of that metadata
 * scan's columns, in any order. out:    returned owned; on failure it is marked released. */
hr_status hr_json_chunk_read(hr_value text, const struct ArrowSchema *schema, hr_array *out,
                             hr_error *err);

#endif
