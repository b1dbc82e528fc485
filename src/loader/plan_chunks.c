/* Adds loads to another plan, so that a lazy table's chunks are there before batches need them.
 *
 * It reads ahead in that plan. Each batch holds the chunks that it needs, so a chunk lives from
 * when the look-ahead reaches the first such batch until the last one has been delivered.
 *
 * Loads are planned in rounds. A round is the chunk that is needed first. If the table joins chunks
 * in one load, it is all chunks in the look-ahead, so that neighbours in the file are read
 * together. `to_load` lists the chunks that no load has yet, in the order in which batches need
 * them.
 *
 * A table that prefetches is told of chunks before their loads are planned. The look-ahead may be
 * longer for it, but no chunk is loaded any earlier.
 *
 * In a mixture, the rows of a source with a small weight are further apart than any look-ahead. So
 * the plan itself keeps each chunk, until its source has moved past the chunk's last row.
 *
 * With a preload, the look-ahead may go on into the next epoch's first window. Those chunks are
 * loaded early like any others, and the preload keeps them. */
#include "loader/lazy_tables.h"
#include "loader/plan.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_BATCHES_AHEAD = 1 << 16,
    MOST_MIXED_ROWS_AHEAD = 1 << 18,
    NO_BATCH = -1, /* the chunk of a task that only reports a failure of this plan's own */
    NO_LOAD = -1,  /* the load of a chunk that came from a preload */
};

typedef struct batch {
    struct batch *next;
    hr_status status;
    int64_t step;
    hr_task task; /* it owns the hr_chunk_set that it needs */
} batch;

typedef struct chunk_use {
    hr_chunk *chunk; /* borrowed from the batches ahead; NULL if none of them needs it */
    int64_t first_step;
    int64_t last_step;
    int64_t first_row;    /* how many rows of the plan come before its first batch */
    int64_t seen_at;      /* the step whose needs were last listed with it */
    int64_t next_to_load; /* or -1 */
    int64_t load;
    int64_t kept_until;  /* see hr_row_use; 0 unless the plan has its own reference to the chunk */
    hr_chunk *inherited; /* borrowed from the previous preload; or NULL */
    hr_chunk *preloaded; /* borrowed from the plan's own preload; or NULL */
} chunk_use;

/* The chunks that are kept for one source of a mixture. */
typedef struct kept_chunks {
    hr_bytes numbers; /* of int64_t */
    int64_t until;    /* none of them can go before this */
} kept_chunks;

typedef struct chunk_plan {
    hr_plan plan;
    hr_plan *order;
    hr_lazy_tables tables;
    int64_t reach;       /* how many rows it looks ahead: a window, or a few chunks */
    int64_t far_reach;   /* and how many to announce chunks */
    int64_t most_held;   /* rows of their chunks, at which it looks no further either */
    int64_t window_rows; /* the reaches of all its tables together */
    size_t early_loads;
    bool order_has_ended;

    batch *first;
    batch **end;
    int64_t steps;
    int64_t delivered;
    int64_t rows_seen;
    int64_t rows_ahead;
    int64_t rows_held;

    chunk_use *uses;
    int64_t to_load; /* the first of a list in the order of need, or -1 */
    int64_t *last_to_load;
    hr_bytes round;      /* of int64_t: chunks that have left that list, in falling order */
    int64_t round_step;  /* at which one of them is first needed */
    hr_chunk_set *early; /* being loaded before they are needed */

    kept_chunks *kept; /* for each source of a mixture; or NULL */

    hr_bytes unannounced; /* of int64_t: chunks in the order of need */
    int64_t announced_to; /* the last step whose chunks have been announced */

    hr_preload *previous; /* until the first look-ahead has taken its chunks */
    hr_preload *preload;
    int64_t last_step;  /* of the epoch, once the look-ahead has passed it; otherwise INT64_MAX */
    int64_t epoch_rows; /* `rows_seen` at that step */
    bool is_in_next_epoch;
} chunk_plan;

