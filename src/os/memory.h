/* Memory that grows, and that is private or shared between processes. */
#ifndef HR_OS_MEMORY_H
#define HR_OS_MEMORY_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Forked children inherit neither the descriptor nor, unless hr_region_inherit is called, the
 * mapping. Shared memory has no name, and is freed when the last process closes it. */
typedef struct hr_region {
    char *base;
    size_t size;
    int fd; /* for sending to another process; -1 if private or finalised */
    bool shared;
} hr_region;

#define HR_NO_REGION ((hr_region){.fd = -1})

/* An empty file in memory, without a name; close it with hr_os_close. */
hr_status hr_os_memory_file(int *fd, hr_error *err);

/* The memory is zeroed. On failure the region is HR_NO_REGION. */
hr_status hr_region_create(hr_region *region, size_t size, bool shared, hr_error *err);

/* Maps all of another process's region. fd: taken, even on failure. */
hr_status hr_region_attach(hr_region *region, int fd, hr_error *err);

/* Makes at least `size` bytes usable. The contents are kept, but `base` may change. Shared memory
 * is committed here, so that running out is an error now and not a SIGBUS later. */
hr_status hr_region_grow(hr_region *region, size_t size, hr_error *err);

/* Closes the descriptor, and frees the memory past `size`. Afterwards the region cannot grow or be
 * sent to another process. */
void hr_region_finalize(hr_region *region, size_t size);

hr_status hr_region_inherit(hr_region *region, bool inherit, hr_error *err);

/* Frees shared memory now, though other processes may still map it. */
void hr_region_discard(hr_region *region);

/* Accepts HR_NO_REGION. */
void hr_region_close(hr_region *region);

#endif
