#include "order/deal.h"

#include "order/sequence.h"

#include <stdlib.h>
#include <string.h>

typedef struct dealer {
    const hr_order *order;
    hr_rules rules; /* the order's, with this deal's batching */
    uint64_t seed;
    int64_t lap;
    const hr_bytes *unread;
} dealer;

static int64_t divide_up(int64_t count, int64_t by) {
    return (count + by - 1) / by;
}

static int64_t count_cuts(const hr_deal *deal) {
    return (int64_t)(deal->cuts.size / sizeof(hr_cut));
}

static hr_status sort_into_buckets(hr_deal *deal, const dealer *by, hr_error *err) {
    const hr_rules *rules = &by->rules;
    int64_t total = hr_stretches_total(&deal->dealt);
    int64_t window = total < rules->bucket_rows ? total : rules->bucket_rows;
    free(deal->sorted);
    deal->cuts.size = 0;
    deal->sorted = calloc((size_t)(total + window + 1), sizeof *deal->sorted);
    if (!deal->sorted) return hr_fail_memory(err, "sorting rows by length");
    hr_stretches_read(&deal->dealt, 0, total, deal->sorted);

    int64_t *lengths = deal->sorted + total;
    uint64_t key = hr_lap_key(by->seed, by->lap, HR_FOR_BUCKETS);
    hr_sequence sequence;
    hr_status status = hr_sequence_init(&sequence, by->order, by->seed, err);
    for (int64_t first = 0; status == HR_OK && first < total; first += window) {
        size_t n = (size_t)(total - first < window ? total - first : window);
        memcpy(lengths, deal->sorted + first, n * sizeof *lengths);
        hr_sequence_apply(&sequence, by->lap, lengths, n);
        for (size_t i = 0; i < n; i++) lengths[i] = by->order->lengths[lengths[i]];
        status = hr_bucket(rules, hr_random(key, (uint64_t)first), deal->sorted + first, lengths, n,
                           first, &deal->cuts, err);
    }
    hr_sequence_free(&sequence);
    return status;
}

/* Halves the last batches until there is one for each step of each rank. */
static hr_status even_out_buckets(hr_deal *deal, hr_error *err) {
    for (int64_t i = 0; count_cuts(deal) < deal->dealt_steps * deal->world;) {
        i = (i ? i : count_cuts(deal)) - 1;
        hr_cut *cut = (hr_cut *)deal->cuts.data + i;
        if (cut->count < 2) continue;
        hr_cut half = {cut->first + cut->count - cut->count / 2, cut->count / 2};
        cut->count -= half.count;
        HR_TRY(hr_bytes_append(&deal->cuts, &half, sizeof half, err));
    }
    return HR_OK;
}

/* Deals all but `spare` positions, which start at `offset`. Some batches may yet be empty. */
static hr_status deal_all_but(hr_deal *deal, const dealer *by, int64_t offset, int64_t spare,
                              hr_error *err) {
    int64_t dealt = hr_stretches_total(by->unread) - spare;
    deal->dealt.size = 0;
    HR_TRY(hr_stretches_copy(&deal->dealt, by->unread, 0, offset, 0, err));
    HR_TRY(hr_stretches_copy(&deal->spare, by->unread, offset, spare, 0, err));
    HR_TRY(hr_stretches_copy(&deal->dealt, by->unread, offset + spare, dealt - offset, 0, err));
    if (by->order->lengths) HR_TRY(sort_into_buckets(deal, by, err));
    int64_t batches = by->order->lengths ? count_cuts(deal) : divide_up(dealt, deal->batch_size);
    deal->dealt_steps = divide_up(batches, deal->world);
    return HR_OK;
}

static hr_status share_out(hr_deal *deal, const dealer *by, hr_error *err) {
    int64_t total = hr_stretches_total(by->unread);
    bool keeps = by->rules.last_batch == HR_KEEP_LAST;
    int64_t tail = keeps ? 0 : total % (deal->world * deal->batch_size);
    HR_TRY(deal_all_but(deal, by, total - tail, tail, err));
    int64_t odd = total % deal->world;
    if (odd && deal->dealt_steps * deal->world > total) {
        /* Even without a shuffle, other rows are spare in each lap. */
        int64_t offset = total - odd * (1 + by->lap % (total / odd));
        HR_TRY(deal_all_but(deal, by, offset, odd, err));
        deal->repeats = deal->world - odd;
    }
    deal->steps = deal->dealt_steps + (deal->repeats > 0);
    return deal->sorted ? even_out_buckets(deal, err) : HR_OK;
}

