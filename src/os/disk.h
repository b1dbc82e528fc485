/* Reading and writing a file at given offsets. Any number of threads may share the descriptor. */
#ifndef HR_OS_DISK_H
#define HR_OS_DISK_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Whether the file's data takes memory instead of disk space, as on a tmpfs. */
bool hr_disk_is_memory(int fd);

/* Turns off read-ahead, which would read many rows for each one that is wanted, and access times.
 */
void hr_disk_expect_random_reads(int fd);

/* Starts reading a range into the page cache, and does not wait for it. */
void hr_disk_prefetch(int fd, int64_t offset, size_t size);

/* Reads all of the range, but only if that needs no waiting for the disk. */
bool hr_disk_read_cached(int fd, int64_t offset, void *data, size_t size);

/* These transfer all of the range, or fail with HR_SYSTEM. */
hr_status hr_disk_read(int fd, int64_t offset, void *data, size_t size, hr_error *err);
hr_status hr_disk_write(int fd, int64_t offset, const void *data, size_t size, hr_error *err);

/* Parts of a file that should still have this size and time of modification. */
typedef struct hr_file_spans {
    const char *path;
    int64_t size;
    int64_t modified_ns;
    const int64_t *bounds; /* the start and the end of each span, which lie within the size */
    size_t count;
    char *data; /* gets their bytes, one after the other */
} hr_file_spans;

/* Fails with HR_SYSTEM, also if the file has changed by the end of the last read. */
hr_status hr_disk_read_spans(const hr_file_spans *file, hr_error *err);

#endif
