/* The documents that are packed: rows of a resident table, with the columns to take from them.
 *
 * Call the functions that read a document inside an hr_file_guard. */
#ifndef HR_TOKENS_DOCUMENTS_H
#define HR_TOKENS_DOCUMENTS_H

#include "base/bytes.h"
#include "tokens/token_table.h"

/* A zeroed one can be freed. */
typedef struct hr_documents {
    hr_table *table;
    int64_t count;
    size_t *members; /* the index in the table of the tokens' column, and then of each other one */
    size_t n_members;
    bool has_positions;
    hr_bytes positions;
    hr_bytes files; /* for each chunk, the hr_mapped_file * that holds it, or NULL */
} hr_documents;

/* Consecutive tokens of one document. */
typedef struct hr_piece {
    const hr_tokens *files; /* if they are in token files; `tokens` then has positions in those */
    int64_t chunk;          /* otherwise, where the document is in the table */
    int64_t row;
    hr_range tokens;
    bool has_next; /* the document goes on after them */
} hr_piece;

/* Checks the options' columns and positions. On failure `documents` must still be freed. */
hr_status hr_documents_init(hr_documents *documents, hr_table *table,
                            const hr_pack_options *options, hr_error *err);
void hr_documents_free(hr_documents *documents);

/* If they are all the documents of some token files, in order, those files; otherwise NULL. */
hr_tokens *hr_documents_files(const hr_documents *documents);

/* The type of the lists that a column holds. The tokens are column 0. */
const hr_arrow_type *hr_documents_type(const hr_documents *documents, size_t column);
const char *hr_documents_name(const hr_documents *documents, size_t column);

/* Gives a whole document. */
hr_status hr_documents_find(const hr_documents *documents, int64_t document, hr_piece *whole,
                            hr_error *err);

/* Returns HR_DATA unless the other columns of a whole document are as long as its tokens. */
hr_status hr_documents_check(const hr_documents *documents, const hr_piece *whole, hr_error *err);

/* Converts a piece's numbers in one column. A bool is one byte. */
hr_status hr_documents_copy(const hr_documents *documents, const hr_piece *piece, size_t column,
                            void *to, hr_type type, hr_error *err);

#endif
