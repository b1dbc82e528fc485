#include "tokens/plan.h"

#include <headrace/loader.h>

#include "base/random.h"
#include "tokens/search.h"

#include <stdlib.h>

enum {
    ORDER_STREAM = 0x7061636b, /* so that a loader with the same seed has another order */
    BLOCK = 256, /* ranks that are looked up together, so their cache misses overlap */
};

static int64_t *new_numbers(int64_t count) {
    return calloc((size_t)count + 1, sizeof(int64_t));
}

static hr_status fail_for_memory(hr_error *err) {
    return hr_fail_memory(err, "the plan of a packed table");
}

static hr_status measure(const hr_documents *documents, int64_t *lengths, hr_pass *pass,
                         hr_error *err) {
    for (int64_t i = 0, total = 0; i < documents->count; i++) {
        hr_piece whole;
        HR_TRY(hr_documents_find(documents, i, &whole, err));
        HR_TRY(hr_documents_check(documents, &whole, err));
        lengths[i] = whole.tokens.count;
        if ((total += lengths[i]) > HR_MAX_ROWS)
            return hr_fail(err, HR_DATA, "the documents have over 2^60 tokens");
        HR_TRY(hr_pass_advance(pass, 1, err));
    }
    return HR_OK;
}

/* lengths: by document. Unless the plan is shuffled, it may be plan->starts + 1. */
static hr_status add_up(hr_pack_plan *plan, const int64_t *lengths, hr_pass *pass, hr_error *err) {
    for (int64_t first = 0; first < plan->n_documents; first += BLOCK) {
        int64_t documents[BLOCK];
        int64_t count = plan->n_documents - first < BLOCK ? plan->n_documents - first : BLOCK;
        for (int64_t i = 0; i < count; i++) documents[i] = first + i;
        if (plan->is_shuffled) hr_permutation_apply(&plan->order, documents, (size_t)count);
        int64_t *starts = plan->starts + first;
        for (int64_t i = 0; i < count; i++) starts[i + 1] = starts[i] + lengths[documents[i]];
        HR_TRY(hr_pass_advance(pass, count, err));
    }
    return HR_OK;
}

static hr_status find_starts(hr_pack_plan *plan, const hr_documents *documents, hr_pass *pass,
                             hr_error *err) {
    plan->starts = new_numbers(plan->n_documents);
    if (!plan->starts) return fail_for_memory(err);
    int64_t *own = plan->is_shuffled ? new_numbers(plan->n_documents) : NULL;
    if (plan->is_shuffled && !own) return fail_for_memory(err);
    int64_t *lengths = own ? own : plan->starts + 1;
    hr_status status = measure(documents, lengths, pass, err);
    if (status == HR_OK) status = add_up(plan, lengths, pass, err);
    free(own);
    return status;
}

/* Best fit, from the longest tail to the shortest, in linear time. A row is known by its last tail.
 * The lists hold 1 + a rank, and end with 0. */
typedef struct fitting {
    int64_t *tails; /* by length: a list of those that have no row yet */
    int64_t *rows;  /* by the room that is left in them: a list of rows */
    int64_t *links; /* by rank: the rest of whichever list it is in */
    bool *is_first; /* by rank: its tail begins a row */

    /* The rooms that some row has, and that fit the current length. Each new one is the smallest so
     * far, so they form a stack with the best fit on top. */
    int64_t *rooms;
    int64_t n_rooms;
} fitting;

static void push(const fitting *self, int64_t *list, int64_t rank) {
    self->links[rank] = *list;
    *list = rank + 1;
}

static int64_t pop(const fitting *self, int64_t *list) {
    int64_t rank = *list - 1;
    *list = self->links[rank];
    return rank;
}

static void place(fitting *self, hr_pack_plan *plan, int64_t rank, int64_t length) {
    int64_t room = plan->length;
    if (self->n_rooms) {
        room = self->rooms[self->n_rooms - 1];
        plan->next[pop(self, &self->rows[room])] = rank + 1;
        self->n_rooms -= !self->rows[room];
    } else {
        self->is_first[rank] = true;
        plan->n_rows++;
    }
    room -= length;
    push(self, &self->rows[room], rank);
    if (room >= length) self->rooms[self->n_rooms++] = room;
}

