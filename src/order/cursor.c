#include "order/cursor.h"

#include "order/mixture_cursor.h"

#include <inttypes.h>

__extension__ typedef __int128 wide;

static hr_stage *last_stage(const hr_cursor *cursor) {
    return (hr_stage *)(cursor->stages.data + cursor->stages.size) - 1;
}

/* Replaces the cursor with `built` if the status is HR_OK, and otherwise frees `built`. */
static hr_status commit(hr_cursor *cursor, hr_cursor *built, hr_status status) {
    hr_cursor_free(status == HR_OK ? cursor : built);
    if (status == HR_OK) *cursor = *built;
    return status;
}

hr_status hr_cursor_assign(hr_cursor *cursor, const hr_cursor *original, hr_error *err) {
    hr_cursor copy = *original;
    hr_order_retain(copy.order);
    hr_partition_retain(copy.partition);
    if (copy.origin) hr_refs_add(&copy.origin->refs);
    copy.carried = copy.stages = (hr_bytes){0};
    hr_status status =
        hr_bytes_assign(&copy.carried, original->carried.data, original->carried.size, err);
    if (status == HR_OK)
        status = hr_bytes_assign(&copy.stages, original->stages.data, original->stages.size, err);
    return commit(cursor, &copy, status);
}

/* Replays the stages. Each stage partitions the positions that the one before it left unread. */
static hr_status replay(hr_cursor *cursor, hr_bytes *unread, hr_partition **partition,
                        hr_error *err) {
    const hr_bytes *carried = &cursor->carried;
    HR_TRY(hr_ranges_copy(unread, carried, 0, hr_ranges_total(carried), 0, err));
    HR_TRY(hr_ranges_add(unread, 0, cursor->order->options.rows, err));
    for (const hr_stage *stage = (const hr_stage *)cursor->stages.data;; stage++) {
        hr_partition_release(*partition);
        HR_TRY(hr_partition_new(cursor->order, cursor->seed, cursor->pass, stage->world,
                                stage->batching, unread, partition, err));
        if (stage->steps > (*partition)->steps)
            return hr_fail(err, HR_DATA,
                           "the state is damaged: it has more steps than the data allows");
        if (stage == last_stage(cursor)) return HR_OK;
        HR_TRY(hr_partition_unread(*partition, stage->steps, unread, err));
    }
}

hr_status hr_cursor_partition(hr_cursor *cursor, hr_error *err) {
    if (cursor->partition) return HR_OK;
    hr_stage ours = {cursor->order->world, 0, hr_order_options_batching(&cursor->order->options)};
    if (cursor->stages.size == 0 || last_stage(cursor)->world != ours.world ||
        !hr_batching_equals(last_stage(cursor)->batching, ours.batching))
        HR_TRY(hr_bytes_append(&cursor->stages, &ours, sizeof ours, err));
    hr_bytes unread = {0};
    hr_partition *partition = NULL;
    hr_status status = replay(cursor, &unread, &partition, err);
    /* The host's signal handler may have asked for the length, and so have computed it too. */
    if (status == HR_OK && !cursor->partition) cursor->partition = hr_partition_retain(partition);
    hr_partition_release(partition);
    hr_bytes_free(&unread);
    return status;
}

void hr_cursor_drop_partition(hr_cursor *cursor) {
    hr_partition_release(cursor->partition);
    cursor->partition = NULL;
}

/* Rolls the last `count` of these positions over into a pass that begins `shift` rows later. */
static hr_status carry(hr_cursor *cursor, const hr_bytes *positions, int64_t count, int64_t shift,
                       hr_error *err) {
    hr_bytes carried = {0};
    int64_t offset = hr_ranges_total(positions) - count;
    hr_status status = hr_ranges_copy(&carried, positions, offset, count, -shift, err);
    hr_bytes_free(status == HR_OK ? &cursor->carried : &carried);
    if (status == HR_OK) cursor->carried = carried;
    return status;
}

