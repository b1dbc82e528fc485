/* Reads ahead in a plan, to find which chunks its batches need, and holds those chunks.
 *
 * Each batch holds the chunks that it needs, so a chunk lives from when the look-ahead reaches the
 * first such batch until the last one has been delivered.
 *
 * In a mixture, the rows of a source with a small weight are further apart than any look-ahead. So
 * the plan itself keeps each chunk, until its source has moved past the chunk's last row.
 *
 * With a preload, the look-ahead may go on into the next epoch's first window. Those chunks are
 * loaded early like any others, and the preload keeps them. */
#include "loader/chunk_plan.h"

#include <stdlib.h>

enum {
    NO_LOAD = -1, /* the load of a chunk that came from a preload */
};

/* The chunk that has the row, or -1 if it needs no load. */
static int64_t chunk_of(const hr_lazy_table *own, int64_t row) {
    return own->table ? own->first_chunk + hr_table_find(own->table, row - own->first_row) : -1;
}

/* Fills `row_chunks`, and lists those chunks in rising order. This runs on the training loop's
 * thread for every row, so no branch depends on the result of a search. */
static hr_status list_needs(chunk_plan *self, hr_task *task) {
    size_t count = hr_task_count(task, HR_ROWS);
    const int64_t *rows = hr_task_numbers(task, HR_ROWS);
    self->row_chunks.size = 0;
    int64_t *numbers = hr_bytes_extend(&self->row_chunks, count * sizeof *numbers);
    if (count && !numbers) return HR_NO_MEMORY;
    for (size_t i = 0; i < count; i++)
        numbers[i] = chunk_of(hr_lazy_tables_of_row(&self->tables, rows[i]), rows[i]);
    int64_t low = INT64_MAX;
    int64_t high = -1;
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] < 0) continue;
        int64_t word = numbers[i] / 64;
        self->needed[word] |= (uint64_t)1 << numbers[i] % 64;
        low = word < low ? word : low;
        high = word > high ? word : high;
    }
    hr_status status = HR_OK;
    for (int64_t word = low; word <= high; word++)
        for (uint64_t *bits = &self->needed[word]; *bits; *bits &= *bits - 1) {
            int64_t number = 64 * word + __builtin_ctzll(*bits);
            self->uses[number].seen_at = self->steps;
            if (status == HR_OK)
                status = hr_bytes_append(&task->parts[HR_NEEDS], &number, sizeof number, NULL);
        }
    return status;
}

hr_status hr_chunks_note_source(const chunk_plan *self, const hr_lazy_table *own, hr_task *task) {
    int64_t source = own - self->tables.each;
    if (!self->tables.mixture) return HR_OK;
    return hr_bytes_append(&task->parts[HR_CHUNK_SOURCES], &source, sizeof source, NULL);
}

static hr_status add_to_load(chunk_plan *self, const hr_lazy_table *own, int64_t number) {
    chunk_use *use = &self->uses[number];
    if (!(use->chunk = hr_chunk_new(number - own->first_chunk))) return HR_NO_MEMORY;
    use->chunk->iterator = hr_lazy_tables_iterator(&self->tables, own);
    if (self->tables.iterator &&
        hr_bytes_append(&self->unannounced, &number, sizeof number, NULL) != HR_OK) {
        hr_chunk_release(use->chunk);
        use->chunk = NULL;
        return HR_NO_MEMORY;
    }
    use->next_to_load = -1;
    *self->last_to_load = number;
    self->last_to_load = &use->next_to_load;
    return HR_OK;
}

static hr_status begin_use(chunk_plan *self, const hr_lazy_table *own, int64_t number,
                           int64_t step) {
    chunk_use *use = &self->uses[number];
    hr_chunk *earlier = use->inherited ? use->inherited : use->preloaded;
    if (earlier && hr_chunk_is_loaded(earlier)) {
        use->chunk = hr_chunk_retain(earlier);
        use->load = NO_LOAD;
    } else {
        HR_TRY(add_to_load(self, own, number));
    }
    use->first_row = self->rows_seen;
    self->rows_held += hr_table_chunk_rows(own->table, use->chunk->number);
    use->first_step = step;
    return HR_OK;
}

