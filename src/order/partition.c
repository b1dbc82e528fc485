#include "order/partition.h"

#include <stdlib.h>
#include <string.h>

typedef struct partition_inputs {
    int64_t last_batch;
    int64_t pass;
    const hr_bytes *unread;
} partition_inputs;

static int64_t divide_up(int64_t count, int64_t divisor) {
    return (count + divisor - 1) / divisor;
}

static bool has_buckets(const hr_partition *partition) {
    return partition->buckets.order != NULL;
}

/* Partitions all positions except the `leftover` ones that start at `offset`. Some batches may
 * still be empty afterwards. */
static hr_status partition_all_but(hr_partition *partition, const partition_inputs *inputs,
                                   int64_t offset, int64_t leftover, hr_error *err) {
    int64_t partitioned = hr_ranges_total(inputs->unread) - leftover;
    partition->partitioned.size = 0;
    HR_TRY(hr_ranges_copy(&partition->partitioned, inputs->unread, 0, offset, 0, err));
    HR_TRY(hr_ranges_copy(&partition->leftover, inputs->unread, offset, leftover, 0, err));
    HR_TRY(hr_ranges_copy(&partition->partitioned, inputs->unread, offset + leftover,
                          partitioned - offset, 0, err));
    if (has_buckets(partition)) HR_TRY(hr_buckets_count(&partition->buckets, err));
    int64_t batches = has_buckets(partition) ? partition->buckets.n_batches
                                             : divide_up(partitioned, partition->batch_size);
    partition->partitioned_steps = divide_up(batches, partition->world);
    return HR_OK;
}

static hr_status divide_among_ranks(hr_partition *partition, const partition_inputs *inputs,
                                    hr_error *err) {
    int64_t total = hr_ranges_total(inputs->unread);
    bool keeps = inputs->last_batch == HR_KEEP_LAST;
    int64_t tail = keeps ? 0 : total % (partition->world * partition->batch_size);
    HR_TRY(partition_all_but(partition, inputs, total - tail, tail, err));
    int64_t remainder = total % partition->world;
    if (remainder && partition->partitioned_steps * partition->world > total) {
        /* Even without a shuffle, different rows are left over in each pass. */
        int64_t offset = total - remainder * (1 + inputs->pass % (total / remainder));
        HR_TRY(partition_all_but(partition, inputs, offset, remainder, err));
        partition->repeats = partition->world - remainder;
    }
    partition->steps = partition->partitioned_steps + (partition->repeats > 0);
    if (!has_buckets(partition)) return HR_OK;
    return hr_buckets_add_batches(&partition->buckets,
                                  partition->partitioned_steps * partition->world, err);
}

hr_status hr_partition_new(const hr_order *order, uint64_t seed, int64_t pass, int64_t world,
                           hr_batching batching, const hr_bytes *unread, hr_partition **out,
                           hr_error *err) {
    *out = NULL;
    hr_partition *partition = malloc(sizeof *partition);
    if (!partition) return hr_fail_memory(err, "an epoch's order");
    const partition_inputs inputs = {order->options.last_batch, pass, unread};
    *partition = (hr_partition){
        .refs = 1, .world = world, .batch_size = batching.batch_size, .rows = order->options.rows};
    if (order->values.lengths)
        partition->buckets = (hr_buckets){
            .order = order,
            .options = hr_order_options_with_batching(&order->options, batching),
            .seed = seed,
            .pass = pass,
            .positions = &partition->partitioned,
        };
    hr_status status = divide_among_ranks(partition, &inputs, err);
    if (status == HR_OK)
        *out = partition;
    else
        hr_partition_release(partition);
    return status;
}

/* Returns the index, among the partitioned positions, at which a rank's step starts. For the step
 * after the last, returns the end of the rank's positions. */