static hr_status end_pass(hr_cursor *cursor, hr_error *err) {
    const hr_order_options *options = &cursor->order->options;
    if (options->last_batch == HR_ROLL_OVER) {
        HR_TRY(hr_cursor_partition(cursor, err));
        const hr_bytes *leftover = &cursor->partition->leftover;
        HR_TRY(carry(cursor, leftover, hr_ranges_total(leftover), options->rows, err));
    }
    cursor->pass++;
    cursor->stages.size = 0;
    hr_cursor_drop_partition(cursor);
    if (!options->batches_per_epoch) {
        cursor->epoch++;
        cursor->batches = 0;
    }
    return HR_OK;
}

static bool pass_is_over(const hr_cursor *cursor) {
    return cursor->partition && hr_cursor_step(cursor) == cursor->partition->steps;
}

hr_status hr_cursor_prepare(hr_cursor *cursor, hr_error *err) {
    const hr_order *order = cursor->order;
    if (order->mixture) return HR_OK;
    HR_TRY(hr_cursor_partition(cursor, err));
    while (order->options.batches_per_epoch && pass_is_over(cursor)) {
        bool is_whole = cursor->stages.size == sizeof(hr_stage) && cursor->partition->steps == 0;
        if (is_whole && (order->options.last_batch != HR_ROLL_OVER || order->options.rows == 0))
            return hr_fail(err, HR_DATA,
                           "batches_per_epoch cannot be met: %" PRId64 " rows make no batch%s",
                           order->options.rows, order->world > 1 ? " for each rank" : "");
        HR_TRY(end_pass(cursor, err));
        HR_TRY(hr_cursor_partition(cursor, err));
    }
    return HR_OK;
}

int64_t hr_cursor_step(const hr_cursor *cursor) {
    return last_stage(cursor)->steps;
}

int64_t hr_cursor_left(const hr_cursor *cursor) {
    if (cursor->order->mixture) return hr_mixture_cursor_left(cursor);
    int64_t wanted = cursor->order->options.batches_per_epoch;
    return wanted ? wanted - cursor->batches : cursor->partition->steps - hr_cursor_step(cursor);
}

hr_status hr_cursor_advance(hr_cursor *cursor, int64_t *steps, hr_error *err) {
    if (cursor->order->mixture) {
        hr_mixture_cursor_advance(cursor, *steps);
        *steps = 0;
        return HR_OK;
    }
    int64_t per_epoch = cursor->order->options.batches_per_epoch;
    for (;;) {
        if (pass_is_over(cursor)) HR_TRY(end_pass(cursor, err));
        if (*steps == 0) return HR_OK;
        HR_TRY(hr_cursor_prepare(cursor, err));
        int64_t left = cursor->partition->steps - hr_cursor_step(cursor);
        int64_t taken = *steps < left ? *steps : left;
        *steps -= taken;
        last_stage(cursor)->steps += taken;
        cursor->batches += taken;
        if (!per_epoch) continue;
        cursor->epoch += cursor->batches / per_epoch;
        cursor->batches %= per_epoch;
    }
}

static hr_status fail_epoch_range(int64_t epoch, hr_error *err) {
    return hr_fail(err, HR_INVALID, "epoch %" PRId64 " is out of reach", epoch);
}

static int64_t rows_per_step(const hr_order *order) {
    return order->world * order->options.batch_size;
}

/* Moves from the start of a pass to the start of a later one. */
static hr_status skip_passes(hr_cursor *cursor, int64_t passes, hr_error *err) {
    const hr_order *order = cursor->order;
    if (passes == 0) return HR_OK;
    if (order->options.last_batch == HR_ROLL_OVER) {
        wide added = (wide)passes * order->options.rows;
        wide all = hr_ranges_total(&cursor->carried) + added;
        int64_t count = (int64_t)(all % rows_per_step(order));
        int64_t recent = added < count ? (int64_t)added : count;
        HR_TRY(carry(cursor, &cursor->carried, count - recent, recent, err));
        HR_TRY(hr_ranges_add(&cursor->carried, -recent, recent, err));
    }
    cursor->pass += passes;
    cursor->stages.size = 0;
    hr_cursor_drop_partition(cursor);
    return HR_OK;
}

/* For a cursor at the start of a pass: counts the whole passes in *steps steps, and subtracts their
 * steps from *steps. Counts none if the number cannot be calculated directly. */
