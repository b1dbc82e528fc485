#include "order/cursor.h"

#include <inttypes.h>

__extension__ typedef __int128 wide;

static hr_stage *last_stage(const hr_cursor *cursor) {
    return (hr_stage *)(cursor->stages.data + cursor->stages.size) - 1;
}

/* Replaces the cursor by `built` if the status is HR_OK, and otherwise frees that. */
static hr_status commit(hr_cursor *cursor, hr_cursor *built, hr_status status) {
    hr_cursor_free(status == HR_OK ? cursor : built);
    if (status == HR_OK) *cursor = *built;
    return status;
}

hr_status hr_cursor_assign(hr_cursor *cursor, const hr_cursor *original, hr_error *err) {
    hr_cursor copy = *original;
    hr_order_retain(copy.order);
    hr_deal_retain(copy.deal);
    copy.carried = copy.stages = (hr_bytes){0};
    hr_status status =
        hr_bytes_assign(&copy.carried, original->carried.data, original->carried.size, err);
    if (status == HR_OK)
        status = hr_bytes_assign(&copy.stages, original->stages.data, original->stages.size, err);
    return commit(cursor, &copy, status);
}

/* Goes through the stages again. Each joins what the one before left unread, and deals it anew. */
static hr_status replay(hr_cursor *cursor, hr_bytes *unread, hr_deal **deal, hr_error *err) {
    const hr_bytes *carried = &cursor->carried;
    HR_TRY(hr_stretches_copy(unread, carried, 0, hr_stretches_total(carried), 0, err));
    HR_TRY(hr_stretches_add(unread, 0, cursor->order->rules.rows, err));
    for (const hr_stage *stage = (const hr_stage *)cursor->stages.data;; stage++) {
        hr_deal_release(*deal);
        HR_TRY(
            hr_deal_new(cursor->order, cursor->seed, cursor->lap, stage->world, unread, deal, err));
        if (stage->steps > (*deal)->steps)
            return hr_fail(err, HR_DATA, "the state is damaged: it has more steps than there are");
        if (stage == last_stage(cursor)) return HR_OK;
        HR_TRY(hr_deal_rest(*deal, stage->steps, unread, err));
    }
}

hr_status hr_cursor_deal(hr_cursor *cursor, hr_error *err) {
    if (cursor->deal) return HR_OK;
    hr_stage ours = {cursor->order->world, 0};
    if (cursor->stages.size == 0 || last_stage(cursor)->world != ours.world)
        HR_TRY(hr_bytes_append(&cursor->stages, &ours, sizeof ours, err));
    hr_bytes unread = {0};
    hr_deal *deal = NULL;
    hr_status status = replay(cursor, &unread, &deal, err);
    if (status == HR_OK) cursor->deal = hr_deal_retain(deal);
    hr_deal_release(deal);
    hr_bytes_free(&unread);
    return status;
}

static hr_status end_lap(hr_cursor *cursor, hr_error *err) {
    const hr_rules *rules = &cursor->order->rules;
    const hr_bytes *spare = &cursor->deal->spare;
    int64_t count = rules->last_batch == HR_ROLL_OVER ? hr_stretches_total(spare) : 0;
    hr_bytes carried = {0};
    hr_status status = hr_stretches_copy(&carried, spare, 0, count, -rules->rows, err);
    hr_bytes_free(status == HR_OK ? &cursor->carried : &carried);
    if (status != HR_OK) return status;
    cursor->carried = carried;
    cursor->lap++;
    cursor->stages.size = 0;
    hr_deal_release(cursor->deal);
    cursor->deal = NULL;
    if (!rules->batches_per_epoch) {
        cursor->epoch++;
        cursor->batches = 0;
    }
    return HR_OK;
}

static bool lap_is_over(const hr_cursor *cursor) {
    return cursor->deal && hr_cursor_step(cursor) == cursor->deal->steps;
}

hr_status hr_cursor_prepare(hr_cursor *cursor, hr_error *err) {
    const hr_order *order = cursor->order;
    HR_TRY(hr_cursor_deal(cursor, err));
    while (order->rules.batches_per_epoch && lap_is_over(cursor)) {
        bool is_whole = cursor->stages.size == sizeof(hr_stage) && cursor->deal->steps == 0;
        if (is_whole && (order->rules.last_batch != HR_ROLL_OVER || order->rules.rows == 0))
            return hr_fail(err, HR_DATA,
                           "batches_per_epoch cannot be met: %" PRId64 " rows make no batch%s",
                           order->rules.rows, order->world > 1 ? " for each rank" : "");
        int64_t spare = hr_stretches_total(&cursor->deal->spare);
        HR_TRY(end_lap(cursor, err));
        if (order->rules.last_batch == HR_KEEP_LAST) cursor->passed += spare;
        HR_TRY(hr_cursor_deal(cursor, err));
    }
    return HR_OK;
}

