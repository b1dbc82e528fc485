#include "order/mixture_cursor.h"

#include <stdlib.h>

void hr_source_states_free(hr_bytes *states) {
    for (size_t i = 0; i < states->size / sizeof(hr_source_state); i++)
        free(((hr_source_state *)states->data)[i].name);
    hr_bytes_free(states);
}

void hr_origin_release(hr_origin *origin) {
    if (!origin || !hr_refs_drop(&origin->refs)) return;
    hr_tally_free(&origin->tally);
    hr_source_states_free(&origin->absent);
    free(origin);
}

hr_status hr_mixture_cursor_tally(const hr_cursor *cursor, hr_tally *tally, hr_error *err) {
    return hr_tally_init(tally, cursor->order->mixture,
                         cursor->origin ? &cursor->origin->tally : NULL, err);
}

static int64_t rows_per_step(const hr_order *order) {
    return order->world * order->options.batch_size;
}

static bool has_short_step(const hr_order *order) {
    return order->options.last_batch == HR_KEEP_LAST && !order->options.batches_per_epoch;
}

/* It is negative if a resume has made the epoch shorter than the part that is over. */
static int64_t rows_left(const hr_cursor *cursor) {
    return cursor->epoch_start + cursor->order->options.rows - cursor->position;
}

int64_t hr_mixture_cursor_left(const hr_cursor *cursor) {
    const hr_order *order = cursor->order;
    int64_t size = rows_per_step(order);
    int64_t left = (rows_left(cursor) + (has_short_step(order) ? size - 1 : 0)) / size;
    if (order->options.batches_per_epoch) left = order->options.batches_per_epoch - cursor->batches;
    return left > 0 ? left : 0;
}

/* Steps that end an epoch take further positions, if a rank would otherwise have no row. */
static int64_t with_row_for_each_rank(const hr_order *order, int64_t rows) {
    int64_t least = ((rows - 1) / rows_per_step(order) + 1) * order->world;
    return rows > least ? rows : least;
}

int64_t hr_mixture_cursor_rows(const hr_cursor *cursor, int64_t steps) {
    const hr_order *order = cursor->order;
    int64_t rows = steps * rows_per_step(order);
    if (steps == 0 || !has_short_step(order)) return rows;
    int64_t rest = rows_left(cursor) - rows;
    if (rest <= 0) return with_row_for_each_rank(order, rows + rest);
    /* The step before the last leaves a row for each rank, if it can. */
    return rest < order->world && order->options.batch_size > 1 ? rows + rest - order->world : rows;
}

void hr_mixture_cursor_advance(hr_cursor *cursor, int64_t steps) {
    const hr_order_options *options = &cursor->order->options;
    bool ends_epoch = steps == hr_mixture_cursor_left(cursor);
    cursor->position += hr_mixture_cursor_rows(cursor, steps);
    cursor->batches += steps;
    if (!ends_epoch) return;
    /* Rows that are rolled over make the next epoch longer, by coming before its start. */
    bool rolls_over = options->last_batch == HR_ROLL_OVER && !options->batches_per_epoch;
    int64_t rolled_over = rolls_over && rows_left(cursor) > 0 ? rows_left(cursor) : 0;
    cursor->epoch_start = cursor->position + rolled_over;
    cursor->epoch++;
    cursor->batches = 0;
}

bool hr_mixture_cursor_skip(hr_cursor *cursor, int64_t epoch) {
    const hr_order_options *options = &cursor->order->options;
    int64_t size = rows_per_step(cursor->order);
    if (options->batches_per_epoch > HR_MAX_POSITION / size) return false;
    hr_mixture_cursor_advance(cursor, hr_mixture_cursor_left(cursor));
    int64_t length = options->rows;
    if (has_short_step(cursor->order)) length = with_row_for_each_rank(cursor->order, length);
    if (options->last_batch == HR_DROP_LAST_BATCH) length -= length % size;
    if (options->batches_per_epoch) length = options->batches_per_epoch * size;
    int64_t skipped;
    if (__builtin_mul_overflow(epoch - cursor->epoch, length, &skipped) ||
        skipped > HR_MAX_POSITION - cursor->epoch_start)
        return false;
    cursor->epoch_start += skipped;
    int64_t rows = cursor->epoch_start - cursor->position;
    cursor->position += has_short_step(cursor->order) ? rows : rows - rows % size;
    return true;
}