static hr_status count_passes(hr_cursor *cursor, int64_t *steps, wide *passes, hr_error *err) {
    const hr_order_options *options = &cursor->order->options;
    *passes = 0;
    if (*steps == 0 || options->max_tokens || options->rows == 0) return HR_OK;
    if (options->last_batch == HR_ROLL_OVER) {
        int64_t carried = hr_ranges_total(&cursor->carried);
        wide needed = (wide)*steps * rows_per_step(cursor->order) - carried;
        if (needed < options->rows) return HR_OK;
        *passes = needed / options->rows;
        *steps -= (int64_t)((carried + *passes * options->rows) / rows_per_step(cursor->order));
        return HR_OK;
    }
    HR_TRY(hr_cursor_prepare(cursor, err));
    *passes = *steps / cursor->partition->steps;
    *steps %= cursor->partition->steps;
    return HR_OK;
}

/* With batches_per_epoch: takes all the steps before a later epoch. */
static hr_status skip_steps(hr_cursor *cursor, int64_t epoch, hr_error *err) {
    int64_t per_epoch = cursor->order->options.batches_per_epoch;
    int64_t steps;
    if (__builtin_mul_overflow(epoch - cursor->epoch, per_epoch, &steps))
        return fail_epoch_range(epoch, err);
    steps -= cursor->batches;
    if (cursor->stages.size) {
        HR_TRY(hr_cursor_partition(cursor, err));
        int64_t in_pass = cursor->partition->steps - hr_cursor_step(cursor);
        if (in_pass > steps) in_pass = steps;
        steps -= in_pass;
        HR_TRY(hr_cursor_advance(cursor, &in_pass, err));
    }
    wide passes;
    HR_TRY(count_passes(cursor, &steps, &passes, err));
    if (cursor->pass + passes > HR_MAX_ROWS) return fail_epoch_range(epoch, err);
    HR_TRY(skip_passes(cursor, (int64_t)passes, err));
    return hr_cursor_advance(cursor, &steps, err);
}

static hr_status skip_epochs(hr_cursor *cursor, int64_t epoch, hr_error *err) {
    if (epoch == cursor->epoch) return HR_OK;
    if (cursor->order->mixture) {
        if (!hr_mixture_cursor_skip(cursor, epoch)) return fail_epoch_range(epoch, err);
    } else if (cursor->order->options.batches_per_epoch) {
        HR_TRY(skip_steps(cursor, epoch, err));
    } else {
        if (cursor->stages.size) HR_TRY(end_pass(cursor, err));
        HR_TRY(skip_passes(cursor, epoch - cursor->pass, err));
    }
    cursor->epoch = epoch;
    cursor->batches = 0;
    return HR_OK;
}

hr_status hr_cursor_seek(hr_cursor *cursor, const hr_cursor *from, int64_t epoch, hr_error *err) {
    if (epoch < 0 || epoch > HR_MAX_ROWS) return fail_epoch_range(epoch, err);
    const hr_cursor first = {.order = from->order, .seed = from->seed};
    bool is_past = from->epoch > epoch || (from->epoch == epoch && from->batches);
    hr_cursor found = {0};
    HR_TRY(hr_cursor_assign(&found, is_past ? &first : from, err));
    return commit(cursor, &found, skip_epochs(&found, epoch, err));
}

hr_status hr_cursor_next_epoch(hr_cursor *cursor, const hr_cursor *abandoned, hr_error *err) {
    if (!abandoned->order->options.batches_per_epoch && !abandoned->order->mixture)
        return hr_cursor_seek(cursor, abandoned, abandoned->epoch + 1, err);
    HR_TRY(hr_cursor_assign(cursor, abandoned, err));
    cursor->epoch++;
    cursor->batches = 0;
    cursor->epoch_start = cursor->position;
    return HR_OK;
}

void hr_cursor_free(hr_cursor *cursor) {
    hr_origin_release(cursor->origin);
    hr_order_release(cursor->order);
    hr_partition_release(cursor->partition);
    hr_bytes_free(&cursor->carried);
    hr_bytes_free(&cursor->stages);
    *cursor = (hr_cursor){0};
}
