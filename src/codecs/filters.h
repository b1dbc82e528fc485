/* Undoing the filters of a stored chunk. */
#ifndef HR_CODECS_FILTERS_H
#define HR_CODECS_FILTERS_H

#include <headrace/stored.h>

#include "base/bytes.h"

/* Some bytes of a decompressed chunk. */
typedef struct hr_byte_span {
    size_t first;
    size_t end;
} hr_byte_span;

/* Writes at least the wanted bytes of `plain`, and widens `wanted` to those that it has written.
 * compressor: one of hr_chunk_filters. Both sizes must be below 4 GiB.
 * Returns HR_DATA unless the chunk decompresses to exactly the size of `plain`. */
hr_status hr_decompress(uint64_t compressor, const hr_bytes *packed, hr_bytes *plain,
                        hr_byte_span *wanted, hr_error *err);

/* Undoes HDF5's shuffle filter, which stores the first bytes of all `total` numbers, then their
 * second bytes, and so on. Writes `count` numbers, starting with number `first`.
 * number_size: 1, 2, 4 or 8. */
void hr_unshuffle(char *restrict to, const char *restrict from, size_t total, size_t first,
                  size_t count, size_t number_size);

#endif
