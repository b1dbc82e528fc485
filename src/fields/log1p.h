#ifndef HR_FIELDS_LOG1P_H
#define HR_FIELDS_LOG1P_H

#include <stddef.h>

/* Replaces each x by log(1 + x), within 1.1 units in the last place. */
void hr_log1p(float *values, size_t count);

#endif
