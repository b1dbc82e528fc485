/* Inflating and CRC-32, with libdeflate or else zlib. */
#ifndef HR_CODECS_INFLATE_H
#define HR_CODECS_INFLATE_H

#include <headrace/status.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Inflates a zlib or gzip stream, and checks its sum. Both sizes must be below 4 GiB.
 * Returns HR_DATA unless it gives exactly `size` bytes, and HR_INVALID without a library. */
hr_status hr_inflate(bool is_gzip, void *to, size_t size, const void *from, size_t from_size);

/* Returns HR_DATA unless that is the CRC-32 of the bytes, and HR_INVALID without a library. */
hr_status hr_check_crc32(const void *data, size_t size, uint32_t sum);

#endif
