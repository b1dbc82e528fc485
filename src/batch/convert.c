/* Each number goes by way of int64_t or double, in blocks that stay in the cache, so that there is
 * a loop for each type and not for each pair. */
#include "batch/convert.h"

#include <math.h>
#include <stdlib.h>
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
    uint64_t bits;
    memcpy(&bits, &size, sizeof bits);
    uint64_t exponent = size < 0x1p-14 ? 1023 - 14 : bits >> 52;
    /* Adding a power of two that is this much larger rounds to a half's last place. */
    double rounded;
    bits = (exponent + 52 - 10) << 52;
    memcpy(&rounded, &bits, sizeof rounded);
    rounded += size;
    memcpy(&bits, &rounded, sizeof bits);
    /* A carry out of the mantissa goes into the exponent, as it should. */
    return (uint16_t)(sign | (((exponent - (1023 - 14)) << 10) + (bits & 0xfff)));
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

static void widen_to_double(void *to, const void *from, hr_type type, size_t count) {
    switch (type) {
        WIDEN_INTEGERS(double);
    case HR_FLOAT16: EACH(uint16_t, double, from_half(x));
    case HR_BFLOAT16: EACH(uint16_t, double, float_of((uint32_t)x << 16));
    case HR_FLOAT32: EACH(float, double, x);
    default: EACH(double, double, x);
    }
}

/* False if a finite one has become infinite. */
static bool narrow_from_double(void *to, hr_type type, const double *from, size_t count) {
    double limit = 0x1.ffffffp127; /* the least that rounds to infinity */
    switch (type) {
    case HR_FLOAT16: limit = 65520; EACH(double, uint16_t, to_half(x));
    case HR_BFLOAT16: limit = 0x1.feffffp127; EACH(double, uint16_t, to_bfloat(x));
    case HR_FLOAT32: EACH(double, float, x);
    default: return memcpy(to, from, count * sizeof *from), true;
    }
    bool overflows = false;
    for (size_t i = 0; i < count; i++)
        overflows |= (fabs(from[i]) >= limit) & (fabs(from[i]) < INFINITY);
    return !overflows;
}

/* By way of a double, these would be rounded twice. False for any other type. */
static bool long_to_float(void *to, const void *from, hr_type type, size_t count) {
    switch (type) {
    case HR_INT64: EACH(int64_t, float, x);
    case HR_UINT64: EACH(uint64_t, float, x);
    default: return false;
    }
    return true;
}

/* The upper half of its range is beyond int64_t. */
static bool double_to_unsigned(char *to, const double *from, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (!(from[i] >= 0 && from[i] < 0x1p64)) return false;
        uint64_t whole = (uint64_t)from[i];
        if ((double)whole != from[i]) return false;
        memcpy(to + i * sizeof whole, &whole, sizeof whole);
    }
    return true;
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
    if (type == HR_BOOL) bits = 1;
    uint64_t bias = hr_types[type].kind == 'i' ? UINT64_C(1) << (bits - 1) : 0;
    uint64_t all = 0;
    for (size_t i = 0; i < count; i++) all |= (uint64_t)from[i] + bias;
    return all >> bits == 0;
}

static bool convert_block(char *to, hr_type to_type, const char *from, hr_type from_type,
                          size_t count) {
    if (to_type == HR_FLOAT32 && long_to_float(to, from, from_type, count)) return true;
    if (hr_types[to_type].kind == 'f' ||
        (to_type == HR_UINT64 && hr_types[from_type].kind == 'f')) {
        double reals[BLOCK];
        widen_to_double(reals, from, from_type, count);
        return to_type == HR_UINT64 ? double_to_unsigned(to, reals, count)
                                    : narrow_from_double(to, to_type, reals, count);
    }
    int64_t integers[BLOCK];
    return widen_to_integer(integers, from, from_type, count) &&
           narrow_from_integer(to, to_type, integers, count);
}

bool hr_convert(void *to, hr_type to_type, const void *from, hr_type from_type, size_t count) {
    size_t to_size = hr_types[to_type].size;
    if (to_type == from_type) return memcpy(to, from, count * to_size), true;
    if (to_type == HR_FLOAT64) return widen_to_double(to, from, from_type, count), true;
    if (to_type == HR_INT64 && hr_types[from_type].kind == 'i')
        return widen_to_integer(to, from, from_type, count);
    for (size_t done = 0; done < count; done += BLOCK)
        if (!convert_block((char *)to + done * to_size, to_type,
                           (const char *)from + done * hr_types[from_type].size, from_type,
                           count - done < BLOCK ? count - done : BLOCK))
            return false;
    return true;
}

/* Lists the indices of the NaNs, puts zeros there, and returns how many there are. */
static size_t take_out_nans(double *reals, size_t count, uint16_t *indices) {
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        indices[found] = (uint16_t)i;
        found += isnan(reals[i]) != 0;
    }
    for (size_t i = 0; i < found; i++) reals[indices[i]] = 0;
    return found;
}

