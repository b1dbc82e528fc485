/* Token files, and packing documents into rows of one length for a language model.
 *
 * These tables compute each row when a batch needs it, and write it straight into the batch. Any
 * order is fast, and the workers may be threads or processes. They take every field that suits a
 * list of numbers, but codes need their categories to be given. */
#ifndef HEADRACE_TOKENS_H
#define HEADRACE_TOKENS_H

#include <headrace/table.h>

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Memory-mapped files of tokens. Any thread may use it. All of them together keep at most 64 large
 * files open. */
typedef struct hr_tokens hr_tokens;

enum {
    HR_IGNORED_LABEL = -100,
    HR_MAX_PACK_LENGTH = 1 << 24,
};

/* A long call asks this many times a second, on its own thread. If the answer is true, that call
 * returns HR_INTERRUPTED. */
typedef bool hr_should_stop(void *context);

typedef struct hr_tokens_options {
    size_t struct_size;
    const char *const *paths; /* of the tokens; each file's index is found beside it */
    size_t n_paths;

    /* Optional. This token ends each document, in addition to the ends that an index gives. In
     * llm.c's files it begins each document, and a document may continue in the next such file.
     * Without it, a file that has no index is one document. */
    const int64_t *eos;

    hr_type type; /* an integer type, for files that do not state theirs; the others must agree */
    uint32_t reserved;
} hr_tokens_options;

/* Maps the files, and reads only their headers. It recognises Megatron's NAME.bin by NAME.idx,
 * datatrove's NAME.ds by NAME.ds.index and NAME.ds.metadata, and NumPy's and llm.c's files by their
 * first bytes. Any other file holds bare little-endian tokens.
 *
 * A small index is checked whole. In a large one, each entry is checked when it is used. A file
 * that is written to afterwards fails the batches that read it.
 *
 * out: on HR_OK returned owned; otherwise NULL.
 * Returns HR_DATA, naming the file, if it is damaged or disagrees with the options. */
HR_API HR_NODISCARD hr_status hr_tokens_open(const hr_tokens_options *options, hr_tokens **out,
                                             hr_error *err);

/* The number of tokens in all of the files. */
HR_API int64_t hr_tokens_count(const hr_tokens *tokens);

HR_API void hr_tokens_release(hr_tokens *tokens); /* accepts NULL */

/* A table with a row for each document, in the column "input_ids": lists of the files' type, or of
 * int64 if their types differ. With `eos` it scans the files, and keeps 8 bytes for each document.
 * tokens:      borrowed; the table takes its own reference.
 * should_stop: may be NULL.
 * out:         on HR_OK returned owned; otherwise NULL. */
HR_API HR_NODISCARD hr_status hr_table_from_tokens(hr_tokens *tokens, hr_should_stop *should_stop,
                                                   void *context, hr_table **out, hr_error *err);

enum hr_pack_flags {
    /* Rows hold whole documents, by best fit. A document that is too long is cut into pieces of
     * `length`. By default, documents are joined and cut every `length` tokens. */
    HR_PACK_WHOLE = 1 << 0,

    /* A label is the next token, and HR_IGNORED_LABEL at the end of a document. By default it is
     * the token itself, and HR_IGNORED_LABEL at each position 0.
     *
     * Loss masks move with the labels, and are 0 at the end of a document. They are the `others`
     * whose names begin with "loss_", or are "label_mask", "labels_mask", "completion_mask",
     * "assistant_mask", "assistant_masks" or "response_mask". */
    HR_PACK_SHIFT = 1 << 1,

    HR_PACK_SHUFFLE = 1 << 2, /* the documents are shuffled first, by `seed` */

    /* Rows are lists without padding, so hr_batch_values gives a batch as one row. See
     * hr_sequence_bounds. */
    HR_PACK_FLATTEN = 1 << 3,
};

typedef struct hr_pack_options {
    size_t struct_size;
    uint64_t flags; /* enum hr_pack_flags */
    int64_t length; /* from 1 to HR_MAX_PACK_LENGTH */
    int64_t pad;    /* the token that fills a row */
    uint64_t seed;
    const char *column; /* lists of integers, where a null is empty; by default "input_ids" */

    /* More columns to pack, which hold numbers or bools in lists of the same lengths. They keep
     * their names and types, and are padded with 0. But if one is named "labels", the labels are
     * taken from its integers instead of from the tokens. */
    const char *const *others;
    size_t n_others;

    /* Document i is row positions[i] of the table. By default all rows are packed. */
    const int64_t *positions;
    int64_t n_positions;

    hr_should_stop *should_stop; /* optional */
    void *context;
} hr_pack_options;

/* Packs a table's documents into a table with the int64 columns "input_ids", "labels" and
 * "position_ids", and then the others. Each is a fixed-size list of `length`. Positions restart
 * with each document and each row. Padding has position 0 and HR_IGNORED_LABEL.
 *
 * No token is copied. The new table keeps 8 bytes for each document; with HR_PACK_WHOLE, 16 for
 * each document and each row. Its rows depend only on the documents and the options.
 *
 * table:   borrowed; the new table takes its own reference. It must not be lazy or packed.
 * options: everything that the members point to is copied.
 * out:     on HR_OK returned owned; otherwise NULL. */
HR_API HR_NODISCARD hr_status hr_table_pack(hr_table *table, const hr_pack_options *options,
                                            hr_table **out, hr_error *err);

/* The same as hr_table_from_tokens and then hr_table_pack. But without HR_PACK_WHOLE,
 * HR_PACK_SHUFFLE and `positions`, it takes constant time and memory, also with `eos`. */
HR_API HR_NODISCARD hr_status hr_tokens_pack(hr_tokens *tokens, const hr_pack_options *options,
                                             hr_table **out, hr_error *err);

/* Finds the sequences of a flattened batch, for FlashAttention. One begins wherever a position is
 * not one more than the position before it.
 * cu_seq_lens: has room for count + 1 numbers. It gets the start of each sequence, and then count.
 * max_length:  gets the length of the longest.
 * Returns the number of sequences. */
HR_API int32_t hr_sequence_bounds(const int64_t *position_ids, int32_t count, int32_t *cu_seq_lens,
                                  int32_t *max_length);

#ifdef __cplusplus
}
#endif
#endif