static int64_t start_of(const hr_partition *partition, int64_t rank, int64_t step) {
    int64_t total = hr_ranges_total(&partition->partitioned);
    int64_t per_rank = total / partition->world;
    int64_t remainder = total % partition->world;
    int64_t first = rank * per_rank + (rank < remainder ? rank : remainder);
    int64_t count = per_rank + (rank < remainder);
    if (step == partition->partitioned_steps) return first + count;
    int64_t taken = step * partition->batch_size;
    if (taken < per_rank) return first + taken;
    /* Some rank would have no row for the last step, so every rank splits its remaining rows
     * between the last two steps. */
    return first + count - (count - taken + partition->batch_size) / 2;
}

hr_status hr_partition_slice(const hr_partition *partition, int64_t rank, int64_t step,
                             hr_sorted_bucket *sorted, hr_slice *out, hr_error *err) {
    if (step == partition->partitioned_steps) {
        /* The slices of the padded step come after the partitioned positions. */
        *out = (hr_slice){hr_ranges_total(&partition->partitioned) + rank, 1};
        return HR_OK;
    }
    if (has_buckets(partition))
        return hr_buckets_find(&partition->buckets, rank * partition->partitioned_steps + step,
                               sorted, out, err);
    int64_t first = start_of(partition, rank, step);
    *out = (hr_slice){first, start_of(partition, rank, step + 1) - first};
    return HR_OK;
}

bool hr_partition_is_repeat(const hr_partition *partition, hr_slice slice) {
    return slice.first >=
           hr_ranges_total(&partition->partitioned) + hr_ranges_total(&partition->leftover);
}

void hr_partition_read(const hr_partition *partition, const hr_sorted_bucket *sorted,
                       hr_slice slice, int64_t *positions) {
    int64_t beyond = slice.first - hr_ranges_total(&partition->partitioned);
    int64_t leftover = hr_ranges_total(&partition->leftover);
    if (hr_partition_is_repeat(partition, slice))
        *positions = (beyond - leftover) % partition->rows;
    else if (beyond >= 0)
        hr_ranges_read(&partition->leftover, beyond, 1, positions);
    else if (has_buckets(partition))
        memcpy(positions, hr_sorted_bucket_at(sorted, slice),
               (size_t)slice.count * sizeof *positions);
    else
        hr_ranges_read(&partition->partitioned, slice.first, slice.count, positions);
}

static hr_status add_unread_of_rank(const hr_partition *partition, int64_t rank, int64_t step,
                                    hr_sorted_bucket *sorted, hr_bytes *unread, hr_error *err) {
    if (!has_buckets(partition)) {
        int64_t first = start_of(partition, rank, step);
        int64_t end = start_of(partition, rank, partition->partitioned_steps);
        return hr_ranges_copy(unread, &partition->partitioned, first, end - first, 0, err);
    }
    for (; step < partition->partitioned_steps; step++) {
        hr_slice slice;
        HR_TRY(hr_partition_slice(partition, rank, step, sorted, &slice, err));
        for (int64_t i = 0; i < slice.count; i++)
            HR_TRY(hr_ranges_add(unread, hr_sorted_bucket_at(sorted, slice)[i], 1, err));
    }
    return HR_OK;
}

hr_status hr_partition_unread(const hr_partition *partition, int64_t steps, hr_bytes *unread,
                              hr_error *err) {
    unread->size = 0;
    /* The padded step took the leftover positions. */
    if (steps > partition->partitioned_steps) return HR_OK;
    hr_sorted_bucket sorted = {0};
    hr_status status = HR_OK;
    for (int64_t rank = 0; status == HR_OK && rank < partition->world; rank++)
        status = add_unread_of_rank(partition, rank, steps, &sorted, unread, err);
    hr_sorted_bucket_free(&sorted);
    HR_TRY(status);
    return hr_ranges_copy(unread, &partition->leftover, 0, hr_ranges_total(&partition->leftover), 0,
                          err);
}

hr_partition *hr_partition_retain(hr_partition *partition) {
    if (partition) hr_refs_add(&partition->refs);
    return partition;
}

void hr_partition_release(hr_partition *partition) {
    if (!partition || !hr_refs_drop(&partition->refs)) return;
    hr_bytes_free(&partition->partitioned);
    hr_bytes_free(&partition->leftover);
    hr_buckets_free(&partition->buckets);
    free(partition);
}
