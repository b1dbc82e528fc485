/* The loops over tokens. The tokens that they read need not be aligned. */
#ifndef HR_TOKENS_KERNELS_H
#define HR_TOKENS_KERNELS_H

#include "batch/types.h"

/* As hr_convert, but faster from the usual types of tokens to int64. */
bool hr_convert_tokens(void *to, hr_type to_type, const char *from, hr_type from_type,
                       int64_t count);

/* The index of the first token that has the same `size` bytes as `wanted`; or count. */
int64_t hr_find_token(const char *tokens, int64_t count, const char *wanted, size_t size);

/* Writes 0, 1, 2 and so on. */
void hr_count_up(int64_t *to, int64_t count);

/* Their parts. These widen uint16, int32 and uint32, and the last finds tokens of 2 or 4 bytes. */
void hr_widen_plain(int64_t *to, const char *from, hr_type type, int64_t count);
int64_t hr_find_token_plain(const char *tokens, int64_t count, const char *wanted, size_t size);
#ifdef __x86_64__
void hr_widen_avx2(int64_t *to, const char *from, hr_type type, int64_t count);
void hr_count_up_avx2(int64_t *to, int64_t count);
int64_t hr_find_token_avx2(const char *tokens, int64_t count, const char *wanted, size_t size);
#endif

#endif
