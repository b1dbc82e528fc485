#include "order/partition.h"

#include "order/sequence.h"

#include <stdlib.h>
#include <string.h>

typedef struct dealer {
    const hr_order *order;
    hr_order_options rules; /* the order's, with this partition's batching */
    uint64_t seed;
    int64_t lap;
    const hr_bytes *unread;
} dealer;

static int64_t divide_up(int64_t count, int64_t by) {
    return (count + by - 1) / by;
}

static int64_t count_cuts(const hr_partition *partition) {
    return (int64_t)(partition->cuts.size / sizeof(hr_cut));
}

static hr_status sort_into_buckets(hr_partition *partition, const dealer *by, hr_error *err) {
    const hr_order_options *rules = &by->rules;
    int64_t total = hr_ranges_total(&partition->partitioned);
    int64_t window = total < rules->bucket_rows ? total : rules->bucket_rows;
    free(partition->sorted);
    partition->cuts.size = 0;
    partition->sorted = calloc((size_t)(total + window + 1), sizeof *partition->sorted);
    if (!partition->sorted) return hr_fail_memory(err, "sorting rows by length");
    hr_ranges_read(&partition->partitioned, 0, total, partition->sorted);

    int64_t *lengths = partition->sorted + total;
    uint64_t key = hr_lap_key(by->seed, by->lap, HR_FOR_BUCKETS);
    hr_sequence sequence;
    hr_status status = hr_sequence_init(&sequence, by->order, by->seed, err);
    for (int64_t first = 0; status == HR_OK && first < total; first += window) {
        size_t n = (size_t)(total - first < window ? total - first : window);
        memcpy(lengths, partition->sorted + first, n * sizeof *lengths);
        hr_sequence_apply(&sequence, by->lap, lengths, n);
        for (size_t i = 0; i < n; i++) lengths[i] = by->order->lengths[lengths[i]];
        status = hr_bucket(rules, hr_random(key, (uint64_t)first), partition->sorted + first,
                           lengths, n, first, &partition->cuts, err);
    }
    hr_sequence_free(&sequence);
    return status;
}

/* Halves the last batches until there is one for each step of each rank. */
static hr_status even_out_buckets(hr_partition *partition, hr_error *err) {
    for (int64_t i = 0; count_cuts(partition) < partition->partitioned_steps * partition->world;) {
        i = (i ? i : count_cuts(partition)) - 1;
        hr_cut *cut = (hr_cut *)partition->cuts.data + i;
        if (cut->count < 2) continue;
        hr_cut half = {cut->first + cut->count - cut->count / 2, cut->count / 2};
        cut->count -= half.count;
        HR_TRY(hr_bytes_append(&partition->cuts, &half, sizeof half, err));
    }
    return HR_OK;
}

/* Deals all but `spare` positions, which start at `offset`. Some batches may yet be empty. */
static hr_status partition_all_but(hr_partition *partition, const dealer *by, int64_t offset,
                                   int64_t spare, hr_error *err) {
    int64_t partitioned = hr_ranges_total(by->unread) - spare;
    partition->partitioned.size = 0;
    HR_TRY(hr_ranges_copy(&partition->partitioned, by->unread, 0, offset, 0, err));
    HR_TRY(hr_ranges_copy(&partition->spare, by->unread, offset, spare, 0, err));
    HR_TRY(hr_ranges_copy(&partition->partitioned, by->unread, offset + spare, partitioned - offset,
                          0, err));
    if (by->order->lengths) HR_TRY(sort_into_buckets(partition, by, err));
    int64_t batches =
        by->order->lengths ? count_cuts(partition) : divide_up(partitioned, partition->batch_size);
    partition->partitioned_steps = divide_up(batches, partition->world);
    return HR_OK;
}

static hr_status share_out(hr_partition *partition, const dealer *by, hr_error *err) {
    int64_t total = hr_ranges_total(by->unread);
    bool keeps = by->rules.last_batch == HR_KEEP_LAST;
    int64_t tail = keeps ? 0 : total % (partition->world * partition->batch_size);
    HR_TRY(partition_all_but(partition, by, total - tail, tail, err));
    int64_t odd = total % partition->world;
    if (odd && partition->partitioned_steps * partition->world > total) {
        /* Even without a shuffle, other rows are spare in each lap. */
        int64_t offset = total - odd * (1 + by->lap % (total / odd));
        HR_TRY(partition_all_but(partition, by, offset, odd, err));
        partition->repeats = partition->world - odd;
    }
    partition->steps = partition->partitioned_steps + (partition->repeats > 0);
    return partition->sorted ? even_out_buckets(partition, err) : HR_OK;
}

