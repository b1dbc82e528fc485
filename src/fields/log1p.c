/* The C library's log1pf would take longer than all else that is done to a cell. This has no branch
 * or call, so compilers vectorise it. */
#include "fields/log1p.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

enum {
    MANTISSA_BITS = 23,
    BITS_OF_ROOT_HALF = 0x3f3504f3,
};

/* For finite x > -1. With 1 + x = m * 2^k, and m within a factor of root 2 of 1,
 * log(m) = 2 atanh(s) for s = (m - 1) / (m + 1), whose series falls by 34 times with each term. */
static inline float log1p_of_usual(float x) {
    float whole = 1 + x;
    int32_t bits;
    memcpy(&bits, &whole, sizeof bits);
    int32_t k = (bits - BITS_OF_ROOT_HALF) >> MANTISSA_BITS;
    bits -= k * (1 << MANTISSA_BITS);
    float m;
    memcpy(&m, &bits, sizeof m);
    float f = m - 1;
    float s = f / (m + 1);
    float z = s * s;
    float tail = z * (2.0F / 3 + z * (2.0F / 5 + z * (2.0F / 7 + z * (2.0F / 9))));
    float rounded_away = (x - (whole - 1)) / whole;
    /* 2s = f - sf, which keeps the error of s out of the largest term. */
    return (float)k * 0.69314718F + (f - (s * (f - tail) - rounded_away));
}

void hr_log1p(float *values, size_t count) {
    int32_t all_usual = 1;
    for (size_t i = 0; i < count; i++) all_usual &= (values[i] > -1) & (values[i] < INFINITY);
    if (all_usual)
        for (size_t i = 0; i < count; i++) values[i] = log1p_of_usual(values[i]);
    else
        for (size_t i = 0; i < count; i++) values[i] = log1pf(values[i]);
}
