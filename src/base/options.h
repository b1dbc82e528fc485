/* Reading an options struct from a program that was compiled against another version. */
#ifndef HR_BASE_OPTIONS_H
#define HR_BASE_OPTIONS_H

#include "base/error.h"

#include <stddef.h>

/* Copies `given`, which starts with its size, to the `size` bytes of `ours`. Members that it lacks
 * become zero; members that we lack must be zero. */
hr_status hr_options_read(void *ours, size_t size, const void *given, const char *type,
                          hr_error *err);

#endif
