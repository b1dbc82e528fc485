/* Has a table's chunks loaded before another plan's batches need them.
 *
 * It reads that plan some way ahead. Each batch holds the chunks that it needs, so a chunk lives
 * from the first such batch that is in sight until the last has been delivered. */
#include "loader/plan.h"

#include <stdlib.h>

enum {
    MOST_BATCHES_AHEAD = 1 << 16,
};

typedef struct batch {
    struct batch *next;
    hr_status status;
    int64_t step;
    hr_task task; /* its parcel is its holding */
} batch;

typedef struct chunk_use {
    hr_chunk *chunk; /* borrowed from the batches in sight; NULL if none of them needs it */
    int64_t first_step;
    int64_t last_step;
    int64_t seen_at;      /* the step whose needs were last listed with it */
    int64_t next_to_load; /* or -1 */
} chunk_use;

typedef struct chunk_plan {
    hr_plan plan;
    hr_plan *order;
    hr_table *table;
    int64_t reach; /* how many rows are kept in sight: a window, or two chunks */
    size_t early_loads;
    bool order_has_ended;

    batch *first;
    batch **end;
    int64_t steps;
    int64_t rows_in_sight;

    chunk_use *uses;
    int64_t to_load; /* the first of a list in the order of need, or -1 */
    int64_t *last_to_load;
    hr_holding *early; /* being loaded before they are needed */
} chunk_plan;

