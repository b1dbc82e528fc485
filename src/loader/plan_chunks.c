/* Adds loads to another plan, so that a lazy table's chunks are there before batches need them.
 *
 * chunk_look_ahead.c finds those chunks, and this file decides when to load them.
 *
 * Loads are planned in rounds. A round is the chunk that is needed first. If the table joins chunks
 * in one load, it is all chunks in the look-ahead, so that neighbours in the file are read
 * together. `to_load` lists the chunks that no load has yet, in the order in which batches need
 * them.
 *
 * A table that prefetches is told of chunks before their loads are planned. The look-ahead may be
 * longer for it, but no chunk is loaded any earlier. */
#include "loader/chunk_plan.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_BATCHES_AHEAD = 1 << 16,
    MOST_MIXED_ROWS_AHEAD = 1 << 18,
    NO_BATCH = -1, /* the chunk of a task that only reports a failure of this plan's own */
};

static int compare_falling(const void *a, const void *b) {
    int64_t left = *(const int64_t *)a;
    int64_t right = *(const int64_t *)b;
    return (left < right) - (left > right);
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
        hr_chunks_note_source(self, own, task) == HR_OK ? hr_chunk_set_new(count) : NULL;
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
        if (use->last_step == first->step && !use->kept_until) hr_chunks_end_use(self, number);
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
        looked = hr_chunks_look_further(self);
        if (looked == HR_END && pass_end_of_epoch(self)) looked = HR_OK;
    }
    if (looked == HR_INTERRUPTED) return looked;
    hr_chunks_forget_previous(self);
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
        hr_chunks_release_passed(self, &self->kept[i], INT64_MAX);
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
    hr_bytes_free(&self->row_chunks);
    free(self->needed);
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
    self->needed = calloc((size_t)tables->n_chunks / 64 + 1, sizeof *self->needed);
    self->early = hr_chunk_set_new(self->early_loads);
    if (order->mixture) self->kept = calloc(tables->count, sizeof *self->kept);
    bool has_memory = self->uses && self->needed && self->early && (self->kept || !order->mixture);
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
