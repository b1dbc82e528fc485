#include "loader/lazy_tables.h"

#include <stdlib.h>

static _Atomic uint64_t iterators;

/* Statuses that mean something else to the iterator must not come from the table's callbacks. */
static hr_status from_callback(hr_status status, hr_error *err) {
    return status == HR_OK || status == HR_INTERRUPTED ? status : hr_callback_failure(status, err);
}

static hr_status begin_prefetch(hr_lazy_tables *self, hr_error *err) {
    while (self->n_begun < self->count) {
        const hr_table *table = self->each[self->n_begun++].table;
        if (!table || !table->prefetch) continue;
        if (!self->iterator || table->prefetch_rows < self->prefetch_rows)
            self->prefetch_rows = table->prefetch_rows;
        /* A table that is in a mixture twice must see two iterators. */
        if (!self->iterator) self->iterator = atomic_fetch_add(&iterators, self->count) + 1;
        hr_error failure = {0};
        hr_status status =
            table->prefetch(table->context, self->iterator + self->n_begun - 1, NULL, 0, &failure);
        if (status != HR_OK)
            return hr_fail(err, from_callback(status, &failure), "%s", failure.message);
    }
    return HR_OK;
}

hr_status hr_lazy_tables_init(hr_lazy_tables *self, const hr_source *source, hr_error *err) {
    const hr_mixture *mixture = source->mixture;
    size_t count = mixture ? mixture->n_sources : 1;
    *self = (hr_lazy_tables){.mixture = hr_mixture_retain(source->mixture),
                             .each = calloc(count, sizeof *self->each)};
    if (!self->each) return hr_fail_memory(err, "a plan");
    for (; self->count < count; self->count++) {
        hr_table *table = (mixture ? source->parts[self->count] : source)->lazy_table;
        self->each[self->count] =
            (hr_lazy_table){table ? hr_table_retain(table) : NULL,
                            mixture ? mixture->sources[self->count].first_row : 0, self->n_chunks};
        self->n_chunks += table ? table->n_chunks : 0;
        self->joins_loads |= table && table->load_rows;
    }
    return begin_prefetch(self, err);
}

void hr_lazy_tables_free(hr_lazy_tables *self) {
    hr_lazy_tables_end_prefetch(self);
    for (size_t i = 0; i < self->count; i++) hr_table_release(self->each[i].table);
    free(self->each);
    hr_mixture_release(self->mixture);
    hr_bytes_free(&self->numbers);
}

const hr_lazy_table *hr_lazy_tables_of_chunk(const hr_lazy_tables *self, int64_t number) {
    const hr_lazy_table *found = self->each;
    for (size_t left = self->count; left > 1; left -= left / 2)
        found += found[left / 2].first_chunk <= number ? left / 2 : 0;
    return found;
}

int64_t hr_lazy_tables_chunk_rows(const hr_lazy_tables *self, int64_t number) {
    const hr_lazy_table *own = hr_lazy_tables_of_chunk(self, number);
    return hr_table_chunk_rows(own->table, number - own->first_chunk);
}

uint64_t hr_lazy_tables_iterator(const hr_lazy_tables *self, const hr_lazy_table *own) {
    return self->iterator && own->table->prefetch ? self->iterator + (size_t)(own - self->each) : 0;
}

static bool has_chunk(const hr_lazy_table *own, int64_t number) {
    return number >= own->first_chunk && number - own->first_chunk < own->table->n_chunks;
}

static hr_status prefetch_own(hr_lazy_tables *self, const hr_lazy_table *own,
                              const int64_t *numbers, size_t count, hr_error *err) {
    const hr_table *table = own->table;
    if (!table->prefetch) return HR_OK;
    self->numbers.size = 0;
    int64_t *chunks = hr_bytes_extend(&self->numbers, count * sizeof *chunks);
    if (!chunks) return hr_fail_memory(err, "announcing chunks");
    size_t n_chunks = 0;
    for (size_t i = 0; i < count; i++)
        if (has_chunk(own, numbers[i])) chunks[n_chunks++] = numbers[i] - own->first_chunk;
    *err = (hr_error){0};
    uint64_t iterator = hr_lazy_tables_iterator(self, own);
    return from_callback(table->prefetch(table->context, iterator, chunks, n_chunks, err), err);
}

hr_status hr_lazy_tables_prefetch(hr_lazy_tables *self, hr_bytes *chunks, hr_error *err) {
    int64_t *numbers = (int64_t *)chunks->data;
    for (size_t count; (count = chunks->size / sizeof *numbers);) {
        const hr_lazy_table *own = hr_lazy_tables_of_chunk(self, *numbers);
        HR_TRY(prefetch_own(self, own, numbers, count, err));
        size_t kept = 0;
        for (size_t i = 0; i < count; i++)
            if (!has_chunk(own, numbers[i])) numbers[kept++] = numbers[i];
        chunks->size = kept * sizeof *numbers;
    }
    return HR_OK;
}

hr_status hr_lazy_tables_poll_prefetch(const hr_lazy_tables *self, int64_t number, hr_error *err) {
    const hr_lazy_table *own = hr_lazy_tables_of_chunk(self, number);
    const hr_table *table = own->table;
    if (!table->poll_prefetch) return HR_OK;
    *err = (hr_error){0};
    hr_status status = table->poll_prefetch(table->context, hr_lazy_tables_iterator(self, own),
                                            number - own->first_chunk, err);
    return status == HR_TIMEOUT ? status : from_callback(status, err);
}

void hr_lazy_tables_end_prefetch(hr_lazy_tables *self) {
    for (size_t i = 0; self->iterator && i < self->n_begun; i++) {
        const hr_table *table = self->each[i].table;
        if (table && table->end_prefetch) table->end_prefetch(table->context, self->iterator + i);
    }
    self->iterator = 0;
}
