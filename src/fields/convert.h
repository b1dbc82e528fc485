/* Numbers from one type to another. Neither side need be aligned. */
#ifndef HR_FIELDS_CONVERT_H
#define HR_FIELDS_CONVERT_H

#include "batch/types.h"

/* False if an integer type cannot hold one of them exactly. Floats round to the nearest, and a bool
 * is true for all but zero. */
bool hr_convert(void *to, hr_type to_type, const void *from, hr_type from_type, size_t count);

/* A little-endian two's complement integer of `size` bytes, a multiple of 4, over 10^scale. */
double hr_decimal_to_double(const char *from, size_t size, int scale);

#endif
