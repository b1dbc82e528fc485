/* A partition: the unread positions of a pass, grouped into batches and divided among the ranks.
 * Each rank gets a contiguous span and the same number of steps, and no batch is empty. A partition
 * is immutable.
 *
 * If the last batch is kept and fewer positions than ranks are left over, those positions form an
 * extra last step. That step is padded with the first positions of the pass. */
#ifndef HR_ORDER_PARTITION_H
#define HR_ORDER_PARTITION_H

#include "order/buckets.h"

typedef struct hr_partition {
    hr_refs refs;
    int64_t world;
    int64_t batch_size;
    int64_t rows;
    int64_t steps;             /* including the padded step, if there is one */
    int64_t partitioned_steps; /* excluding the padded step */
    int64_t repeats;           /* how many ranks get a repeated row in the padded step */
    hr_bytes partitioned;      /* ranges */
    hr_bytes leftover;         /* ranges: dropped, rolled over, or for the padded step */
    hr_buckets buckets; /* of the partitioned positions, rank by rank; zeroed without lengths */
} hr_partition;

/* order:  must outlive every use of the partition.
 * unread: ranges; borrowed. */
hr_status hr_partition_new(const hr_order *order, uint64_t seed, int64_t pass, int64_t world,
                           hr_batching batching, const hr_bytes *unread, hr_partition **out,
                           hr_error *err);

/* Finds a rank's batch. With buckets it may have to sort one, which it keeps in `sorted`. */
hr_status hr_partition_slice(const hr_partition *partition, int64_t rank, int64_t step,
                             hr_sorted_bucket *sorted, hr_slice *out, hr_error *err);

/* Whether the slice is a position that another rank or step also has, to fill the padded step. */
bool hr_partition_is_repeat(const hr_partition *partition, hr_slice slice);

/* Writes the positions of the slice that hr_partition_slice has just given. */
void hr_partition_read(const hr_partition *partition, const hr_sorted_bucket *sorted,
                       hr_slice slice, int64_t *positions);

/* Replaces `unread` with the positions that remain after every rank has taken `steps` steps. */
hr_status hr_partition_unread(const hr_partition *partition, int64_t steps, hr_bytes *unread,
                              hr_error *err);

hr_partition *hr_partition_retain(hr_partition *partition); /* accepts NULL */
void hr_partition_release(hr_partition *partition);         /* accepts NULL */

#endif