hr_status hr_partition_new(const hr_order *order, uint64_t seed, int64_t lap, int64_t world,
                           hr_batching batching, const hr_bytes *unread, hr_partition **out,
                           hr_error *err) {
    *out = NULL;
    hr_partition *partition = malloc(sizeof *partition);
    if (!partition) return hr_fail_memory(err, "an epoch's order");
    const dealer by = {order, hr_order_options_with_batching(&order->rules, batching), seed, lap,
                       unread};
    *partition = (hr_partition){
        .refs = 1, .world = world, .batch_size = batching.batch_size, .rows = order->rules.rows};
    hr_status status = share_out(partition, &by, err);
    if (status == HR_OK)
        *out = partition;
    else
        hr_partition_release(partition);
    return status;
}

/* Where a step starts among the partitioned positions; for the step after the last, where they end.
 */
static int64_t start_of(const hr_partition *partition, int64_t rank, int64_t step) {
    int64_t total = hr_ranges_total(&partition->partitioned);
    int64_t least = total / partition->world;
    int64_t odd = total % partition->world;
    int64_t first = rank * least + (rank < odd ? rank : odd);
    int64_t count = least + (rank < odd);
    if (step == partition->partitioned_steps) return first + count;
    int64_t taken = step * partition->batch_size;
    if (taken < least) return first + taken;
    /* Some rank would have nothing for the last step, so each halves what it has for two. */
    return first + count - (count - taken + partition->batch_size) / 2;
}

hr_cut hr_partition_cut(const hr_partition *partition, int64_t rank, int64_t step) {
    /* The padded step's cuts lie beyond the partitioned positions. */
    if (step == partition->partitioned_steps)
        return (hr_cut){hr_ranges_total(&partition->partitioned) + rank, 1};
    if (partition->sorted)
        return ((const hr_cut *)partition->cuts.data)[rank * partition->partitioned_steps + step];
    int64_t first = start_of(partition, rank, step);
    return (hr_cut){first, start_of(partition, rank, step + 1) - first};
}

void hr_partition_read(const hr_partition *partition, hr_cut cut, int64_t *positions) {
    int64_t beyond = cut.first - hr_ranges_total(&partition->partitioned);
    int64_t spare = hr_ranges_total(&partition->spare);
    if (beyond >= spare)
        *positions = (beyond - spare) % partition->rows;
    else if (beyond >= 0)
        hr_ranges_read(&partition->spare, beyond, 1, positions);
    else if (partition->sorted)
        memcpy(positions, partition->sorted + cut.first, (size_t)cut.count * sizeof *positions);
    else
        hr_ranges_read(&partition->partitioned, cut.first, cut.count, positions);
}

static hr_status add_rest_of_rank(const hr_partition *partition, int64_t rank, int64_t step,
                                  hr_bytes *unread, hr_error *err) {
    if (!partition->sorted) {
        int64_t first = start_of(partition, rank, step);
        int64_t end = start_of(partition, rank, partition->partitioned_steps);
        return hr_ranges_copy(unread, &partition->partitioned, first, end - first, 0, err);
    }
    for (; step < partition->partitioned_steps; step++) {
        hr_cut cut = hr_partition_cut(partition, rank, step);
        for (int64_t i = 0; i < cut.count; i++)
            HR_TRY(hr_ranges_add(unread, partition->sorted[cut.first + i], 1, err));
    }
    return HR_OK;
}

hr_status hr_partition_rest(const hr_partition *partition, int64_t steps, hr_bytes *unread,
                            hr_error *err) {
    unread->size = 0;
    if (steps > partition->partitioned_steps) return HR_OK; /* the padded step had the spare ones */
    for (int64_t rank = 0; rank < partition->world; rank++)
        HR_TRY(add_rest_of_rank(partition, rank, steps, unread, err));
    return hr_ranges_copy(unread, &partition->spare, 0, hr_ranges_total(&partition->spare), 0, err);
}

hr_partition *hr_partition_retain(hr_partition *partition) {
    if (partition) hr_refs_add(&partition->refs);
    return partition;
}

void hr_partition_release(hr_partition *partition) {
    if (!partition || !hr_refs_drop(&partition->refs)) return;
    hr_bytes_free(&partition->partitioned);
    hr_bytes_free(&partition->spare);
    hr_bytes_free(&partition->cuts);
    free(partition->sorted);
    free(partition);
}