bool hr_convert_filling(void *to, hr_type to_type, const void *from, hr_type from_type,
                        size_t count, const void *fill) {
    if (!fill || hr_types[from_type].kind != 'f')
        return hr_convert(to, to_type, from, from_type, count);
    size_t size = hr_types[to_type].size;
    for (size_t done = 0; done < count; done += BLOCK) {
        size_t part = count - done < BLOCK ? count - done : BLOCK;
        char *out = (char *)to + done * size;
        double reals[BLOCK];
        uint16_t nans[BLOCK];
        widen_to_double(reals, (const char *)from + done * hr_types[from_type].size, from_type,
                        part);
        size_t n_nans = take_out_nans(reals, part, nans);
        if (!hr_convert(out, to_type, reals, HR_FLOAT64, part)) return false;
        for (size_t i = 0; i < n_nans; i++) memcpy(out + nans[i] * size, fill, size);
    }
    return true;
}

typedef struct decimal {
    bool is_negative;
    size_t n_words;    /* without leading zeros */
    uint32_t words[8]; /* of its magnitude, lowest first */
} decimal;

static decimal read_decimal(const char *from, size_t size) {
    decimal number = {.is_negative = from[size - 1] & 0x80};
    memcpy(number.words, from, size);
    bool carry = true;
    for (size_t i = 0; i < size / sizeof *number.words; i++) {
        if (number.is_negative) number.words[i] = ~number.words[i] + carry;
        carry = carry && number.words[i] == 0;
        if (number.words[i]) number.n_words = i + 1;
    }
    return number;
}

static double decimal_to_double(const decimal *number, int scale) {
    long double value = 0;
    for (size_t i = number->n_words; i--;) value = value * 0x1p32L + number->words[i];
    long double power = 1;
    for (int i = 0; i < abs(scale); i++) power *= 10;
    /* Where a double holds both exactly, there is just one rounding. */
    if (value <= 0x1p53L && abs(scale) <= 22)
        return scale < 0 ? (double)value * (double)power : (double)value / (double)power;
    return (double)(scale < 0 ? value * power : value / power);
}

/* Returns false if the last digit is not 0, and the number is then unusable. */
static bool drop_zero(decimal *number) {
    uint64_t rest = 0;
    for (size_t i = number->n_words; i--; rest %= 10) {
        rest = rest << 32 | number->words[i];
        number->words[i] = (uint32_t)(rest / 10);
    }
    return rest == 0;
}

static bool decimal_to_whole(decimal number, int scale, uint64_t *whole) {
    for (; scale > 0; scale--)
        if (!drop_zero(&number)) return false;
    for (size_t i = 2; i < number.n_words; i++)
        if (number.words[i]) return false;
    *whole = (uint64_t)number.words[1] << 32 | number.words[0];
    for (; scale < 0; scale++)
        if (__builtin_mul_overflow(*whole, 10, whole)) return false;
    return true;
}

bool hr_convert_decimal(void *to, hr_type to_type, const char *from, size_t size, int scale) {
    decimal number = read_decimal(from, size);
    if (hr_types[to_type].kind == 'f') {
        double real = decimal_to_double(&number, scale);
        if (number.is_negative) real = -real;
        return isfinite(real) && hr_convert(to, to_type, &real, HR_FLOAT64, 1);
    }
    uint64_t whole;
    if (!decimal_to_whole(number, scale, &whole)) return false;
    if (!number.is_negative) return hr_convert(to, to_type, &whole, HR_UINT64, 1);
    whole = -whole;
    return whole >> 63 && hr_convert(to, to_type, &whole, HR_INT64, 1);
}

bool hr_decimal_is_kept(double real, const char *from, size_t size, int scale) {
    if (fabs(real) < 0x1p46) return true; /* where doubles are at most 1/128 apart */
    decimal number = read_decimal(from, size);
    uint64_t digits;
    if (decimal_to_whole(number, scale, &digits) && digits <= UINT64_C(1) << 53)
        return fabs(real) == (double)digits;
    for (decimal shorter = number; drop_zero(&shorter);) number = shorter;
    return decimal_to_whole(number, 0, &digits) && digits < UINT64_C(1000000000000000);
}

/* The length of the character at `at`, which is not ASCII; 0 if it is malformed. */
static size_t character_size(const uint8_t *at, size_t left) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t size = 2U + (*at >= 0xe0) + (*at >= 0xf0);
    if (*at < 0xc0 || *at >= 0xf8 || size > left) return 0;
    uint32_t point = *at & 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        if ((at[i] & 0xc0) != 0x80) return 0;
        point = point << 6 | (at[i] & 0x3fU);
    }
    bool is_surrogate = point >= 0xd800 && point <= 0xdfff;
    return point < least[size] || point > 0x10ffff || is_surrogate ? 0 : size;
}

bool hr_is_utf8(const char *text, size_t size) {
    for (size_t at = 0, step; at < size; at += step) {
        uint64_t eight = UINT64_MAX;
        if (size - at >= sizeof eight) memcpy(&eight, text + at, sizeof eight);
        if (!(eight & 0x8080808080808080U))
            step = sizeof eight;
        else
            step = text[at] & 0x80 ? character_size((const uint8_t *)text + at, size - at) : 1;
        if (step == 0) return false;
    }
    return true;
}
