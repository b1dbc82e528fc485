/* The order of a mixture. Each row's draw is the number of its source's pass. */
#include "loader/order_plan.h"
#include "order/mixture_cursor.h"
#include "order/sequence.h"

#include <stdlib.h>

enum {
    MOST_WAITING = 16,
};

/* A sequence is several times faster with many positions at once, so they wait here. */
typedef struct mixed_sequence {
    hr_sequence sequence;
    int64_t pass;
    size_t n_waiting;
    int64_t *waiting[MOST_WAITING];
} mixed_sequence;

typedef struct mixture_plan {
    hr_order_plan base;
    hr_cursor cursor;
    int64_t left;
    int64_t epoch;
    hr_tally tally;
    hr_bytes given; /* of int64_t: for each row of the last batch, its source's earlier rows */
    mixed_sequence sequences[]; /* for each source */
} mixture_plan;

static uint64_t key_for(const mixture_plan *self, hr_purpose purpose) {
    return hr_pass_key(self->cursor.seed, 0, purpose);
}

/* Ranks take the step's positions in turn. */
static hr_slice slice_of(const hr_cursor *cursor) {
    int64_t rows = hr_mixture_cursor_rows(cursor, 1);
    int64_t rank = cursor->order->rank;
    int64_t per_rank = rows / cursor->order->world;
    int64_t remainder = rows % cursor->order->world;
    return (hr_slice){cursor->position + rank * per_rank + (rank < remainder ? rank : remainder),
                      per_rank + (rank < remainder)};
}

static void find_waiting_rows(mixture_plan *self, size_t source) {
    mixed_sequence *own = &self->sequences[source];
    int64_t rows[MOST_WAITING];
    for (size_t i = 0; i < own->n_waiting; i++) rows[i] = *own->waiting[i];
    hr_sequence_apply(&own->sequence, own->pass, rows, own->n_waiting);
    for (size_t i = 0; i < own->n_waiting; i++)
        *own->waiting[i] = rows[i] + self->tally.mixture->sources[source].first_row;
    own->n_waiting = 0;
}

static hr_status describe(mixture_plan *self, hr_task *task, hr_error *err) {
    hr_slice slice = slice_of(&self->cursor);
    size_t size = (size_t)slice.count * sizeof(int64_t);
    self->given.size = 0;
    int64_t *given = hr_bytes_extend(&self->given, size);
    int64_t *draws = given ? hr_bytes_extend(&task->parts[HR_DRAWS], size) : NULL;
    int64_t *rows = draws ? hr_task_add_rows(task, (size_t)slice.count) : NULL;
    if (!rows) return hr_fail_memory(err, "the rows of a batch");
    for (int64_t i = 0; i < slice.count; i++) {
        size_t found = hr_tally_find(&self->tally, slice.first + i, &given[i]);
        const hr_mixed_source *source = &self->tally.mixture->sources[found];
        draws[i] = given[i] / source->rows;
        rows[i] = given[i] % source->rows;
        mixed_sequence *own = &self->sequences[found];
        if (own->n_waiting == MOST_WAITING || own->pass != draws[i]) find_waiting_rows(self, found);
        own->pass = draws[i];
        own->waiting[own->n_waiting++] = &rows[i];
    }
    for (size_t i = 0; i < self->tally.mixture->n_sources; i++)
        if (self->sequences[i].n_waiting) find_waiting_rows(self, i);
    task->epoch = self->epoch;
    task->seed = key_for(self, HR_FOR_ROWS);
    task->batch_seed = hr_random(key_for(self, HR_FOR_BATCHES), (uint64_t)slice.first);
    return HR_OK;
}

static hr_status next(hr_plan *plan, hr_task *task, hr_error *err) {
    mixture_plan *self = (mixture_plan *)plan;
    if (self->left == 0) return HR_END;
    hr_status status = describe(self, task, err);
    self->left--;
    hr_mixture_cursor_advance(&self->cursor, 1);
    return status;
}

static bool enter_next_epoch(hr_plan *plan) {
    mixture_plan *self = (mixture_plan *)plan;
    if (self->cursor.position > HR_MAX_POSITION) return false;
    self->left = hr_cursor_left(&self->cursor);
    self->epoch = self->cursor.epoch;
    return true;
}

hr_row_use hr_plan_mixture_use(hr_plan *plan, size_t source, size_t i, int64_t later) {
    mixture_plan *self = (mixture_plan *)plan;
    int64_t rows = self->tally.mixture->sources[source].rows;
    int64_t given = ((const int64_t *)self->given.data)[i];
    int64_t end = hr_sequence_end_of_rows(&self->sequences[source].sequence, given / rows,
                                          given % rows, later);
    return (hr_row_use){given, given - given % rows + end};
}

static void destroy(hr_plan *plan) {
    mixture_plan *self = (mixture_plan *)plan;
    for (size_t i = 0; i < plan->mixture->mixture->n_sources; i++)
        hr_sequence_free(&self->sequences[i].sequence);
    hr_tally_free(&self->tally);
    hr_cursor_free(&self->cursor);
    hr_bytes_free(&self->given);
    hr_order_plan_free(&self->base);
}

static hr_status start_at(mixture_plan *self, const hr_cursor *start, hr_error *err) {
    const hr_order *order = start->order;
    HR_TRY(hr_cursor_assign(&self->cursor, start, err));
    HR_TRY(hr_mixture_cursor_tally(start, &self->tally, err));
    for (size_t i = 0; i < order->mixture->n_sources; i++) {
        uint64_t seed = hr_random(start->seed, order->mixture->sources[i].key);
        HR_TRY(hr_sequence_init(&self->sequences[i].sequence, order->inner[i], seed, err));
    }
    return HR_OK;
}

hr_status hr_plan_mixture(const hr_cursor *start, hr_plan **out, hr_plan_progress **progress,
                          hr_error *err) {
    static const hr_plan_ops ops = {.next = next,
                                    .delivered = hr_order_plan_delivered,
                                    .destroy = destroy,
                                    .ended = hr_order_plan_ended,
                                    .enter_next_epoch = enter_next_epoch};
    const hr_order *order = start->order;
    mixture_plan *self =
        calloc(1, sizeof *self + order->mixture->n_sources * sizeof(mixed_sequence));
    if (!self) return hr_fail_memory(err, "a plan");
    self->base.plan = (hr_plan){
        .ops = &ops, .keeps_step = order->is_sharded, .ends_in_window = true, .mixture = order};
    self->left = hr_cursor_left(start);
    self->epoch = start->epoch;
    return hr_order_plan_finish(&self->base, start_at(self, start, err), out, progress, err);
}
