#include "tokens/kernels.h"

#include <headrace/tokens.h>

#include "base/by_size.h"
#include "base/cpu.h"
#include "batch/convert.h"

#include <string.h>

#define WIDEN(From)                                                                                \
    for (int64_t i = 0; i < count; i++) {                                                          \
        From token;                                                                                \
        memcpy(&token, from + (size_t)i * sizeof token, sizeof token);                             \
        to[i] = token;                                                                             \
    }                                                                                              \
    break

void hr_widen_plain(int64_t *to, const char *from, hr_type type, int64_t count) {
    switch (type) {
    case HR_UINT16: WIDEN(uint16_t);
    case HR_INT32: WIDEN(int32_t);
    default: WIDEN(uint32_t);
    }
}

bool hr_convert_tokens(void *to, hr_type to_type, const char *from, hr_type from_type,
                       int64_t count) {
    bool is_usual = from_type == HR_UINT16 || from_type == HR_INT32 || from_type == HR_UINT32;
    if (to_type != HR_INT64 || !is_usual)
        return hr_convert(to, to_type, from, from_type, (size_t)count);
#ifdef __x86_64__
    if (hr_cpu_has_avx2()) return hr_widen_avx2(to, from, from_type, count), true;
#endif
    return hr_widen_plain(to, from, from_type, count), true;
}

HR_ALWAYS_INLINE int64_t find(const char *tokens, int64_t count, const char *wanted, size_t size) {
    int64_t at = 0;
    while (at < count && memcmp(tokens + (size_t)at * size, wanted, size) != 0) at++;
    return at;
}

int64_t hr_find_token_plain(const char *tokens, int64_t count, const char *wanted, size_t size) {
    return HR_BY_SIZE(size, find, tokens, count, wanted);
}

int64_t hr_find_token(const char *tokens, int64_t count, const char *wanted, size_t size) {
#ifdef __x86_64__
    if ((size == 2 || size == 4) && hr_cpu_has_avx2())
        return hr_find_token_avx2(tokens, count, wanted, size);
#endif
    return hr_find_token_plain(tokens, count, wanted, size);
}

void hr_count_up(int64_t *to, int64_t count) {
#ifdef __x86_64__
    if (hr_cpu_has_avx2()) {
        hr_count_up_avx2(to, count);
        return;
    }
#endif
    for (int64_t i = 0; i < count; i++) to[i] = i;
}

int32_t hr_sequence_bounds(const int64_t *position_ids, int32_t count, int32_t *cu_seq_lens,
                           int32_t *max_length) {
    int32_t found = 0;
    *cu_seq_lens = *max_length = 0;
    for (int32_t start = 0, end; start < count; start = end) {
        uint64_t shift = (uint64_t)position_ids[start] - (uint64_t)start;
        end = start + 1;
        while (end < count && (uint64_t)position_ids[end] - (uint64_t)end == shift) end++;
        if (end - start > *max_length) *max_length = end - start;
        cu_seq_lens[++found] = end;
    }
    return found;
}
