/* Inflating and CRC-32, with libdeflate or else zlib. */
#ifndef HR_CODECS_INFLATE_H
#define HR_CODECS_INFLATE_H

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HR_DAMAGED_STREAM "its compressed data is damaged"

/* Inflate a zlib or a gzip stream, and check its sum. HR_DATA unless it gives exactly `size` bytes.
 * Both sizes must be below 4 GiB. */
hr_status hr_inflate(void *to, size_t size, const void *from, size_t from_size, hr_error *err);
hr_status hr_gunzip(void *to, size_t size, const void *from, size_t from_size, hr_error *err);

/* HR_DATA unless `sum` is the CRC-32 of the chunk. */
hr_status hr_check_crc32(const void *data, size_t size, uint32_t sum, hr_error *err);

#endif
