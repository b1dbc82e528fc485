/* A deal: the unread positions of a lap, cut into batches and shared out among the ranks. Each rank
 * gets a contiguous span, in equally many steps, none of them empty. It never changes.
 *
 * Where the last batch is kept and some positions are too few to give one to each rank, they make a
 * last step of their own. That step is padded with the lap's first positions. */
#ifndef HR_ORDER_DEAL_H
#define HR_ORDER_DEAL_H

#include "order/bucket.h"
#include "order/stretches.h"

typedef struct hr_deal {
    hr_refs refs;
    int64_t world;
    int64_t batch_size;
    int64_t rows;
    int64_t steps;       /* with the padded one, if there is one */
    int64_t dealt_steps; /* without it */
    int64_t repeats;     /* how many ranks get padding in it, or 0 */
    hr_bytes dealt;      /* stretches */
    hr_bytes spare;      /* stretches: dropped, rolled over, or for the padded step */

    /* With buckets: the dealt positions in another order, and each rank's batches among them. */
    int64_t *sorted;
    hr_bytes cuts;
} hr_deal;

/* unread: stretches; borrowed. */
hr_status hr_deal_new(const hr_order *order, uint64_t seed, int64_t lap, int64_t world,
                      hr_batching batching, const hr_bytes *unread, hr_deal **out, hr_error *err);

hr_cut hr_deal_cut(const hr_deal *deal, int64_t rank, int64_t step);

/* Writes out the cut's positions. */
void hr_deal_read(const hr_deal *deal, hr_cut cut, int64_t *positions);

/* Replaces `unread` by what is left when every rank has taken so many steps. */
hr_status hr_deal_rest(const hr_deal *deal, int64_t steps, hr_bytes *unread, hr_error *err);

hr_deal *hr_deal_retain(hr_deal *deal); /* accepts NULL */
void hr_deal_release(hr_deal *deal);    /* accepts NULL */

#endif