/* Without memory for that, the next epoch just reads the chunk again. */
static void preload_chunk(chunk_plan *self, int64_t number, hr_chunk *chunk) {
    if (self->uses[number].preloaded) return;
    int64_t rows = hr_lazy_tables_chunk_rows(&self->tables, number);
    if (hr_preload_add_chunk(self->preload, (hr_preloaded_chunk){number, rows, chunk}))
        self->uses[number].preloaded = chunk;
}

void hr_chunks_forget_previous(chunk_plan *self) {
    hr_preload *previous = self->previous;
    if (!previous) return;
    const hr_preloaded_chunk *chunks = (const hr_preloaded_chunk *)previous->chunks.data;
    for (size_t i = 0; i < previous->chunks.size / sizeof *chunks; i++)
        self->uses[chunks[i].number].inherited = NULL;
    self->previous = NULL;
    hr_preload_release(previous);
}

void hr_chunks_end_use(chunk_plan *self, int64_t number) {
    self->uses[number].chunk = NULL;
    self->rows_held -= hr_lazy_tables_chunk_rows(&self->tables, number);
}

static hr_status hold_chunks(chunk_plan *self, batch *next) {
    HR_TRY(list_needs(self, &next->task));
    size_t count = hr_task_count(&next->task, HR_NEEDS);
    hr_chunk_set *chunk_set = hr_chunk_set_new(count);
    if (!chunk_set) return HR_NO_MEMORY;
    next->task.owned = (hr_owned_ptr){chunk_set, hr_chunk_set_free};
    while (chunk_set->count < count) {
        int64_t number = hr_task_numbers(&next->task, HR_NEEDS)[chunk_set->count];
        const hr_lazy_table *own = hr_lazy_tables_of_chunk(&self->tables, number);
        chunk_use *use = &self->uses[number];
        HR_TRY(hr_chunks_note_source(self, own, &next->task));
        if (use->chunk)
            hr_chunk_retain(use->chunk);
        else
            HR_TRY(begin_use(self, own, number, next->step));
        use->last_step = next->step;
        if (self->preload &&
            (self->preload->options.keeps_all_chunks || next->step > self->last_step))
            preload_chunk(self, number, use->chunk);
        chunk_set->chunks[chunk_set->count++] = use->chunk;
    }
    return HR_OK;
}

void hr_chunks_release_passed(chunk_plan *self, kept_chunks *kept, int64_t now) {
    int64_t *numbers = (int64_t *)kept->numbers.data;
    size_t count = 0;
    kept->until = INT64_MAX;
    for (size_t i = 0; i < kept->numbers.size / sizeof *numbers; i++) {
        chunk_use *use = &self->uses[numbers[i]];
        if (use->kept_until > now) {
            if (use->kept_until < kept->until) kept->until = use->kept_until;
            numbers[count++] = numbers[i];
            continue;
        }
        use->kept_until = 0;
        hr_chunk_release(use->chunk);
        if (use->last_step < (self->first ? self->first->step : self->steps))
            hr_chunks_end_use(self, numbers[i]);
    }
    kept->numbers.size = count * sizeof *numbers;
}

