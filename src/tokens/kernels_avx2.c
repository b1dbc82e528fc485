/* A piece may begin anywhere in a row. Stores that straddle two cache lines are slow, so each loop
 * first writes single numbers until it is aligned. */
#include "tokens/kernels.h"

#include "base/by_size.h"
#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

enum {
    WRITE_AHEAD = 512, /* numbers; the hardware's own prefetching stops at each page boundary */
};

static int64_t until_aligned(const int64_t *to, int64_t count) {
    int64_t head = (int64_t)(-(uintptr_t)to % sizeof(__m256i) / sizeof *to);
    return head < count ? head : count;
}

HR_AVX2 HR_ALWAYS_INLINE __m256i load_four(const char *from, hr_type type) {
    if (type == HR_UINT16) return _mm256_cvtepu16_epi64(_mm_loadu_si64(from));
    __m128i tokens = _mm_loadu_si128((const __m128i *)from);
    return type == HR_INT32 ? _mm256_cvtepi32_epi64(tokens) : _mm256_cvtepu32_epi64(tokens);
}

HR_AVX2 HR_ALWAYS_INLINE void widen(int64_t *to, const char *from, int64_t count, hr_type type) {
    int64_t size = type == HR_UINT16 ? 2 : 4;
    int64_t at = until_aligned(to, count);
    hr_widen_plain(to, from, type, at);
    for (; at + 8 <= count; at += 8) {
        __builtin_prefetch(to + at + WRITE_AHEAD, 1);
        _mm256_store_si256((__m256i *)(to + at), load_four(from + at * size, type));
        _mm256_store_si256((__m256i *)(to + at + 4), load_four(from + (at + 4) * size, type));
    }
    hr_widen_plain(to + at, from + at * size, type, count - at);
}

HR_AVX2 void hr_widen_avx2(int64_t *to, const char *from, hr_type type, int64_t count) {
    switch (type) {
    case HR_UINT16: widen(to, from, count, HR_UINT16); break;
    case HR_INT32: widen(to, from, count, HR_INT32); break;
    default: widen(to, from, count, HR_UINT32);
    }
}

HR_AVX2 void hr_count_up_avx2(int64_t *to, int64_t count) {
    int64_t at = 0;
    for (int64_t head = until_aligned(to, count); at < head; at++) to[at] = at;
    __m256i first = _mm256_setr_epi64x(at, at + 1, at + 2, at + 3);
    for (; at + 8 <= count; at += 8) {
        __m256i second = _mm256_add_epi64(first, _mm256_set1_epi64x(4));
        __builtin_prefetch(to + at + WRITE_AHEAD, 1);
        _mm256_store_si256((__m256i *)(to + at), first);
        _mm256_store_si256((__m256i *)(to + at + 4), second);
        first = _mm256_add_epi64(first, _mm256_set1_epi64x(8));
    }
    for (; at < count; at++) to[at] = at;
}

HR_AVX2 HR_ALWAYS_INLINE __m256i compare(const char *tokens, __m256i wanted, size_t size) {
    __m256i loaded = _mm256_loadu_si256((const __m256i *)tokens);
    return size == 2 ? _mm256_cmpeq_epi16(loaded, wanted) : _mm256_cmpeq_epi32(loaded, wanted);
}

HR_AVX2 HR_ALWAYS_INLINE int64_t find(const char *tokens, int64_t count, const char *wanted,
                                      size_t size) {
    uint32_t token = 0;
    memcpy(&token, wanted, size);
    __m256i all = size == 2 ? _mm256_set1_epi16((short)token) : _mm256_set1_epi32((int)token);
    size_t at = 0;
    for (; at + 64 <= (size_t)count * size; at += 64) {
        uint64_t low = (uint32_t)_mm256_movemask_epi8(compare(tokens + at, all, size));
        uint64_t high = (uint32_t)_mm256_movemask_epi8(compare(tokens + at + 32, all, size));
        if (low | high) return (int64_t)((at + (size_t)__builtin_ctzll(low | high << 32)) / size);
    }
    int64_t done = (int64_t)(at / size);
    return done + hr_find_token_plain(tokens + at, count - done, wanted, size);
}

HR_AVX2 int64_t hr_find_token_avx2(const char *tokens, int64_t count, const char *wanted,
                                   size_t size) {
    return size == 2 ? find(tokens, count, wanted, 2) : find(tokens, count, wanted, 4);
}
#endif
