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

#endif
