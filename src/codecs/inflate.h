/* Undoing the filters of a stored chunk. */
#ifndef HR_CODECS_INFLATE_H
#define HR_CODECS_INFLATE_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>

/* Inflates a zlib stream, and checks its sum. HR_DATA unless it gives exactly `size` bytes.
 * Both sizes must be below 4 GiB. */
hr_status hr_inflate(void *to, size_t size, const void *from, size_t from_size, hr_error *err);

/* Undoes HDF5's shuffle filter, which stores the first bytes of all `total` numbers, then their
 * second bytes, and so on. Writes `count` numbers, starting with number `first`.
 * number_size: 1, 2, 4 or 8. */
void hr_unshuffle(char *restrict to, const char *restrict from, size_t total, size_t first,
                  size_t count, size_t number_size);

#endif
