/* Token files as one run of tokens. A position counts the tokens of all the files before it.
 *
 * Call the functions that return a status inside an hr_file_guard. Their errors name the file. */
#ifndef HR_TOKENS_TOKENS_H
#define HR_TOKENS_TOKENS_H

#include <headrace/tokens.h>

#include "table/array.h"

hr_tokens *hr_tokens_retain(hr_tokens *tokens);

hr_status hr_tokens_copy(const hr_tokens *tokens, hr_range range, void *to, hr_type type,
                         hr_error *err);

/* What the last call of hr_tokens_document_end has found. A zeroed one knows nothing. */
typedef struct hr_tokens_cursor {
    int64_t file;
    int64_t document; /* in that file's index */
    int64_t end;      /* of that document, as a position; or 0 */
} hr_tokens_cursor;

/* Finds where the document ends that has the token at `position`. It gives `limit` instead if that
 * is lower, and reads no further. The positions that share a cursor must rise. */
hr_status hr_tokens_document_end(const hr_tokens *tokens, hr_tokens_cursor *cursor,
                                 int64_t position, int64_t limit, int64_t *end, hr_error *err);

/* The files' own type, or int64 if their types differ. */
hr_type hr_tokens_type(const hr_tokens *tokens);

/* Returns -1 if there is an eos, because only a scan can then tell. */
int64_t hr_tokens_n_documents(const hr_tokens *tokens);

/* Where one of those documents is. */
hr_status hr_tokens_document(const hr_tokens *tokens, int64_t document, hr_range *range,
                             hr_error *err);

#endif
