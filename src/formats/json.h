/* Reading JSON in two steps. A metadata scan checks the text, and finds the rows and the types of
 * the columns. Then hr_json_chunk_read turns ranges of those rows into Arrow.
 *
 * A row is an object, and each of its keys is a column. A column gets an Arrow type only if that
 * type holds all of its values exactly. Any other column is large_utf8, with each value's JSON. */
#ifndef HR_FORMATS_JSON_H
#define HR_FORMATS_JSON_H

#include "base/bytes.h"
#include "table/array.h"

enum {
    HR_JSON_MAX_ROW_BYTES = 128 << 20,
};

/* One thread at a time. After a failure it can only be freed. */
typedef struct hr_json_metadata_scan hr_json_metadata_scan;

/* How far a text was read, in bytes from its start. */
typedef struct hr_json_progress {
    int64_t rows;
    size_t used;  /* the rest must be given again; after HR_DATA, the start of the bad row */
    size_t fault; /* after HR_DATA, where the error is */
} hr_json_progress;

typedef struct hr_json_column {
    int64_t values; /* how many rows have the key */
    int64_t bytes;  /* their approximate size in Arrow */
} hr_json_column;

hr_status hr_json_metadata_scan_new(hr_json_metadata_scan **out, hr_error *err);
void hr_json_metadata_scan_free(hr_json_metadata_scan *metadata_scan);

/* Selects a key as a column. Other keys are then only checked. Call it before reading. */
hr_status hr_json_metadata_scan_choose(hr_json_metadata_scan *metadata_scan, hr_value key,
                                       hr_error *err);

/* Begins a file, which has objects one after another, or one array of them. */
void hr_json_metadata_scan_begin(hr_json_metadata_scan *metadata_scan);

/* Reads the whole rows in the file's next text. is_last: whether the file ends with it. */
hr_status hr_json_metadata_scan_read(hr_json_metadata_scan *metadata_scan, hr_value text,
                                     bool is_last, hr_json_progress *progress, hr_error *err);

/* The numbers of this file's columns, in order of appearance. Valid until the next call. */
const size_t *hr_json_metadata_scan_present(const hr_json_metadata_scan *metadata_scan,
                                            size_t *count);

/* Of all files so far. Columns are numbered in order of appearance. */
size_t hr_json_metadata_scan_count_columns(const hr_json_metadata_scan *metadata_scan);
hr_json_column hr_json_metadata_scan_column(const hr_json_metadata_scan *metadata_scan,
                                            size_t number);

/* A struct of the columns. out: to be released, even on failure. It borrows its names, which last
 * until the metadata scan reads again or is freed. */
hr_status hr_json_metadata_scan_schema(const hr_json_metadata_scan *metadata_scan,
                                       struct ArrowSchema *out, hr_error *err);

/* text:   whole rows that a metadata scan has read. Other text that does not fit the schema gives
 *         HR_DATA, but its UTF-8 is not checked.
 * schema: borrowed; a struct of some of that scan's columns, in any order.
 * out:    on HR_OK returned owned; otherwise marked released. */
hr_status hr_json_chunk_read(hr_value text, const struct ArrowSchema *schema, hr_array *out,
                             hr_error *err);

#endif
