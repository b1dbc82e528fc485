/* One token file, in memory: which format it has, and reading its tokens. */
#ifndef HR_TOKENS_FORMAT_H
#define HR_TOKENS_FORMAT_H

#include "tokens/index.h"

/* A file and those beside it. One that does not exist has a NULL `data`. */
typedef struct hr_token_bytes {
    hr_value tokens;
    hr_value megatron_index;
    hr_value datatrove_index;
    hr_value datatrove_metadata;
} hr_token_bytes;

typedef struct hr_token_format {
    const char *tokens;
    hr_type type;
    bool is_big_endian;
    bool is_transposed; /* it has the first token of every document, then every second, and so on */
    bool is_llm_c;
    hr_token_index index; /* which also has the number of tokens */
} hr_token_format;

/* bytes:        must outlast the format.
 * given:        the type that the user has given, or HR_NO_TYPE.
 * blames_index: after HR_DATA, whether the message is about the index. */
hr_status hr_token_format_read(hr_token_format *format, const hr_token_bytes *bytes, hr_type given,
                               bool *blames_index, hr_error *err);

/* Converts some of the file's tokens. Returns false if one of them does not fit. */
bool hr_token_format_copy(const hr_token_format *format, hr_range tokens, void *to, hr_type type);

/* The first of these positions that has the token, which must fit in the file's type; or else the
 * position after them. */
int64_t hr_token_format_find(const hr_token_format *format, hr_range tokens, int64_t token);

#endif
