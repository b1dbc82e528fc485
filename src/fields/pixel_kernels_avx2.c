#include "fields/pixel_kernels.h"

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>

/* Called with constants, so that its loops unroll and its branches go. */
#define SPECIALISED HR_AVX2 __attribute__((always_inline)) static inline

SPECIALISED __m256i load(const void *from) {
    return _mm256_loadu_si256(from);
}

SPECIALISED __m256i add_products(__m256i sums, __m256i pairs, __m256i weights) {
    return _mm256_add_epi32(sums, _mm256_madd_epi16(pairs, weights));
}

/* A level in the high byte, times twice its weight, has the shifted product in its high half. */
SPECIALISED void down_by(size_t taps, int16_t *to, size_t size, const uint8_t *const *rows,
                         const __m256i *doubled, __m256i bias, const uint8_t *ahead) {
    const __m256i zero = _mm256_setzero_si256();
    for (size_t at = 0; at < size; at += sizeof zero) {
        __builtin_prefetch(ahead + at);
        __m256i low = bias;
        __m256i high = bias;
        for (size_t tap = 0; tap < taps; tap++) {
            __m256i levels = load(rows[tap] + at);
            low = _mm256_add_epi16(
                low, _mm256_mulhi_epu16(_mm256_unpacklo_epi8(zero, levels), doubled[tap]));
            high = _mm256_add_epi16(
                high, _mm256_mulhi_epu16(_mm256_unpackhi_epi8(zero, levels), doubled[tap]));
        }
        __m256i *out = (__m256i *)(to + at); /* the unpacking went lane by lane */
        _mm256_storeu_si256(out, _mm256_permute2x128_si256(low, high, 0x20));
        _mm256_storeu_si256(out + 1, _mm256_permute2x128_si256(low, high, 0x31));
    }
}

HR_AVX2 static void resize_down(int16_t *to, const hr_pixels *from, const hr_filter *filter,
                                size_t row) {
    if (filter->pairs > HR_FEW_PAIRS) {
        hr_pixel_kernels_scalar.resize_down(to, from, filter, row);
        return;
    }
    const uint8_t *rows[2 * HR_FEW_PAIRS];
    __m256i doubled[2 * HR_FEW_PAIRS];
    size_t taps = 0;
    for (size_t tap = 0; tap < 2 * filter->pairs; tap++) {
        int16_t weight = hr_filter_pair(filter, row, tap / 2)[tap % 2];
        if (weight == 0) continue;
        rows[taps] = from->data + ((size_t)filter->first[row] + tap) * from->stride;
        doubled[taps++] = _mm256_slli_epi16(_mm256_set1_epi16(weight), 1);
    }
    size_t size = (size_t)from->width * HR_PIXEL;
    __m256i bias = _mm256_set1_epi16((int16_t)(filter->pairs - 1));
    /* A crop does not fit in the nearest caches, so a later row is asked for now. */
    size_t later = (size_t)filter->first[row] + taps + 1;
    const uint8_t *ahead = from->data + (later < (size_t)from->height ? later : 0) * from->stride;
    switch (taps) {
    case 2: down_by(2, to, size, rows, doubled, bias, ahead); break;
    case 3: down_by(3, to, size, rows, doubled, bias, ahead); break;
    case 4: down_by(4, to, size, rows, doubled, bias, ahead); break;
    default: down_by(taps, to, size, rows, doubled, bias, ahead);
    }
}

/* Two neighbours for one pixel of a group, and two for the fourth after it, paired by channel. */
SPECIALISED __m256i neighbours(const int16_t *from, const int32_t *first) {
    const __m256i by_channel = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15));
    const __m128i *low = (const __m128i *)(from + (size_t)first[0] * HR_PIXEL);
    const __m128i *high = (const __m128i *)(from + (size_t)first[4] * HR_PIXEL);
    return _mm256_shuffle_epi8(_mm256_loadu2_m128i(high, low), by_channel);
}

SPECIALISED __m256i pack(__m256i low, __m256i high) {
    return _mm256_packs_epi32(_mm256_srai_epi32(low, HR_ACROSS_SHIFT),
                              _mm256_srai_epi32(high, HR_ACROSS_SHIFT));
}

SPECIALISED void across_by(size_t pairs, uint8_t *restrict to, const int16_t *from,
                           hr_filter filter) {
    const __m256i half = _mm256_set1_epi32(1 << (HR_ACROSS_SHIFT - 1));
    const __m256i *next_weights = (const __m256i *)filter.weights;
    for (size_t x = 0; x < filter.size; x += HR_GROUP) {
        const int32_t *first = filter.first + x;
        __m256i sums[4] = {half, half, half, half};
        for (size_t pair = 0; pair < pairs; pair++) {
            const int16_t *at = from + 2 * pair * HR_PIXEL;
            __m256i all = load(next_weights++);
            sums[0] = add_products(sums[0], neighbours(at, first), _mm256_shuffle_epi32(all, 0));
            sums[1] =
                add_products(sums[1], neighbours(at, first + 1), _mm256_shuffle_epi32(all, 0x55));
            sums[2] =
                add_products(sums[2], neighbours(at, first + 2), _mm256_shuffle_epi32(all, 0xaa));
            sums[3] =
                add_products(sums[3], neighbours(at, first + 3), _mm256_shuffle_epi32(all, 0xff));
        }
        _mm256_storeu_si256((__m256i *)(to + x * HR_PIXEL),
                            _mm256_packus_epi16(pack(sums[0], sums[1]), pack(sums[2], sums[3])));
    }
}

