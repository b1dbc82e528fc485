/* Arrays of numbers that are stored in chunks, perhaps compressed, as those of HDF5 and Zarr are.
 * The format's own library says where the chunks are. Any number of threads may then read them at
 * once. */
#ifndef HEADRACE_STORED_H
#define HEADRACE_STORED_H

#include <headrace/source.h>
#include <headrace/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* Of a chunk that is read whole: one with filters, or of another width than the array's. */
    HR_MAX_CHUNK_BYTES = 1 << 30,
};

/* What was done to a chunk: perhaps the first of these, and then at most one of the others. */
enum hr_chunk_filters {
    HR_SHUFFLED = 1 << 0, /* the first bytes of all of its numbers come first, and so on */
    HR_DEFLATED = 1 << 1, /* as a zlib stream */
    HR_GZIP = 1 << 2,
    HR_ZSTD = 1 << 3,
    HR_BLOSC = 1 << 4, /* version 1, with any of its compressors and shuffles */
};

/* A chunk's rows, in this machine's byte order. A chunk at the array's edge has the full size. */
typedef struct hr_stored_chunk {
    int64_t offset;
    int64_t size;     /* in the file; 0 if it was never written, and has only the fill value */
    uint64_t filters; /* enum hr_chunk_filters */
} hr_stored_chunk;

/* A file as it was when the chunks were located. */
typedef struct hr_stored_file {
    const char *name; /* it must outlast the read */
    int64_t size;     /* -1 if there was no such file */
    int64_t modified_ns;
} hr_stored_file;

/* The chunks' offsets are into the first of these that is set: fetch, folder and fd. */
typedef struct hr_stored_array {
    size_t struct_size;
    hr_type type;
    int32_t fd; /* whose offset is neither used nor moved */
    int64_t rows;
    int64_t columns; /* default 1 */

    int64_t chunk_rows;            /* default: all */
    int64_t chunk_columns;         /* default: all */
    const hr_stored_chunk *chunks; /* in row-major order */
    int64_t n_chunks;

    /* For any other encoding, set this instead of the file and its chunks. It writes whole rows. */
    hr_status (*read)(void *context, int64_t first, int64_t count, void *to, hr_error *err);
    void *context; /* of each function */

    uint8_t fill[8];        /* its first bytes are the number that unwritten chunks hold */
    const uint32_t *crc32s; /* optional: of each chunk's stored bytes, as a zip lists them */

    /* Writes `size` bytes, which are all or part of that chunk. */
    hr_status (*fetch)(void *context, int64_t chunk, int64_t offset, int64_t size, void *to,
                       hr_error *err);

    /* Optional: the file that holds a chunk, which errors then name. With a folder, that file is
     * opened within it, and it is HR_DATA if the file has changed, vanished or appeared. */
    hr_stored_file (*file_of)(void *context, int64_t chunk);
    const char *folder;
} hr_stored_array;

typedef struct hr_stored_range {
    int64_t first; /* row */
    int64_t count;
} hr_stored_range;

/* Writes the rows of each range in turn. If the ranges rise, no chunk is decoded twice.
 * Returns HR_DATA, naming the row, if the file is damaged or ends too soon. */
HR_API HR_NODISCARD hr_status hr_stored_read(const hr_stored_array *array,
                                             const hr_stored_range *ranges, size_t n_ranges,
                                             void *to, hr_error *err);

#ifdef __cplusplus
}
#endif
#endif