/* For the batch that the mixture's plan has just described. */
static hr_status keep_chunks(chunk_plan *self, const hr_task *task) {
    for (size_t i = 0; i < hr_task_count(task, HR_ROWS); i++) {
        int64_t number = ((const int64_t *)self->row_chunks.data)[i];
        if (number < 0 || self->uses[number].seen_at != self->steps) continue;
        int64_t row = hr_task_numbers(task, HR_ROWS)[i];
        const hr_lazy_table *own = hr_lazy_tables_of_row(&self->tables, row);
        chunk_use *use = &self->uses[number];
        use->seen_at = 0; /* one row of each chunk is enough */
        size_t source = (size_t)(own - self->tables.each);
        int64_t end = own->first_row + hr_table_starts(own->table)[use->chunk->number + 1];
        hr_row_use rows = hr_plan_mixture_use(self->order, source, i, end - row - 1);
        kept_chunks *kept = &self->kept[source];
        if (rows.now >= kept->until) hr_chunks_release_passed(self, kept, rows.now);
        if (!use->kept_until) {
            HR_TRY(hr_bytes_append(&kept->numbers, &number, sizeof number, NULL));
            hr_chunk_retain(use->chunk);
        }
        if (rows.until > use->kept_until) use->kept_until = rows.until;
        if (rows.until < kept->until) kept->until = rows.until;
    }
    return HR_OK;
}

/* For an epoch that ends within a window, in which the next one continues. The epoch may have been
 * too short to need all of that window, so the chunks that it inherited stay while there is room.
 */
static void preload_last_window(chunk_plan *self) {
    int64_t rows = 0;
    for (const batch *each = self->first; each; each = each->next) {
        const hr_chunk_set *held = each->task.owned.object;
        for (size_t i = 0; held && i < held->count; i++)
            preload_chunk(self, hr_task_numbers(&each->task, HR_NEEDS)[i], held->chunks[i]);
    }
    for (size_t i = 0; self->kept && i < self->tables.count; i++) {
        const int64_t *numbers = (const int64_t *)self->kept[i].numbers.data;
        for (size_t k = 0; k < self->kept[i].numbers.size / sizeof *numbers; k++)
            preload_chunk(self, numbers[k], self->uses[numbers[k]].chunk);
    }
    if (!self->previous) return;
    const hr_preloaded_chunk *chunks = (const hr_preloaded_chunk *)self->previous->chunks.data;
    size_t count = self->previous->chunks.size / sizeof *chunks;
    for (size_t i = 0; i < count && rows < self->window_rows; rows += chunks[i++].rows)
        preload_chunk(self, chunks[i].number, chunks[i].chunk);
}

hr_status hr_chunks_look_further(chunk_plan *self) {
    batch *next = self->order_has_ended ? NULL : calloc(1, sizeof *next);
    if (!next) return self->order_has_ended ? HR_END : HR_NO_MEMORY;
    next->task.worker = HR_ANY_WORKER;
    next->status = self->order->ops->next(self->order, &next->task, NULL);
    if ((self->order_has_ended = next->status == HR_END) || next->status == HR_INTERRUPTED) {
        free(next);
        if (self->order_has_ended && self->preload && self->order->ends_in_window)
            preload_last_window(self);
        return self->order_has_ended ? HR_END : HR_INTERRUPTED;
    }
    next->step = ++self->steps;
    if (next->status == HR_OK) next->status = hold_chunks(self, next);
    if (next->status == HR_OK && self->kept) next->status = keep_chunks(self, &next->task);
    self->rows_ahead += (int64_t)hr_task_count(&next->task, HR_ROWS);
    self->rows_seen += (int64_t)hr_task_count(&next->task, HR_ROWS);
    *self->end = next;
    self->end = &next->next;
    if (self->order->warning.size) {
        hr_bytes_print(&self->plan.warning, "%s", self->order->warning.data);
        self->order->warning.size = 0;
    }
    return HR_OK;
}

void hr_plan_chunks_preload(hr_plan *plan, hr_preload *previous, hr_preload *preload) {
    chunk_plan *self = (chunk_plan *)plan;
    self->preload = hr_preload_retain(preload);
    if (!(self->previous = hr_preload_retain(previous))) return;
    const hr_preloaded_chunk *chunks = (const hr_preloaded_chunk *)previous->chunks.data;
    for (size_t i = 0; i < previous->chunks.size / sizeof *chunks; i++) {
        self->uses[chunks[i].number].inherited = chunks[i].chunk;
        if (preload->options.keeps_all_chunks)
            preload_chunk(self, chunks[i].number, chunks[i].chunk);
    }
}