HR_AVX2 static void resize_across(uint8_t *to, const int16_t *from, const hr_filter *filter) {
    switch (filter->pairs) {
    case 1: across_by(1, to, from, *filter); break;
    case 2: across_by(2, to, from, *filter); break;
    default: across_by(filter->pairs, to, from, *filter);
    }
}

HR_AVX2 static void split(uint8_t *to, size_t stride, const uint8_t *pixels, size_t count) {
    const __m256i by_channel = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    for (size_t x = 0; x < count; x += 16) {
        const __m128i *from = (const __m128i *)(pixels + x * HR_PIXEL);
        __m256i even = _mm256_shuffle_epi8(_mm256_loadu2_m128i(from + 2, from), by_channel);
        __m256i odd = _mm256_shuffle_epi8(_mm256_loadu2_m128i(from + 3, from + 1), by_channel);
        _mm256_storeu2_m128i((__m128i *)(to + stride + x), (__m128i *)(to + x),
                             _mm256_permute4x64_epi64(_mm256_unpacklo_epi32(even, odd), 0xd8));
        _mm256_storeu2_m128i((__m128i *)(to + 3 * stride + x), (__m128i *)(to + 2 * stride + x),
                             _mm256_permute4x64_epi64(_mm256_unpackhi_epi32(even, odd), 0xd8));
    }
}

HR_AVX2 static void squeeze(uint8_t *to, size_t channels, const uint8_t *pixels, size_t count) {
    static const uint8_t kept[HR_PIXEL][16] = {
        {0, 4, 8, 12},
        {0, 1, 4, 5, 8, 9, 12, 13},
        {0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14},
        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
    };
    __m128i order = _mm_loadu_si128((const __m128i *)kept[channels - 1]);
    for (size_t x = 0; x < count; x += 4) {
        __m128i four = _mm_loadu_si128((const __m128i *)(pixels + x * HR_PIXEL));
        _mm_storeu_si128((__m128i *)(to + x * channels), _mm_shuffle_epi8(four, order));
    }
}

/* With 1/255 in two parts, this is the correctly rounded quotient for every level. */
SPECIALISED __m256 over_255(const uint8_t *from) {
    const float high = 1.0F / 255;
    const float low = (float)(1.0 / 255 - high);
    __m256 levels = _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadu_si64(from)));
    return _mm256_fmadd_ps(levels, _mm256_set1_ps(high),
                           _mm256_mul_ps(levels, _mm256_set1_ps(low)));
}

SPECIALISED __m128i to_bfloat(__m256 values) {
    __m256i bits = _mm256_castps_si256(values);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
    bits = _mm256_srli_epi32(bits, 16);
    return _mm_packus_epi32(_mm256_castsi256_si128(bits), _mm256_extracti128_si256(bits, 1));
}

SPECIALISED void store(hr_type type, char *to, size_t i, __m256 values, bool streams) {
    if (type == HR_FLOAT32) {
        float *at = (float *)to + i;
        streams ? _mm256_stream_ps(at, values) : _mm256_storeu_ps(at, values);
        return;
    }
    __m128i *at = (__m128i *)((uint16_t *)to + i);
    __m128i halves =
        type == HR_FLOAT16 ? _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT) : to_bfloat(values);
    streams ? _mm_stream_si128(at, halves) : _mm_storeu_si128(at, halves);
}

/* from: whole vectors. */
SPECIALISED void normalise_as(hr_type type, char *to, hr_samples from, const hr_levels *levels,
                              bool streams) {
    static const int32_t phases[HR_PIXEL][HR_PIXEL + 8] = {
        {0},
        {0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1},
        {0, 1, 2, 0, 1, 2, 0, 1, 2, 0, 1, 2},
        {0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3},
    };
    const int32_t *phase = phases[from.period - 1];
    __m256i next = load(phase + phase[8]);
    __m256i channels = _mm256_add_epi32(load(phase), _mm256_set1_epi32((int)from.channel));
    __m256 mean = _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128 *)levels->mean), channels);
    __m256 std = _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128 *)levels->std), channels);
    for (size_t i = 0; i < from.count; i += 8) {
        store(type, to, i, _mm256_div_ps(_mm256_sub_ps(over_255(from.data + i), mean), std),
              streams);
        if (from.period != 3) continue; /* the others divide 8 */
        mean = _mm256_permutevar8x32_ps(mean, next);
        std = _mm256_permutevar8x32_ps(std, next);
    }
}

HR_AVX2 static void normalise(char *to, hr_samples from, const hr_levels *levels, bool streams) {
    size_t size = levels->type == HR_FLOAT32 ? sizeof(float) : sizeof(uint16_t);
    hr_samples rest = from;
    from.count -= rest.count %= from.period == 3 ? 24 : 8;
    rest.data += from.count;
    /* A line that is streamed only in part costs more than it saves. */
    streams &= rest.count == 0 && ((uintptr_t)to | from.count * size) % 64 == 0;
    switch (levels->type) {
    case HR_FLOAT32: normalise_as(HR_FLOAT32, to, from, levels, streams); break;
    case HR_FLOAT16: normalise_as(HR_FLOAT16, to, from, levels, streams); break;
    default: normalise_as(HR_BFLOAT16, to, from, levels, streams);
    }
    if (rest.count) hr_pixel_kernels_scalar.normalise(to + from.count * size, rest, levels, false);
}

const hr_pixel_kernels hr_pixel_kernels_avx2 = {resize_down, resize_across, split, squeeze,
                                                normalise};
#endif