int64_t hr_cursor_step(const hr_cursor *cursor) {
    return last_stage(cursor)->steps;
}

int64_t hr_cursor_left(const hr_cursor *cursor) {
    int64_t wanted = cursor->order->rules.batches_per_epoch;
    return wanted ? wanted - cursor->batches : cursor->deal->steps - hr_cursor_step(cursor);
}

hr_status hr_cursor_advance(hr_cursor *cursor, int64_t *steps, hr_error *err) {
    int64_t per_epoch = cursor->order->rules.batches_per_epoch;
    for (;;) {
        if (lap_is_over(cursor)) HR_TRY(end_lap(cursor, err));
        if (*steps == 0) return HR_OK;
        HR_TRY(hr_cursor_prepare(cursor, err));
        int64_t left = cursor->deal->steps - hr_cursor_step(cursor);
        int64_t taken = *steps < left ? *steps : left;
        *steps -= taken;
        last_stage(cursor)->steps += taken;
        cursor->batches += taken;
        cursor->passed = 0;
        if (!per_epoch) continue;
        cursor->epoch += cursor->batches / per_epoch;
        cursor->batches %= per_epoch;
    }
}

/* Returns how many steps the laps before had, if rows are rolled over. */
static wide begin_lap(hr_cursor *cursor, int64_t lap, int64_t *carried) {
    const hr_order *order = cursor->order;
    cursor->lap = lap;
    *carried = 0;
    if (order->rules.last_batch != HR_ROLL_OVER) return 0;
    int64_t per_step = order->world * order->rules.batch_size;
    *carried = (int64_t)((wide)lap * order->rules.rows % per_step);
    return (wide)lap * order->rules.rows / per_step;
}

static hr_status refuse_epoch(int64_t epoch, hr_error *err) {
    return hr_fail(err, HR_INVALID, "epoch %" PRId64 " is out of reach", epoch);
}

/* Goes straight to the lap in which so many steps end, where that can be calculated. */
static hr_status skip_laps(hr_cursor *cursor, int64_t *steps, int64_t *carried, hr_error *err) {
    const hr_rules *rules = &cursor->order->rules;
    *carried = 0;
    if (*steps == 0 || rules->max_tokens || rules->rows == 0) return HR_OK;
    if (rules->last_batch == HR_ROLL_OVER) {
        wide lap = (wide)*steps * cursor->order->world * rules->batch_size / rules->rows;
        if (lap > HR_MAX_ROWS) return refuse_epoch(cursor->epoch, err);
        *steps -= (int64_t)begin_lap(cursor, (int64_t)lap, carried);
        return HR_OK;
    }
    HR_TRY(hr_cursor_prepare(cursor, err));
    cursor->lap = *steps / cursor->deal->steps;
    if (cursor->lap > HR_MAX_ROWS) return refuse_epoch(cursor->epoch, err);
    *steps %= cursor->deal->steps;
    hr_deal_release(cursor->deal);
    cursor->deal = NULL;
    return HR_OK;
}

static hr_status find_epoch(hr_cursor *cursor, int64_t epoch, hr_error *err) {
    int64_t per_epoch = cursor->order->rules.batches_per_epoch;
    int64_t steps;
    int64_t carried;
    if (epoch < 0 || epoch > HR_MAX_ROWS || __builtin_mul_overflow(epoch, per_epoch, &steps))
        return refuse_epoch(epoch, err);
    if (per_epoch)
        HR_TRY(skip_laps(cursor, &steps, &carried, err));
    else
        begin_lap(cursor, epoch, &carried);
    HR_TRY(hr_stretches_add(&cursor->carried, -carried, carried, err));
    HR_TRY(hr_cursor_advance(cursor, &steps, err));
    cursor->epoch = epoch;
    cursor->batches = 0;
    return HR_OK;
}

hr_status hr_cursor_seek(hr_cursor *cursor, hr_order *order, uint64_t seed, int64_t epoch,
                         hr_error *err) {
    hr_cursor found = {.order = hr_order_retain(order), .seed = seed, .epoch = epoch};
    return commit(cursor, &found, find_epoch(&found, epoch, err));
}

hr_status hr_cursor_next_epoch(hr_cursor *cursor, const hr_cursor *abandoned, hr_error *err) {
    if (!abandoned->order->rules.batches_per_epoch)
        return hr_cursor_seek(cursor, abandoned->order, abandoned->seed, abandoned->epoch + 1, err);
    HR_TRY(hr_cursor_assign(cursor, abandoned, err));
    cursor->epoch++;
    cursor->batches = 0;
    return HR_OK;
}

void hr_cursor_free(hr_cursor *cursor) {
    hr_order_release(cursor->order);
    hr_deal_release(cursor->deal);
    hr_bytes_free(&cursor->carried);
    hr_bytes_free(&cursor->stages);
    *cursor = (hr_cursor){0};
}