static int compare_numbers(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static hr_status list_needs(chunk_plan *self, batch *next) {
    hr_task *task = &next->task;
    hr_bytes *needs = &task->parts[HR_NEEDS];
    for (size_t i = 0; i < hr_task_count(task, HR_ROWS); i++) {
        int64_t number = hr_table_find(self->table, hr_task_numbers(task, HR_ROWS)[i]);
        if (self->uses[number].seen_at == next->step) continue;
        self->uses[number].seen_at = next->step;
        HR_TRY(hr_bytes_append(needs, &number, sizeof number, NULL));
    }
    if (needs->size)
        qsort(needs->data, hr_task_count(task, HR_NEEDS), sizeof(int64_t), compare_numbers);
    return HR_OK;
}

static hr_status hold_chunks(chunk_plan *self, batch *next) {
    HR_TRY(list_needs(self, next));
    size_t count = hr_task_count(&next->task, HR_NEEDS);
    hr_holding *holding = hr_holding_new(count);
    if (!holding) return HR_NO_MEMORY;
    next->task.parcel = (hr_parcel){holding, hr_holding_free};
    while (holding->count < count) {
        int64_t number = hr_task_numbers(&next->task, HR_NEEDS)[holding->count];
        chunk_use *use = &self->uses[number];
        if (use->chunk) {
            hr_chunk_retain(use->chunk);
        } else {
            if (!(use->chunk = hr_chunk_new(number))) return HR_NO_MEMORY;
            use->first_step = next->step;
            use->next_to_load = -1;
            *self->last_to_load = number;
            self->last_to_load = &use->next_to_load;
        }
        use->last_step = next->step;
        holding->chunks[holding->count++] = use->chunk;
    }
    return HR_OK;
}

/* Brings one more batch into sight. False at the end, or if memory ran out. */
static bool look_further(chunk_plan *self) {
    batch *next = self->order_has_ended ? NULL : calloc(1, sizeof *next);
    if (!next) return false;
    next->task.worker = HR_ANY_WORKER;
    next->status = self->order->ops->next(self->order, &next->task, NULL);
    if ((self->order_has_ended = next->status == HR_END)) {
        free(next);
        return false;
    }
    next->step = ++self->steps;
    if (next->status == HR_OK) next->status = hold_chunks(self, next);
    self->rows_in_sight += (int64_t)hr_task_count(&next->task, HR_ROWS);
    *self->end = next;
    self->end = &next->next;
    if (self->order->warning.size) {
        hr_bytes_print(&self->plan.warning, "%s", self->order->warning.data);
        self->order->warning.size = 0;
    }
    return true;
}

static hr_chunk *plan_load(chunk_plan *self, hr_task *task) {
    chunk_use *use = &self->uses[self->to_load];
    task->kind = HR_TASK_LOAD;
    task->chunk = self->to_load;
    task->parcel = (hr_parcel){hr_chunk_retain(use->chunk), hr_chunk_release};
    self->to_load = use->next_to_load;
    if (self->to_load < 0) self->last_to_load = &self->to_load;
    return use->chunk;
}

/* Were every worker loading for later, the batches of now would have to wait. */
static bool may_load_early(chunk_plan *self) {
    hr_holding *early = self->early;
    for (size_t i = early->count; i--;) {
        if (!early->chunks[i]->is_done) continue;
        hr_chunk_release(early->chunks[i]);
        early->chunks[i] = early->chunks[--early->count];
    }
    return self->to_load >= 0 && early->count < self->early_loads;
}

static hr_status plan_batch(chunk_plan *self, hr_task *task, hr_error *err) {
    batch *first = self->first;
    const hr_holding *holding = first->task.parcel.object;
    for (size_t i = 0; holding && i < holding->count; i++) {
        chunk_use *use = &self->uses[holding->chunks[i]->number];
        if (use->last_step == first->step) use->chunk = NULL;
    }
    self->rows_in_sight -= (int64_t)hr_task_count(&first->task, HR_ROWS);
    first->task.sequence = task->sequence;
    *task = first->task;
    hr_status status = first->status;
    if (!(self->first = first->next)) self->end = &self->first;
    free(first);
    return status == HR_OK ? HR_OK : hr_fail_memory(err, "planning a batch");
}

static hr_status next(hr_plan *plan, hr_task *task, hr_error *err) {
    chunk_plan *self = (chunk_plan *)plan;
    if (!self->first) look_further(self);
    if (!self->first)
        return self->order_has_ended ? HR_END : hr_fail_memory(err, "planning a batch");
    int64_t step = self->first->step;
    if (self->to_load >= 0 && self->uses[self->to_load].first_step <= step) {
        plan_load(self, task);
        return HR_OK;
    }
    while ((!self->first->next ||
            (self->rows_in_sight < self->reach && self->steps - step < MOST_BATCHES_AHEAD)) &&
           look_further(self)) {
    }
    if (!may_load_early(self)) return plan_batch(self, task, err);
    self->early->chunks[self->early->count++] = hr_chunk_retain(plan_load(self, task));
    return HR_OK;
}

static void delivered(hr_plan *plan, const hr_task *task, hr_status status) {
    hr_plan *order = ((chunk_plan *)plan)->order;
    order->ops->delivered(order, task, status);
}

static void destroy(hr_plan *plan) {
    chunk_plan *self = (chunk_plan *)plan;
    for (batch *later; self->first; self->first = later) {
        later = self->first->next;
        hr_parcel_drop(&self->first->task.parcel);
        hr_task_free(&self->first->task);
        free(self->first);
    }
    self->order->ops->destroy(self->order);
    hr_holding_free(self->early);
    hr_table_release(self->table);
    hr_bytes_free(&plan->warning);
    free(self->uses);
    free(self);
}

hr_status hr_plan_chunks(hr_plan *order, hr_table *table, int early_loads, hr_plan **out,
                         hr_error *err) {
    static const hr_plan_ops ops = {.next = next, .delivered = delivered, .destroy = destroy};
    *out = NULL;
    chunk_plan *self = malloc(sizeof *self);
    if (!self) {
        order->ops->destroy(order);
        return hr_fail_memory(err, "a plan");
    }
    int64_t two_chunks = table->n_chunks ? 2 * (hr_table_rows(table) / table->n_chunks + 1) : 0;
    *self = (chunk_plan){
        .plan = {.ops = &ops, .keeps_step = order->keeps_step, .warning = order->warning},
        .order = order,
        .table = hr_table_retain(table),
        .reach = order->window_rows > two_chunks ? order->window_rows : two_chunks,
        .early_loads = (size_t)early_loads,
        .end = &self->first,
        .uses = calloc((size_t)table->n_chunks + 1, sizeof *self->uses),
        .to_load = -1,
        .last_to_load = &self->to_load,
        .early = hr_holding_new((size_t)early_loads),
    };
    order->warning = (hr_bytes){0};
    if (self->uses && self->early) {
        *out = &self->plan;
        return HR_OK;
    }
    destroy(&self->plan);
    return hr_fail_memory(err, "a plan");
}
