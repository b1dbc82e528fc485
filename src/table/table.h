/* A table is a sequence of chunks, and a chunk is an Arrow record batch.
 *
 * Either every chunk is resident, or the table knows only where each begins. Then a plan has them
 * loaded, and each task holds those that it needs. A table never changes. */
#ifndef HR_TABLE_TABLE_H
#define HR_TABLE_TABLE_H

#include "base/refs.h"
#include "batch/task.h"
#include "table/array.h"

typedef struct hr_chunk {
    hr_refs refs;
    int64_t number;
    hr_array array;       /* released until it has been filled */
    hr_owned_ptr failure; /* of its load, which only whoever loads it understands */
    atomic_bool is_done;  /* its load has ended, well or not */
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
    hr_chunk_set *resident; /* or NULL */
    int64_t load_rows; /* to which chunks are joined in one load, where each costs much; or 0 */
};

/* A table whose chunks are to be loaded.
 * starts: n_chunks + 1 of them, rising from 0. */
hr_status hr_table_new_lazy(const struct ArrowSchema *schema, const int64_t *starts,
                            int64_t n_chunks, int64_t load_rows, hr_table **out, hr_error *err);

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

hr_chunk *hr_chunk_retain(hr_chunk *chunk);
void hr_chunk_release(void *chunk); /* accepts NULL */

hr_chunk_set *hr_chunk_set_new(size_t room); /* NULL if memory ran out */

/* Checks a record batch that has the rows of one or more chunks in turn, and shares it out.
 * batch: taken, even on failure. */
hr_status hr_chunk_set_fill(hr_chunk_set *chunk_set, const hr_table *table,
                            const struct ArrowSchema *schema, hr_array *batch, hr_error *err);

/* NULL if it has no such chunk. */
const hr_chunk *hr_chunk_set_find(const hr_chunk_set *chunk_set, int64_t number);

void hr_chunk_set_free(void *chunk_set); /* releases its chunks; accepts NULL */

#endif
