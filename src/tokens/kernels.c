/* Plain loops, which the compiler vectorises. */
#include "tokens/kernels.h"

#include <headrace/tokens.h>

#include "base/by_size.h"
#include "batch/convert.h"

#include <string.h>

#define WIDEN(From)                                                                                \
    for (int64_t i = 0; i < count; i++) {                                                          \
        From token;                                                                                \
        memcpy(&token, from + (size_t)i * sizeof token, sizeof token);                             \
        ((int64_t *)to)[i] = token;                                                                \
    }                                                                                              \
    return true

bool hr_convert_tokens(void *to, hr_type to_type, const char *from, hr_type from_type,
                       int64_t count) {
    switch (to_type == HR_INT64 ? from_type : HR_NO_TYPE) {
    case HR_UINT16: WIDEN(uint16_t);
    case HR_INT32: WIDEN(int32_t);
    case HR_UINT32: WIDEN(uint32_t);
    default: return hr_convert(to, to_type, from, from_type, (size_t)count);
    }
}

enum {
    BLOCK = 64, /* tokens that are compared without a branch */
};

#define FIND(Token)                                                                                \
    do {                                                                                           \
        Token ours;                                                                                \
        memcpy(&ours, wanted, sizeof ours);                                                        \
        for (; at + BLOCK <= count; at += BLOCK) {                                                 \
            Token matches = 0;                                                                     \
            for (int64_t i = at; i < at + BLOCK; i++) {                                            \
                Token token;                                                                       \
                memcpy(&token, tokens + (size_t)i * sizeof token, sizeof token);                   \
                matches += token == ours;                                                          \
            }                                                                                      \
            if (matches) break;                                                                    \
        }                                                                                          \
    } while (0)

HR_ALWAYS_INLINE int64_t find(const char *tokens, int64_t count, const char *wanted, size_t size) {
    int64_t at = 0;
    if (size == 2) FIND(uint16_t);
    if (size == 4) FIND(uint32_t);
    while (at < count && memcmp(tokens + (size_t)at * size, wanted, size) != 0) at++;
    return at;
}

int64_t hr_find_token(const char *tokens, int64_t count, const char *wanted, size_t size) {
    return HR_BY_SIZE(size, find, tokens, count, wanted);
}

void hr_count_up(int64_t *to, int64_t count) {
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
