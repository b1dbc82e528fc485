/* Memory that grows, and that is private or shared between processes. */
#ifndef HR_OS_MEMORY_H
#define HR_OS_MEMORY_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Forked children inherit neither the mapping nor the descriptor, unless hr_region_inherit says so.
 * Shared memory has no name, and goes when the last process lets go of it. */
typedef struct hr_region {
    char *base;
    size_t size;
    int fd; /* for sending to another process; -1 if private or sealed */
    bool shared;
} hr_region;

#define HR_NO_REGION ((hr_region){.fd = -1})

/* An empty file in memory, without a name; close it with hr_os_close. */
hr_status hr_os_memory_file(int *fd, hr_error *err);

/* The memory is zeroed. On failure the region is HR_NO_REGION. */
hr_status hr_region_create(hr_region *region, size_t size, bool shared, hr_error *err);

/* Maps all of another process's region. fd: taken, even on failure. */
hr_status hr_region_attach(hr_region *region, int fd, hr_error *err);

/* Makes at least `size` bytes usable, keeping the contents but perhaps not the base. Shared memory
 * is committed here, so that running out is an error now and not a SIGBUS later. */
hr_status hr_region_grow(hr_region *region, size_t size, hr_error *err);

/* Gives up the descriptor, and all memory past `size`. The region can no longer grow or be sent. */
void hr_region_seal(hr_region *region, size_t size);

hr_status hr_region_inherit(hr_region *region, bool inherit, hr_error *err);

/* Frees shared memory now, though other processes may still map it. */
void hr_region_discard(hr_region *region);

/* Accepts HR_NO_REGION. */
void hr_region_close(hr_region *region);

#endif
