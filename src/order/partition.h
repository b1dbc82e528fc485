/* A partition: the unread positions of a lap, cut into batches and shared out among the ranks. Each
 * rank gets a contiguous span, in equally many steps, none of them empty. It never changes.
 *
 * Where the last batch is kept and some positions are too few to give one to each rank, they make a
 * last step of their own. That step is padded with the lap's first positions. */
#ifndef HR_ORDER_PARTITION_H
#define HR_ORDER_PARTITION_H

#include "order/bucket.h"
#include "order/ranges.h"

typedef struct hr_partition {
    hr_refs refs;
    int64_t world;
    int64_t batch_size;
    int64_t rows;
    int64_t steps;             /* with the padded one, if there is one */
    int64_t partitioned_steps; /* without it */
    int64_t repeats;           /* how many ranks get padding in it, or 0 */
    hr_bytes partitioned;      /* ranges */
    hr_bytes spare;            /* ranges: dropped, rolled over, or for the padded step */

    /* With buckets: the partitioned positions in another order, and each rank's batches among them.
     */
    int64_t *sorted;
    hr_bytes cuts;
} hr_partition;

/* unread: ranges; borrowed. */
hr_status hr_partition_new(const hr_order *order, uint64_t seed, int64_t lap, int64_t world,
                           hr_batching batching, const hr_bytes *unread, hr_partition **out,
                           hr_error *err);

hr_cut hr_partition_cut(const hr_partition *partition, int64_t rank, int64_t step);

/* Writes out the cut's positions. */
void hr_partition_read(const hr_partition *partition, hr_cut cut, int64_t *positions);

/* Replaces `unread` by what is left when every rank has taken so many steps. */
hr_status hr_partition_rest(const hr_partition *partition, int64_t steps, hr_bytes *unread,
                            hr_error *err);

hr_partition *hr_partition_retain(hr_partition *partition); /* accepts NULL */
void hr_partition_release(hr_partition *partition);         /* accepts NULL */

#endif