hr_status hr_deal_new(const hr_order *order, uint64_t seed, int64_t lap, int64_t world,
                      hr_batching batching, const hr_bytes *unread, hr_deal **out, hr_error *err) {
    *out = NULL;
    hr_deal *deal = malloc(sizeof *deal);
    if (!deal) return hr_fail_memory(err, "an epoch's order");
    const dealer by = {order, hr_rules_with_batching(&order->rules, batching), seed, lap, unread};
    *deal = (hr_deal){
        .refs = 1, .world = world, .batch_size = batching.batch_size, .rows = order->rules.rows};
    hr_status status = share_out(deal, &by, err);
    if (status == HR_OK)
        *out = deal;
    else
        hr_deal_release(deal);
    return status;
}

/* Where a step starts among the dealt positions; for the step after the last, where they end. */
static int64_t start_of(const hr_deal *deal, int64_t rank, int64_t step) {
    int64_t total = hr_stretches_total(&deal->dealt);
    int64_t least = total / deal->world;
    int64_t odd = total % deal->world;
    int64_t first = rank * least + (rank < odd ? rank : odd);
    int64_t count = least + (rank < odd);
    if (step == deal->dealt_steps) return first + count;
    int64_t taken = step * deal->batch_size;
    if (taken < least) return first + taken;
    /* Some rank would have nothing for the last step, so each halves what it has for two. */
    return first + count - (count - taken + deal->batch_size) / 2;
}

hr_cut hr_deal_cut(const hr_deal *deal, int64_t rank, int64_t step) {
    /* The padded step's cuts lie beyond the dealt positions. */
    if (step == deal->dealt_steps) return (hr_cut){hr_stretches_total(&deal->dealt) + rank, 1};
    if (deal->sorted) return ((const hr_cut *)deal->cuts.data)[rank * deal->dealt_steps + step];
    int64_t first = start_of(deal, rank, step);
    return (hr_cut){first, start_of(deal, rank, step + 1) - first};
}

void hr_deal_read(const hr_deal *deal, hr_cut cut, int64_t *positions) {
    int64_t beyond = cut.first - hr_stretches_total(&deal->dealt);
    int64_t spare = hr_stretches_total(&deal->spare);
    if (beyond >= spare)
        *positions = (beyond - spare) % deal->rows;
    else if (beyond >= 0)
        hr_stretches_read(&deal->spare, beyond, 1, positions);
    else if (deal->sorted)
        memcpy(positions, deal->sorted + cut.first, (size_t)cut.count * sizeof *positions);
    else
        hr_stretches_read(&deal->dealt, cut.first, cut.count, positions);
}

static hr_status add_rest_of_rank(const hr_deal *deal, int64_t rank, int64_t step, hr_bytes *unread,
                                  hr_error *err) {
    if (!deal->sorted) {
        int64_t first = start_of(deal, rank, step);
        int64_t end = start_of(deal, rank, deal->dealt_steps);
        return hr_stretches_copy(unread, &deal->dealt, first, end - first, 0, err);
    }
    for (; step < deal->dealt_steps; step++) {
        hr_cut cut = hr_deal_cut(deal, rank, step);
        for (int64_t i = 0; i < cut.count; i++)
            HR_TRY(hr_stretches_add(unread, deal->sorted[cut.first + i], 1, err));
    }
    return HR_OK;
}

hr_status hr_deal_rest(const hr_deal *deal, int64_t steps, hr_bytes *unread, hr_error *err) {
    unread->size = 0;
    if (steps > deal->dealt_steps) return HR_OK; /* the padded step had the spare ones */
    for (int64_t rank = 0; rank < deal->world; rank++)
        HR_TRY(add_rest_of_rank(deal, rank, steps, unread, err));
    return hr_stretches_copy(unread, &deal->spare, 0, hr_stretches_total(&deal->spare), 0, err);
}

hr_deal *hr_deal_retain(hr_deal *deal) {
    if (deal) hr_refs_add(&deal->refs);
    return deal;
}

void hr_deal_release(hr_deal *deal) {
    if (!deal || !hr_refs_drop(&deal->refs)) return;
    hr_bytes_free(&deal->dealt);
    hr_bytes_free(&deal->spare);
    hr_bytes_free(&deal->cuts);
    free(deal->sorted);
    free(deal);
}
