/* A table: Arrow data, as a source of batches. The data is either all in memory, or read one chunk
 * at a time by a callback (a lazy table). A table never changes, and any thread may use it. */
#ifndef HEADRACE_TABLE_H
#define HEADRACE_TABLE_H

#include <headrace/arrow_abi.h>
#include <headrace/field.h>
#include <headrace/source.h>
#include <headrace/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_table hr_table;

enum {
    HR_MAX_NESTING = 64,
    HR_MAX_FIELDS = 1 << 16, /* columns and all of their parts */
};

/* Reads a stream of record batches to its end, and checks their structure. Nothing is copied.
 * stream: taken, even on failure.
 * out:    on HR_OK returned owned; otherwise NULL. */
HR_API HR_NODISCARD hr_status hr_table_from_stream(struct ArrowArrayStream *stream, hr_table **out,
                                                   hr_error *err);

/* The chunks that one call of a reader's `read` must return. Later versions may add members. */
typedef struct hr_read_request {
    size_t struct_size;
    const int64_t *chunks; /* their numbers, in rising order; not always adjacent, never empty */
    size_t n_chunks;       /* 1, unless the reader sets load_rows */
    int64_t rows;          /* of all these chunks together */
    uint64_t iterator;     /* the one that gave them to `prefetch`, or 0 if none did */
} hr_read_request;

/* Describes a lazy table. A chunk is a range of rows that is read whole, such as a row group. */
typedef struct hr_table_reader {
    size_t struct_size;
    const struct ArrowSchema *schema; /* a struct of the columns; borrowed */

    /* n_chunks + 1 numbers, which are copied: the first row of each chunk, and then the number of
     * rows in the table. They start at 0 and never fall. */
    const int64_t *chunk_starts;
    int64_t n_chunks;

    /* Set this if chunks are small and each call of `read` is expensive. One call then gets chunks
     * until they have at least this many rows, or until no more are needed soon. */
    int64_t load_rows;

    void *context;

    /* Reads the rows of the requested chunks, in order, as one struct array.
     *
     * Worker threads call it at the same time, and may ask for the same chunk again. It must give
     * the same rows each time. With no workers, hr_iter_next calls it. A forked child that iterates
     * over the loader calls it too, with the child's copy of the context. hr_source_from_table
     * calls it if it has to find categories.
     *
     * request: borrowed.
     * array:   starts released. The library takes it, also on failure, and checks its structure.
     *          Any thread may release it, even after `destroy`. Batches do not point into it.
     * schema:  starts released, and may stay so. If it is filled, the library takes it and checks
     *          that its columns have the table's names and types, in the table's order. Otherwise
     *          the array is trusted to have those columns.
     *
     * A failure fails every batch that needs one of the chunks, even with HR_SKIP_ERRORS. One case
     * is special: with no workers, hr_iter_next passes HR_INTERRUPTED on, and its next call repeats
     * the read. */
    hr_status (*read)(void *context, const hr_read_request *request, struct ArrowArray *array,
                      struct ArrowSchema *schema, hr_error *err);

    /* Optional. Runs once, on any thread, when nothing uses the table any more. */
    void (*destroy)(void *context);

    /* Optional, for storage that is slow to answer. Announces chunks that `read` will be asked for,
     * in the order in which they are needed, so that the reader can start to fetch their bytes. It
     * should not wait. A chunk is announced once before each read.
     *
     * This callback and the next two run on the thread that is using the iterator.
     *
     * iterator: a number other than 0, which identifies one iterator in this process. The first
     * call comes while the iterator is made, and has no chunks. chunks:   borrowed.
     *
     * A failure takes the place of a batch, but loses none: the call is then repeated. */
    hr_status (*prefetch)(void *context, uint64_t iterator, const int64_t *chunks, size_t n_chunks,
                          hr_error *err);

    /* Optional. Returns HR_OK if an announced chunk can be read without waiting, and HR_TIMEOUT if
     * it cannot. No worker is then given that chunk until the program waits for it. */
    hr_status (*poll_prefetch)(void *context, uint64_t iterator, int64_t chunk, hr_error *err);

    /* Optional. Runs once when the iterator ends, before its workers are waited for. It should
     * cancel the iterator's requests, and make its reads fail soon. Some may not have begun yet. */
    void (*end_prefetch)(void *context, uint64_t iterator);

    /* How many rows `prefetch` wants to know, beyond the shuffle window that is loaded next. The
     * loader needs 8 bytes for each of these rows. */
    int64_t prefetch_rows;

    /* The average size of a row in memory, which sizes the shuffle window. It must be the same on
     * every rank. By default it comes from the schema; if a column's values vary in size, the
     * window is then 8 chunks. */
    int64_t row_bytes;
} hr_table_reader;

/* Makes a lazy table, and reads nothing yet. A loader reads each chunk shortly before its batches
 * need it, and frees it after them.
 * out: on HR_OK returned owned; otherwise NULL, and `destroy` has not been called. */
HR_API HR_NODISCARD hr_status hr_table_from_reader(const hr_table_reader *reader, hr_table **out,
                                                   hr_error *err);

HR_API int64_t hr_table_rows(const hr_table *table);

HR_API hr_table *hr_table_retain(hr_table *table);
HR_API void hr_table_release(hr_table *table); /* accepts NULL */

enum hr_table_flags {
    HR_TABLE_KEEP_NULLS = 1 << 0, /* a null without a fill stays null, in Arrow's bitmap */
};

/* Everything that the members point to is copied. */
typedef struct hr_table_options {
    size_t struct_size;
    uint64_t flags;             /* enum hr_table_flags */
    const char *const *columns; /* names of columns or stacks to deliver; by default, all */
    size_t n_columns;
    const hr_field_options *const *fields;
    size_t n_fields;
    /* Row i of the source is row positions[i] of the table. By default it has all rows. */
    const int64_t *positions;
    int64_t n_positions;
} hr_table_options;

/* Makes a source of the table's rows. Use HR_THREADS with it: threads are faster here, and a lazy
 * table does not support forked workers.
 *
 * If a column becomes codes and its field gives no categories, this call finds them in all of the
 * table's rows, also those that `positions` leaves out. For a lazy table it then reads every chunk
 * once, on this thread, and releases each array before the next read.
 *
 * table:   borrowed; the source takes its own reference.
 * options: may be NULL.
 * out:     on HR_OK returned owned; otherwise NULL.
 * Returns HR_DATA, naming the column, if a chosen column cannot be batched. For a lazy table,
 * returns HR_INVALID if `positions` is set, and the reader's failure if a read fails. */
HR_API HR_NODISCARD hr_status hr_source_from_table(hr_table *table, const hr_table_options *options,
                                                   hr_source **out, hr_error *err);

/* Gives the categories that hr_source_from_table found for a column: code i stands for element i.
 * They have the type of the column's values, but strings and binary have Arrow's large types ("U"
 * and "Z"). The array has no nulls and no offset. Any thread may call this.
 * path:          the column's name; for a member of a struct, "column.member".
 * array, schema: on HR_OK returned owned, and may outlive the source; otherwise marked released.
 * Returns HR_INVALID if the source has no such column of codes, or if its field gives the
 * categories. */
HR_API HR_NODISCARD hr_status hr_source_categories(const hr_source *source, const char *path,
                                                   struct ArrowArray *array,
                                                   struct ArrowSchema *schema, hr_error *err);

#ifdef __cplusplus
}
#endif
#endif
