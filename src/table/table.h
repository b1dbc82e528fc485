/* A table is a sequence of chunks, and a chunk is an Arrow record batch.
 *
 * Either every chunk is resident, or the table is lazy and has only a reader. A plan then schedules
 * the loads, and each task holds the chunks that it needs. A table never changes. */
#ifndef HR_TABLE_TABLE_H
#define HR_TABLE_TABLE_H

#include "base/refs.h"
#include "batch/task.h"
#include "table/array.h"
#include "table/computed.h"

/* Why a load failed. The chunks of that load share it. */
typedef struct hr_load_failure {
    hr_refs refs;
    hr_error error; /* does not name the chunks */
    int64_t first_chunk;
    int64_t last_chunk;
    hr_owned_ptr exception; /* the same failure as an object of the host language, if any */
} hr_load_failure;

/* The number of a chunk that has just the rows of one batch, in the batch's order. */
#define HR_CHUNK_OF_BATCH (-1)

typedef struct hr_chunk {
    hr_refs refs;
    int64_t number;
    uint64_t iterator;        /* see hr_read_request */
    hr_array array;           /* released until it has been loaded */
    hr_load_failure *failure; /* or NULL */
    atomic_bool is_done;      /* its load has succeeded or failed */
} hr_chunk;

/* Some chunks, in the order of their numbers. */
typedef struct hr_chunk_set {
    size_t count;
    hr_chunk *chunks[];
} hr_chunk_set;

struct hr_table {
    hr_refs refs;
    hr_arrow_type type; /* a struct of the columns */
    int64_t n_chunks;
    hr_bytes starts;        /* of int64_t: each chunk's first row, and then the count of all */
    hr_chunk_set *resident; /* NULL if the table is lazy */

    /* Of a lazy table; see hr_table_reader. */
    int64_t load_rows;
    int64_t row_bytes;
    void *context;
    hr_status (*read)(void *context, const hr_read_request *request, hr_array *array,
                      struct ArrowSchema *schema, hr_error *err);
    void (*destroy)(void *context);
    hr_status (*prefetch)(void *context, uint64_t iterator, const int64_t *chunks, size_t n_chunks,
                          hr_error *err);
    hr_status (*poll_prefetch)(void *context, uint64_t iterator, int64_t chunk, hr_error *err);
    void (*end_prefetch)(void *context, uint64_t iterator);
    int64_t prefetch_rows;
};

static inline const int64_t *hr_table_starts(const hr_table *table) {
    return (const int64_t *)table->starts.data;
}

static inline int64_t hr_table_chunk_rows(const hr_table *table, int64_t number) {
    return hr_table_starts(table)[number + 1] - hr_table_starts(table)[number];
}

/* The number of the chunk that has the row. */
static inline int64_t hr_table_find(const hr_table *table, int64_t row) {
    const int64_t *found = hr_table_starts(table);
    for (int64_t left = table->n_chunks; left > 1; left -= left / 2)
        found += found[left / 2] <= row ? left / 2 : 0;
    return found - hr_table_starts(table);
}

hr_chunk *hr_chunk_new(int64_t number); /* NULL if memory ran out */

static inline bool hr_chunk_is_loaded(const hr_chunk *chunk) {
    return chunk->is_done && !chunk->failure && chunk->array.release;
}

hr_chunk *hr_chunk_retain(hr_chunk *chunk);
void hr_chunk_release(void *chunk); /* accepts NULL */

hr_chunk_set *hr_chunk_set_new(size_t room); /* NULL if memory ran out */

/* What a reader has returned. */
typedef struct hr_read_result {
    hr_array array;
    struct ArrowSchema schema;
} hr_read_result;

/* The first half of a load: one call of the table's reader, for one or more new chunks. Returns the
 * reader's own status.
 * out: on HR_OK returned owned.
 * err: must not be NULL. */
hr_status hr_chunk_set_read(const hr_chunk_set *chunk_set, const hr_table *table,
                            hr_read_result *out, hr_error *err);

/* The second half: checks the result, and gives each chunk its slice.
 * result: taken, even on failure. */
hr_status hr_chunk_set_fill(hr_chunk_set *chunk_set, const hr_table *table, hr_read_result *result,
                            hr_error *err);

/* Calls the table's reader and checks its result, for rows that no batch will use.
 * out: on HR_OK returned owned.
 * err: must not be NULL. */
hr_status hr_table_read(const hr_table *table, const hr_read_request *request, hr_array *out,
                        hr_error *err);

/* Adds the numbers of the chunks to the message of a failed read. */
void hr_name_chunks(hr_error *err, int64_t first, int64_t last);

/* Records in each chunk that its load has failed. False if memory ran out. */
bool hr_chunk_set_fail(hr_chunk_set *chunk_set, const hr_error *error);
void hr_chunk_set_clear_failure(hr_chunk_set *chunk_set);

/* The failure of the first chunk that has one, or NULL. chunk_set: may be NULL. */
hr_load_failure *hr_chunk_set_failure(const hr_chunk_set *chunk_set);

/* NULL if it has no such chunk. */
const hr_chunk *hr_chunk_set_find(const hr_chunk_set *chunk_set, int64_t number);

void hr_chunk_set_free(void *chunk_set); /* releases its chunks; accepts NULL */

#endif
