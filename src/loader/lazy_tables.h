/* The lazy tables of a source: its own, or those of a mixture's sources. Their chunks are numbered
 * through the tables in turn. */
#ifndef HR_LOADER_LAZY_TABLES_H
#define HR_LOADER_LAZY_TABLES_H

#include "pool/source.h"
#include "table/table.h"

typedef struct hr_lazy_table {
    hr_table *table; /* NULL if that source needs no loads */
    int64_t first_row;
    int64_t first_chunk;
} hr_lazy_table;

/* A zeroed one can be freed. */
typedef struct hr_lazy_tables {
    hr_mixture *mixture; /* or NULL */
    size_t count;        /* of its sources, or 1 */
    hr_lazy_table *each;
    int64_t n_chunks;
    bool joins_loads;      /* one of them does */
    int64_t prefetch_rows; /* the least of those that prefetch */

    uint64_t iterator; /* 0 unless some are prefetching */
    size_t n_begun;    /* how many have been told of that iterator */
    hr_bytes numbers;  /* scratch */
} hr_lazy_tables;

/* Begins to prefetch. It must be freed, even on failure. */
hr_status hr_lazy_tables_init(hr_lazy_tables *self, const hr_source *source, hr_error *err);
void hr_lazy_tables_free(hr_lazy_tables *self);

static inline const hr_lazy_table *hr_lazy_tables_of_row(const hr_lazy_tables *self, int64_t row) {
    return self->each + (self->mixture ? hr_mixture_source_of(self->mixture, row) : 0);
}

const hr_lazy_table *hr_lazy_tables_of_chunk(const hr_lazy_tables *self, int64_t number);

int64_t hr_lazy_tables_chunk_rows(const hr_lazy_tables *self, int64_t number);

/* The number by which a table knows this iterator; 0 if it does not prefetch. */
uint64_t hr_lazy_tables_iterator(const hr_lazy_tables *self, const hr_lazy_table *own);

/* These call the callbacks of hr_table_reader, for the tables that have them. */

/* chunks: of int64_t. Each leaves the list when it has been announced. */
hr_status hr_lazy_tables_prefetch(hr_lazy_tables *self, hr_bytes *chunks, hr_error *err);
hr_status hr_lazy_tables_poll_prefetch(const hr_lazy_tables *self, int64_t number, hr_error *err);
void hr_lazy_tables_end_prefetch(hr_lazy_tables *self);

#endif
