/* Reading an options struct, whose caller may have been compiled against another version. */
#ifndef HR_BASE_OPTIONS_H
#define HR_BASE_OPTIONS_H

#include "base/error.h"

#include <stddef.h>
#include <stdint.h>

/* Copies `given`, which starts with its size, to the `size` bytes of `ours`. Members that `given`
 * lacks become zero. Members that `ours` lacks must be zero in `given`. */
hr_status hr_options_read(void *ours, size_t size, const void *given, const char *type,
                          hr_error *err);

hr_status hr_check_range(const char *name, int64_t value, int64_t min, int64_t max, hr_error *err);

#endif
