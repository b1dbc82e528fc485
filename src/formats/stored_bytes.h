/* Reading the stored bytes of an array's chunks, from wherever they are. */
#ifndef HR_FORMATS_STORED_BYTES_H
#define HR_FORMATS_STORED_BYTES_H

#include <headrace/stored.h>

#include "base/error.h"

#include <stdbool.h>

/* The file of a folder that was read last. A zeroed one has none. */
typedef struct hr_chunk_file {
    hr_stored_file found;
    bool is_open;
    int fd;
} hr_chunk_file;

/* Precedes the reads of a chunk. If the array has a folder, it opens and checks the chunk's file,
 * even if the chunk was never written. */
hr_status hr_chunk_file_open(hr_chunk_file *file, const hr_stored_array *array, int64_t chunk,
                             hr_error *err);

/* done: after a failure, the bytes that are known to have been read. */
hr_status hr_chunk_file_read(const hr_chunk_file *file, const hr_stored_array *array, int64_t chunk,
                             int64_t offset, size_t size, char *to, size_t *done, hr_error *err);

void hr_chunk_file_close(hr_chunk_file *file);

#endif
