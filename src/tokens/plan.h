/* Which tokens form each packed row. Saved states count these rows, so for given lengths and
 * options the result must never change.
 *
 * The documents are first put in order. A document's rank is its place in that order. */
#ifndef HR_TOKENS_PLAN_H
#define HR_TOKENS_PLAN_H

#include "order/permutation.h"
#include "tokens/documents.h"
#include "tokens/pass.h"

/* Where a piece of a row begins. */
typedef struct hr_cut {
    int64_t rank;
    int64_t offset; /* within that document */
} hr_cut;

/* A zeroed one can be freed. */
typedef struct hr_pack_plan {
    int64_t length;
    int64_t n_documents;
    int64_t n_rows;
    bool is_shuffled;
    hr_permutation order;
    int64_t *starts; /* by rank: how many tokens come before that document; and then the total */

    /* For whole documents. A document gives pieces of `length`, each of which is a row, and then
     * perhaps a shorter piece, its tail. */
    hr_cut *rows;  /* the first piece of each */
    int64_t *next; /* by rank: 1 + the rank of the tail that follows this tail in its row; or 0 */
} hr_pack_plan;

/* On failure the plan must still be freed. */
hr_status hr_pack_plan_make(hr_pack_plan *plan, const hr_documents *documents,
                            const hr_pack_options *options, hr_pass *pass, hr_error *err);
void hr_pack_plan_free(hr_pack_plan *plan);

/* The document that has a rank. */
int64_t hr_pack_plan_document(const hr_pack_plan *plan, int64_t rank);

static inline int64_t hr_pack_plan_length(const hr_pack_plan *plan, int64_t rank) {
    return plan->starts[rank + 1] - plan->starts[rank];
}

/* A row's first piece. Each piece goes on until its document ends, or its row is full. */
hr_cut hr_pack_plan_first(const hr_pack_plan *plan, int64_t row);

/* Moves to the next piece of a row that is not full. Returns false if there is none. */
bool hr_pack_plan_next(const hr_pack_plan *plan, hr_cut *cut);

#endif
