/* Each number goes by way of int64_t or double, in blocks that stay in the cache, so that there is
 * a loop for each type and not for each pair. */
#include "fields/convert.h"

#include <math.h>
#include <string.h>

enum {
    BLOCK = 256,
};

static float float_of(uint32_t bits) {
    float value;
    return memcpy(&value, &bits, sizeof value), value;
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    return memcpy(&bits, &value, sizeof bits), bits;
}

static float from_half(uint16_t half) {
    uint32_t magnitude = (half & 0x7fffU) << 13;
    /* The product moves the exponent to float's bias, and makes subnormals normal. */
    uint32_t bits = (half & 0x7c00) == 0x7c00 ? magnitude | 0x7f800000
                                              : bits_of(float_of(magnitude) * 0x1p112F);
    return float_of(bits | (half & 0x8000U) << 16);
}

static uint16_t to_half(double value) {
    unsigned sign = signbit(value) ? 0x8000 : 0;
    double size = fabs(value);
    if (isnan(value)) return (uint16_t)(sign | 0x7e00);
    if (size >= 65520) return (uint16_t)(sign | 0x7c00);
    int exponent = size < 0x1p-14 ? -14 : ilogb(size);
    /* A carry out of the mantissa goes into the exponent, as it should. */
    return (uint16_t)(sign | (((unsigned)(exponent + 14) << 10) +
                              (unsigned)rint(scalbn(size, 10 - exponent))));
}

static uint16_t to_bfloat(double value) {
    uint32_t bits = bits_of((float)value);
    return (uint16_t)(isnan(value) ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* `x` is each element of `from` in turn, and `result` goes to `to`. */
#define EACH(From, To, result)                                                                     \
    for (size_t i = 0; i < count; i++) {                                                           \
        From x;                                                                                    \
        memcpy(&x, (const char *)from + i * sizeof x, sizeof x);                                   \
        To y = (To)(result);                                                                       \
        memcpy((char *)to + i * sizeof y, &y, sizeof y);                                           \
    }                                                                                              \
    break

#define WIDEN_INTEGERS(To)                                                                         \
    case HR_INT8: EACH(int8_t, To, x);                                                             \
    case HR_BOOL:                                                                                  \
    case HR_UINT8: EACH(uint8_t, To, x);                                                           \
    case HR_INT16: EACH(int16_t, To, x);                                                           \
    case HR_UINT16: EACH(uint16_t, To, x);                                                         \
    case HR_INT32: EACH(int32_t, To, x);                                                           \
    case HR_UINT32: EACH(uint32_t, To, x);                                                         \
    case HR_INT64: EACH(int64_t, To, x);                                                           \
    case HR_UINT64: EACH(uint64_t, To, x)

static void widen_to_double(double *to, const void *from, hr_type type, size_t count) {
    switch (type) {
        WIDEN_INTEGERS(double);
    case HR_FLOAT16: EACH(uint16_t, double, from_half(x));
    case HR_BFLOAT16: EACH(uint16_t, double, float_of((uint32_t)x << 16));
    case HR_FLOAT32: EACH(float, double, x);
    default: EACH(double, double, x);
    }
}

static void narrow_from_double(void *to, hr_type type, const double *from, size_t count) {
    switch (type) {
    case HR_BOOL: EACH(double, uint8_t, x != 0);
    case HR_FLOAT16: EACH(double, uint16_t, to_half(x));
    case HR_BFLOAT16: EACH(double, uint16_t, to_bfloat(x));
    case HR_FLOAT32: EACH(double, float, x);
    default: EACH(double, double, x);
    }
}

static bool make_whole(int64_t *to, const void *from, hr_type type, size_t count) {
    double reals[BLOCK];
    widen_to_double(reals, from, type, count);
    for (size_t i = 0; i < count; i++) {
        if (!(reals[i] >= -0x1p63 && reals[i] < 0x1p63)) return false;
        to[i] = (int64_t)reals[i];
        if ((double)to[i] != reals[i]) return false;
    }
    return true;
}

static bool widen_to_integer(int64_t *to, const void *from, hr_type type, size_t count) {
    switch (type) {
        WIDEN_INTEGERS(int64_t);
    default: return make_whole(to, from, type, count);
    }
    int64_t signs = 0;
    for (size_t i = 0; type == HR_UINT64 && i < count; i++) signs |= to[i];
    return signs >= 0;
}

static bool narrow_from_integer(void *to, hr_type type, const int64_t *from, size_t count) {
    size_t size = hr_types[type].size;
    switch (size) {
    case 1: EACH(int64_t, uint8_t, x);
    case 2: EACH(int64_t, uint16_t, x);
    case 4: EACH(int64_t, uint32_t, x);
    default: EACH(int64_t, int64_t, x);
    }
    if (type == HR_INT64) return true;
    unsigned bits = size == 8 ? 63 : 8 * (unsigned)size;
    uint64_t bias = hr_types[type].kind == 'i' ? UINT64_C(1) << (bits - 1) : 0;
    uint64_t all = 0;
    for (size_t i = 0; i < count; i++) all |= (uint64_t)from[i] + bias;
    return all >> bits == 0;
}

bool hr_convert(void *to, hr_type to_type, const void *from, hr_type from_type, size_t count) {
    size_t to_size = hr_types[to_type].size;
    if (to_type == from_type) return memcpy(to, from, count * to_size), true;
    bool is_integer = hr_types[to_type].kind == 'i' || hr_types[to_type].kind == 'u';
    for (size_t done = 0; done < count; done += BLOCK) {
        size_t n = count - done < BLOCK ? count - done : BLOCK;
        const char *source = (const char *)from + done * hr_types[from_type].size;
        char *target = (char *)to + done * to_size;
        if (is_integer) {
            int64_t integers[BLOCK];
            if (!widen_to_integer(integers, source, from_type, n) ||
                !narrow_from_integer(target, to_type, integers, n))
                return false;
        } else {
            double reals[BLOCK];
            widen_to_double(reals, source, from_type, n);
            narrow_from_double(target, to_type, reals, n);
        }
    }
    return true;
}

double hr_decimal_to_double(const char *from, size_t size, int scale) {
    bool is_negative = from[size - 1] & 0x80;
    long double magnitude = 0;
    for (size_t at = size; at;) {
        uint32_t word;
        memcpy(&word, from + (at -= sizeof word), sizeof word);
        magnitude = magnitude * 0x1p32L + (is_negative ? ~word : word);
    }
    long double value = is_negative ? -(magnitude + 1) : magnitude;
    long double power = 1;
    for (int i = 0; i < (scale < 0 ? -scale : scale); i++) power *= 10;
    return (double)(scale < 0 ? value * power : value / power);
}
