/* Reading a stored array. */
#ifndef HR_FORMATS_STORED_H
#define HR_FORMATS_STORED_H

#include <headrace/stored.h>

#include "base/bytes.h"
#include "batch/types.h"
#include "codecs/filters.h"
#include "formats/stored_bytes.h"

/* For one thread. It keeps the chunk that it read last. A zeroed one can be closed. */
typedef struct hr_reader {
    hr_stored_array array; /* with its defaults filled in */
    size_t number_size;
    size_t row_size;
    int64_t across; /* chunks side by side */
    hr_chunk_file file;
    int64_t held;         /* the chunk whose stored bytes are in `packed`, or -1 */
    hr_byte_span decoded; /* the part of it that is in `plain`, if it is compressed */
    hr_bytes packed;
    hr_bytes plain;
    int64_t failed_row;
} hr_reader;

/* Checks the description, whose chunks must outlast the reader. */
hr_status hr_reader_open(hr_reader *reader, const hr_stored_array *array, hr_error *err);

/* As hr_stored_read, for ranges within the array; but a failure's row is left in failed_row. */
hr_status hr_reader_read(hr_reader *reader, const hr_stored_range *ranges, size_t n_ranges,
                         char *to, hr_error *err);

void hr_reader_close(hr_reader *reader);

#endif
