/* Where the documents of one token file are. An index may be damaged, and may change while it is
 * mapped. So each number is checked after it has been read, each time that it is used. */
#ifndef HR_TOKENS_INDEX_H
#define HR_TOKENS_INDEX_H

#include "table/array.h"

typedef enum hr_index_kind {
    HR_EVEN_INDEX,     /* all documents are of one length, so it needs no file */
    HR_MEGATRON_INDEX, /* sequences, and the first sequence of each document */
    HR_ENDS_INDEX,     /* datatrove's: the end of each document */
} hr_index_kind;

typedef struct hr_token_index {
    hr_index_kind kind;
    int64_t n_documents;
    int64_t n_tokens;
    const char *entries; /* Megatron's lengths, or datatrove's ends */

    /* Megatron's. */
    int64_t n_sequences;
    int64_t token_size;
    const char *starts;
    const char *bounds; /* NULL if each sequence is a document */
} hr_token_index;

/* These two check the header and both ends of an index, or all of a small one.
 * bytes: must outlast the index. */
hr_status hr_megatron_index_read(hr_token_index *index, hr_value bytes, size_t data_size,
                                 hr_type *type, hr_error *err);
hr_status hr_ends_index_read(hr_token_index *index, hr_value bytes, int64_t n_tokens,
                             hr_error *err);

/* The tokens of a document, which lie within the file. Returns HR_DATA if its entries, or their
 * neighbours, are damaged. */
hr_status hr_index_document(const hr_token_index *index, int64_t document, hr_range *tokens,
                            hr_error *err);

/* The document that has one of the file's tokens; or, in a damaged index, some document. */
int64_t hr_index_find(const hr_token_index *index, int64_t position);

#endif