static hr_status fit_tails(fitting *self, hr_pack_plan *plan, hr_pass *pass, hr_error *err) {
    for (int64_t left = plan->n_documents; left > 0; left--) {
        int64_t rank = left - 1;
        int64_t length = hr_pack_plan_length(plan, rank);
        plan->n_rows += length / plan->length;
        push(self, &self->tails[length % plan->length], rank);
        HR_TRY(hr_pass_advance(pass, 1, err));
    }
    for (int64_t length = plan->length - 1; length > 0; length--) {
        if (self->rows[length]) self->rooms[self->n_rooms++] = length;
        while (self->tails[length]) {
            place(self, plan, pop(self, &self->tails[length]), length);
            HR_TRY(hr_pass_advance(pass, 1, err));
        }
    }
    return HR_OK;
}

/* Rows come in the order of their first pieces, so they are not sorted by length. */
static hr_status list_rows(const fitting *self, hr_pack_plan *plan, hr_pass *pass, hr_error *err) {
    hr_cut *row = plan->rows = calloc((size_t)plan->n_rows + 1, sizeof *row);
    if (!row) return fail_for_memory(err);
    for (int64_t rank = 0; rank < plan->n_documents; rank++) {
        int64_t offset = 0;
        for (; hr_pack_plan_length(plan, rank) - offset >= plan->length; offset += plan->length) {
            *row++ = (hr_cut){rank, offset};
            HR_TRY(hr_pass_advance(pass, 1, err));
        }
        if (self->is_first[rank]) *row++ = (hr_cut){rank, offset};
        HR_TRY(hr_pass_advance(pass, 1, err));
    }
    return HR_OK;
}

static hr_status fit_best(hr_pack_plan *plan, hr_pass *pass, hr_error *err) {
    fitting self = {
        .tails = new_numbers(plan->length),
        .rows = new_numbers(plan->length),
        .links = new_numbers(plan->n_documents),
        .is_first = calloc((size_t)plan->n_documents + 1, sizeof(bool)),
        .rooms = new_numbers(plan->length),
    };
    plan->next = new_numbers(plan->n_documents);
    bool has_memory =
        self.tails && self.rows && self.links && self.is_first && self.rooms && plan->next;
    hr_status status = has_memory ? fit_tails(&self, plan, pass, err) : fail_for_memory(err);
    free(self.tails);
    free(self.rows);
    free(self.links);
    free(self.rooms);
    if (status == HR_OK) status = list_rows(&self, plan, pass, err);
    free(self.is_first);
    return status;
}

hr_status hr_pack_plan_make(hr_pack_plan *plan, const hr_documents *documents,
                            const hr_pack_options *options, hr_pass *pass, hr_error *err) {
    *plan = (hr_pack_plan){.length = options->length,
                           .n_documents = documents->count,
                           .is_shuffled = options->flags & HR_PACK_SHUFFLE};
    if (plan->is_shuffled)
        hr_permutation_init(&plan->order, plan->n_documents,
                            hr_random(options->seed, ORDER_STREAM));
    HR_TRY(find_starts(plan, documents, pass, err));
    if (options->flags & HR_PACK_WHOLE) return fit_best(plan, pass, err);
    plan->n_rows = (plan->starts[plan->n_documents] + plan->length - 1) / plan->length;
    return HR_OK;
}

void hr_pack_plan_free(hr_pack_plan *plan) {
    free(plan->starts);
    free(plan->rows);
    free(plan->next);
    *plan = (hr_pack_plan){0};
}

int64_t hr_pack_plan_document(const hr_pack_plan *plan, int64_t rank) {
    if (plan->is_shuffled) hr_permutation_apply(&plan->order, &rank, 1);
    return rank;
}

static hr_cut cut_at(const hr_pack_plan *plan, int64_t position) {
    int64_t rank = hr_search_array(plan->starts, plan->n_documents, position);
    return (hr_cut){rank, position - plan->starts[rank]};
}

hr_cut hr_pack_plan_first(const hr_pack_plan *plan, int64_t row) {
    return plan->rows ? plan->rows[row] : cut_at(plan, row * plan->length);
}

bool hr_pack_plan_next(const hr_pack_plan *plan, hr_cut *cut) {
    if (plan->rows) {
        int64_t rank = plan->next[cut->rank] - 1;
        if (rank < 0) return false;
        *cut = (hr_cut){rank, hr_pack_plan_length(plan, rank) / plan->length * plan->length};
        return true;
    }
    int64_t position = plan->starts[cut->rank + 1];
    if (position == plan->starts[plan->n_documents]) return false;
    *cut = (hr_cut){cut->rank + 1, 0};
    if (hr_pack_plan_length(plan, cut->rank) == 0) *cut = cut_at(plan, position);
    return true;
}