static int compare_numbers(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

/* The chunk that has the row, or -1 if it needs no load. */
static int64_t chunk_of(const hr_lazy_table *own, int64_t row) {
    return own->table ? own->first_chunk + hr_table_find(own->table, row - own->first_row) : -1;
}

static hr_status list_needs(chunk_plan *self, batch *next) {
    hr_task *task = &next->task;
    hr_bytes *needs = &task->parts[HR_NEEDS];
    for (size_t i = 0; i < hr_task_count(task, HR_ROWS); i++) {
        int64_t row = hr_task_numbers(task, HR_ROWS)[i];
        int64_t number = chunk_of(hr_lazy_tables_of_row(&self->tables, row), row);
        if (number < 0 || self->uses[number].seen_at == next->step) continue;
        self->uses[number].seen_at = next->step;
        HR_TRY(hr_bytes_append(needs, &number, sizeof number, NULL));
    }
    if (needs->size)
        qsort(needs->data, hr_task_count(task, HR_NEEDS), sizeof(int64_t), compare_numbers);
    return HR_OK;
}

static hr_status note_source(const chunk_plan *self, const hr_lazy_table *own, hr_task *task) {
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

static void forget_previous(chunk_plan *self) {
    hr_preload *previous = self->previous;
    if (!previous) return;
    const hr_preloaded_chunk *chunks = (const hr_preloaded_chunk *)previous->chunks.data;
    for (size_t i = 0; i < previous->chunks.size / sizeof *chunks; i++)
        self->uses[chunks[i].number].inherited = NULL;
    self->previous = NULL;
    hr_preload_release(previous);
}

static void end_use(chunk_plan *self, int64_t number) {
    self->uses[number].chunk = NULL;
    self->rows_held -= hr_lazy_tables_chunk_rows(&self->tables, number);
}

static hr_status hold_chunks(chunk_plan *self, batch *next) {
    HR_TRY(list_needs(self, next));
    size_t count = hr_task_count(&next->task, HR_NEEDS);
    hr_chunk_set *chunk_set = hr_chunk_set_new(count);
    if (!chunk_set) return HR_NO_MEMORY;
    next->task.owned = (hr_owned_ptr){chunk_set, hr_chunk_set_free};
    while (chunk_set->count < count) {
        int64_t number = hr_task_numbers(&next->task, HR_NEEDS)[chunk_set->count];
        const hr_lazy_table *own = hr_lazy_tables_of_chunk(&self->tables, number);
        chunk_use *use = &self->uses[number];
        HR_TRY(note_source(self, own, &next->task));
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

/* Lets go of the chunks that a source has passed, once it has given `now` rows. */
static void release_passed(chunk_plan *self, kept_chunks *kept, int64_t now) {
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
            end_use(self, numbers[i]);
    }
    kept->numbers.size = count * sizeof *numbers;
}

/* For the batch that the mixture's plan has just described. */
static hr_status keep_chunks(chunk_plan *self, const hr_task *task) {
    for (size_t i = 0; i < hr_task_count(task, HR_ROWS); i++) {
        int64_t row = hr_task_numbers(task, HR_ROWS)[i];
        const hr_lazy_table *own = hr_lazy_tables_of_row(&self->tables, row);
        int64_t number = chunk_of(own, row);
        if (number < 0 || self->uses[number].seen_at != self->steps) continue;
        chunk_use *use = &self->uses[number];
        use->seen_at = 0; /* one row of each chunk is enough */
        size_t source = (size_t)(own - self->tables.each);
        int64_t end = own->first_row + hr_table_starts(own->table)[use->chunk->number + 1];
        hr_row_use rows = hr_plan_mixture_use(self->order, source, i, end - row - 1);
        kept_chunks *kept = &self->kept[source];
        if (rows.now >= kept->until) release_passed(self, kept, rows.now);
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

/* Looks one more batch ahead. Returns HR_OK, HR_END, HR_INTERRUPTED or HR_NO_MEMORY. */
static hr_status look_further(chunk_plan *self) {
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

static int compare_falling(const void *a, const void *b) {
    return compare_numbers(b, a);
}

/* A window's chunks appear in any order. After an eighth of its rows, nearly all are known. */
static bool knows_neighbours(const chunk_plan *self, int64_t number) {
    int64_t step = self->first->step;
    return self->order_has_ended ||
           8 * (self->uses[number].first_step - step) <= 7 * (self->steps - step);
}

/* How many rows of the plan lie between its next batch and the chunk's first. */
static int64_t distance_to(const chunk_plan *self, int64_t number) {
    return self->uses[number].first_row - (self->rows_seen - self->rows_ahead);
}

/* The rows of the look-ahead, without those that are only there to be announced. */
static int64_t rows_to_load(const chunk_plan *self) {
    int64_t rows = self->rows_ahead - (self->far_reach - self->reach);
    return rows > self->reach ? rows : self->reach;
}

static bool is_time_for_round(const chunk_plan *self) {
    if (self->round.size || self->to_load < 0) return false;
    if (!self->tables.joins_loads) return true;
    int64_t rows = rows_to_load(self);
    return knows_neighbours(self, self->to_load) &&
           distance_to(self, self->to_load) <= rows - rows / 8;
}

/* Announces several chunks at a time, so that the table can fetch neighbours together. A round of
 * joined loads takes all chunks in the look-ahead, so those cannot wait. */
static hr_status announce(chunk_plan *self, hr_error *err) {
    const int64_t *numbers = (const int64_t *)self->unannounced.data;
    size_t count = self->unannounced.size / sizeof *numbers;
    bool is_due = self->tables.joins_loads && is_time_for_round(self);
    if (count && !is_due && !knows_neighbours(self, numbers[0])) return HR_OK;
    HR_TRY(hr_lazy_tables_prefetch(&self->tables, &self->unannounced, err));
    self->announced_to = self->steps;
    return HR_OK;
}

/* How many chunks the next load takes from the end of the round. */
static size_t count_next_load(const chunk_plan *self) {
    const int64_t *numbers = (const int64_t *)self->round.data;
    size_t left = self->round.size / sizeof *numbers;
    const hr_lazy_table *own = hr_lazy_tables_of_chunk(&self->tables, numbers[left - 1]);
    size_t count = 1;
    for (int64_t rows = 0; count < left; count++) {
        rows += hr_table_chunk_rows(own->table, numbers[left - count] - own->first_chunk);
        if (rows >= own->table->load_rows ||
            numbers[left - count - 1] - own->first_chunk >= own->table->n_chunks)
            break;
    }
    return count;
}

/* Returns HR_TIMEOUT if the next load is too far ahead, or if its worker would wait for storage.
 * In a window, it asks about the load's first chunk and the one that is needed last. */
static hr_status poll_round(const chunk_plan *self, hr_error *err) {
    if (!self->tables.iterator) return HR_OK;
    const int64_t *end = (const int64_t *)(self->round.data + self->round.size);
    int64_t first = end[-1];
    if (distance_to(self, first) >= self->reach ||
        self->uses[first].first_step > self->announced_to)
        return HR_TIMEOUT;
    int64_t last = first;
    size_t count = self->order->window_rows ? count_next_load(self) : 1;
    for (const int64_t *each = end - count; each < end; each++)
        if (self->uses[*each].first_step > self->uses[last].first_step) last = *each;
    if (last != first) HR_TRY(hr_lazy_tables_poll_prefetch(&self->tables, last, err));
    return hr_lazy_tables_poll_prefetch(&self->tables, first, err);
}

/* Without a window, a batch needs few of a load's chunks, and must not wait for the others. So the
 * load ends before the first of those that has not arrived. */
static hr_status leave_out_late(const chunk_plan *self, size_t *count, hr_error *err) {
    if (!self->tables.iterator || self->order->window_rows) return HR_OK;
    const int64_t *last = (const int64_t *)(self->round.data + self->round.size) - 1;
    for (size_t i = 1; i < *count; i++) {
        int64_t number = *(last - i);
        if (self->uses[number].first_step <= self->first->step) continue;
        hr_status status = hr_lazy_tables_poll_prefetch(&self->tables, number, err);
        if (status == HR_TIMEOUT)
            *count = i;
        else
            HR_TRY(status);
    }
    return HR_OK;
}

/* A failure changes nothing, here and in plan_load. */
static hr_status begin_round(chunk_plan *self, hr_error *err) {
    int64_t number = self->to_load;
    do {
        if (hr_bytes_append(&self->round, &number, sizeof number, NULL) != HR_OK) {
            self->round.size = 0;
            return hr_fail_memory(err, "planning a load");
        }
        number = self->uses[number].next_to_load;
    } while (self->tables.joins_loads && number >= 0 &&
             distance_to(self, number) < rows_to_load(self));
    self->round_step = self->uses[self->to_load].first_step;
    self->to_load = number;
    if (self->to_load < 0) self->last_to_load = &self->to_load;
    qsort(self->round.data, self->round.size / sizeof(int64_t), sizeof(int64_t), compare_falling);
    return HR_OK;
}

static hr_status plan_load(chunk_plan *self, hr_task *task, hr_error *err) {
    const int64_t *numbers = (const int64_t *)self->round.data;
    size_t left = self->round.size / sizeof *numbers;
    const hr_lazy_table *own = hr_lazy_tables_of_chunk(&self->tables, numbers[left - 1]);
    size_t count = count_next_load(self);
    HR_TRY(leave_out_late(self, &count, err));
    hr_chunk_set *chunk_set =
        note_source(self, own, task) == HR_OK ? hr_chunk_set_new(count) : NULL;
    if (!chunk_set) return hr_fail_memory(err, "planning a load");
    task->kind = HR_TASK_LOAD;
    task->chunk = numbers[left - 1];
    task->owned = (hr_owned_ptr){chunk_set, hr_chunk_set_free};
    while (chunk_set->count < count) {
        chunk_use *use = &self->uses[numbers[--left]];
        use->load = task->chunk;
        chunk_set->chunks[chunk_set->count++] = hr_chunk_retain(use->chunk);
    }
    self->round.size = left * sizeof *numbers;
    for (self->round_step = INT64_MAX; left--;)
        if (self->uses[numbers[left]].first_step < self->round_step)
            self->round_step = self->uses[numbers[left]].first_step;
    return HR_OK;
}

/* Only an idle worker gains time by it; a busy one would just hold a second window in memory. And
 * were every worker loading for later, the batches of now would have to wait. */
static bool may_load_early(chunk_plan *self) {
    hr_chunk_set *early = self->early;
    for (size_t i = early->count; i--;) {
        if (!early->chunks[i]->is_done) continue;
        hr_chunk_release(early->chunks[i]);
        early->chunks[i] = early->chunks[--early->count];
    }
    return !self->plan.pool_is_busy && early->count < self->early_loads;
}

static hr_status plan_batch(chunk_plan *self, hr_task *task, hr_error *err) {
    batch *first = self->first;
    const hr_chunk_set *chunk_set = first->task.owned.object;
    int64_t *needs = (int64_t *)first->task.parts[HR_NEEDS].data; /* from chunks, to their loads */
    size_t n_loads = 0;
    for (size_t i = 0; chunk_set && i < chunk_set->count; i++) {
        int64_t number = needs[i];
        chunk_use *use = &self->uses[number];
        if (n_loads == 0 || needs[n_loads - 1] != use->load) needs[n_loads++] = use->load;
        if (use->last_step == first->step && !use->kept_until) end_use(self, number);
    }
    first->task.parts[HR_NEEDS].size = n_loads * sizeof *needs;
    self->rows_ahead -= (int64_t)hr_task_count(&first->task, HR_ROWS);
    first->task.sequence = task->sequence;
    *task = first->task;
    hr_status status = first->status;
    if (!(self->first = first->next)) self->end = &self->first;
    free(first);
    return status == HR_OK ? HR_OK : hr_fail_memory(err, "planning a batch");
}

static bool sees_enough(const chunk_plan *self) {
    /* Half of the next epoch's first window needs nearly all of its chunks, and no others. */
    if (self->first && self->steps > self->last_step &&
        self->rows_seen - self->epoch_rows >= self->reach / 2)
        return true;
    return self->first && self->first->next &&
           (self->rows_ahead >= self->far_reach || self->rows_held >= self->most_held ||
            self->steps - self->first->step >= MOST_BATCHES_AHEAD);
}

static bool pass_end_of_epoch(chunk_plan *self) {
    if (!self->order_has_ended || self->last_step != INT64_MAX || !self->preload ||
        !self->preload->looks_ahead)
        return false;
    self->last_step = self->steps;
    self->epoch_rows = self->rows_seen;
    bool (*enter)(hr_plan *) = self->order->ops->enter_next_epoch;
    self->order_has_ended = !enter || !enter(self->order);
    return !self->order_has_ended;
}

static bool enter_next_epoch(hr_plan *plan) {
    ((chunk_plan *)plan)->is_in_next_epoch = true;
    return true;
}

static hr_status next(hr_plan *plan, hr_task *task, hr_error *err) {
    chunk_plan *self = (chunk_plan *)plan;
    task->chunk = NO_BATCH; /* until it becomes a load, or one of the order's batches */
    hr_status looked = HR_OK;
    while (looked == HR_OK && !sees_enough(self)) {
        looked = look_further(self);
        if (looked == HR_END && pass_end_of_epoch(self)) looked = HR_OK;
    }
    if (looked == HR_INTERRUPTED) return looked;
    forget_previous(self);
    int64_t step = self->first ? self->first->step : self->steps + 1;
    if (step > self->last_step && !self->is_in_next_epoch) return HR_END;
    if (!self->first)
        return self->order_has_ended ? HR_END : hr_fail_memory(err, "planning a batch");
    HR_TRY(announce(self, err));
    if (is_time_for_round(self)) HR_TRY(begin_round(self, err));
    if (self->round.size && self->round_step <= self->first->step) {
        /* Workers that wait for storage would hold up the batches that are in flight. */
        if (task->sequence > self->delivered) HR_TRY(poll_round(self, err));
        return plan_load(self, task, err);
    }
    if (!may_load_early(self) || self->round.size == 0) return plan_batch(self, task, err);
    hr_status status = poll_round(self, err);
    if (status == HR_TIMEOUT) return plan_batch(self, task, err);
    HR_TRY(status);
    HR_TRY(plan_load(self, task, err));
    self->early->chunks[self->early->count++] = hr_chunk_retain(self->uses[task->chunk].chunk);
    return HR_OK;
}

static void delivered(hr_plan *plan, const hr_task *task, hr_status status) {
    chunk_plan *self = (chunk_plan *)plan;
    self->delivered++;
    if (task->chunk != NO_BATCH) self->order->ops->delivered(self->order, task, status);
}

static void ended(hr_plan *plan) {
    hr_plan *order = ((chunk_plan *)plan)->order;
    if (order->ops->ended) order->ops->ended(order);
}

static void cancel(hr_plan *plan) {
    hr_lazy_tables_end_prefetch(&((chunk_plan *)plan)->tables);
}

static void destroy(hr_plan *plan) {
    chunk_plan *self = (chunk_plan *)plan;
    cancel(plan);
    for (batch *later; self->first; self->first = later) {
        later = self->first->next;
        hr_owned_ptr_drop(&self->first->task.owned);
        hr_task_free(&self->first->task);
        free(self->first);
    }
    for (size_t i = 0; self->kept && self->uses && i < self->tables.count; i++) {
        release_passed(self, &self->kept[i], INT64_MAX);
        hr_bytes_free(&self->kept[i].numbers);
    }
    free(self->kept);
    hr_preload_release(self->previous);
    hr_preload_release(self->preload);
    self->order->ops->destroy(self->order);
    hr_chunk_set_free(self->early);
    hr_lazy_tables_free(&self->tables);
    hr_bytes_free(&plan->warning);
    hr_bytes_free(&self->round);
    hr_bytes_free(&self->unannounced);
    free(self->uses);
    free(self);
}

/* How many of a table's rows to look ahead, if its shuffle window has `window_rows`. */
static int64_t reach_in(const hr_table *table, int64_t window_rows) {
    int64_t least = table->n_chunks ? 2 * (hr_table_rows(table) / table->n_chunks + 1) : 0;
    /* In the table's own order, a round is an eighth of the look-ahead, and should fill a load. */
    if (table->load_rows && !window_rows) least = 8 * table->load_rows;
    return window_rows > least ? window_rows : least;
}

/* No source may move further than its own reach, while all ranks take this many rows each. */
static int64_t reach_in_mixture(const hr_lazy_tables *tables, const hr_order *order) {
    double reach = MOST_MIXED_ROWS_AHEAD;
    double sum = 0;
    for (size_t i = 0; i < tables->count; i++) {
        const hr_table *table = tables->each[i].table;
        if (!table) continue;
        double own = (double)reach_in(table, order->inner[i]->options.window_rows);
        double rate = order->mixture->sources[i].largest_share * (double)order->world;
        if (own < (double)hr_table_rows(table) && rate > 0) reach = fmin(reach, own / rate);
        sum += fmin(own, (double)hr_table_rows(table));
    }
    return (int64_t)fmin(reach, sum) + 1;
}

static hr_status start(chunk_plan *self, const hr_source *source, hr_error *err) {
    const hr_plan *order = self->order;
    const hr_lazy_tables *tables = &self->tables;
    HR_TRY(hr_lazy_tables_init(&self->tables, source, err));
    self->reach = self->far_reach = order->mixture
                                        ? reach_in_mixture(tables, order->mixture)
                                        : reach_in(tables->each->table, order->window_rows);
    self->window_rows = order->mixture ? 0 : self->reach;
    for (size_t i = 0; order->mixture && i < tables->count; i++) {
        const hr_table *table = tables->each[i].table;
        int64_t own = table ? reach_in(table, order->mixture->inner[i]->options.window_rows) : 0;
        self->window_rows += table && own > hr_table_rows(table) ? hr_table_rows(table) : own;
    }
    if (self->reach < INT64_MAX - tables->prefetch_rows)
        self->far_reach += tables->prefetch_rows / (order->mixture ? order->mixture->world : 1);
    /* An order that skims spreads a window's worth of rows over many windows. Where loads are
     * joined, the chunks are its blocks, so two windows of them are always enough. */
    self->most_held = tables->joins_loads && order->may_skim ? 2 * self->reach : INT64_MAX;
    self->uses = calloc((size_t)tables->n_chunks + 1, sizeof *self->uses);
    self->early = hr_chunk_set_new(self->early_loads);
    if (order->mixture) self->kept = calloc(tables->count, sizeof *self->kept);
    bool has_memory = self->uses && self->early && (self->kept || !order->mixture);
    return has_memory ? HR_OK : hr_fail_memory(err, "a plan");
}

hr_status hr_plan_chunks(hr_plan *order, const hr_source *source, int early_loads, hr_plan **out,
                         hr_error *err) {
    static const hr_plan_ops ops = {.next = next,
                                    .delivered = delivered,
                                    .destroy = destroy,
                                    .ended = ended,
                                    .cancel = cancel,
                                    .enter_next_epoch = enter_next_epoch};
    *out = NULL;
    chunk_plan *self = malloc(sizeof *self);
    if (!self) {
        order->ops->destroy(order);
        return hr_fail_memory(err, "a plan");
    }
    *self = (chunk_plan){
        .plan = {.ops = &ops, .keeps_step = order->keeps_step, .warning = order->warning},
        .order = order,
        .early_loads = (size_t)early_loads,
        .end = &self->first,
        .to_load = -1,
        .last_step = INT64_MAX,
        .last_to_load = &self->to_load,
    };
    order->warning = (hr_bytes){0};
    hr_status status = start(self, source, err);
    if (status == HR_OK)
        *out = &self->plan;
    else
        destroy(&self->plan);
    return status;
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
