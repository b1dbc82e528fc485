#include "order/order.h"

#include "base/options.h"

#include <stdlib.h>

enum {
    /* Enough rows to make padding negligible, and few enough to sort within the CPU cache. */
    BUCKET_ROWS = 1 << 18,
    BUCKET_BATCHES = 256,
};

static hr_status check_ranges(int64_t rows, const hr_loader_options *options, hr_error *err) {
    HR_TRY(hr_check_range("the number of rows", rows, 0, HR_MAX_ROWS, err));
    HR_TRY(hr_check_range("batch_size", options->batch_size, 0, INT32_MAX, err));
    HR_TRY(hr_check_range("world_size", options->world_size, 0, HR_MAX_WORLD_SIZE, err));
    HR_TRY(hr_check_range("rank", options->rank, 0,
                          options->world_size ? options->world_size - 1 : 0, err));
    HR_TRY(hr_check_range("batches_per_epoch", options->batches_per_epoch, 0, HR_MAX_ROWS, err));
    HR_TRY(hr_check_range("block_rows", options->block_rows, 0, HR_MAX_ROWS, err));
    HR_TRY(hr_check_range("window_rows", options->window_rows, 0, HR_MAX_ROWS, err));
    HR_TRY(hr_check_range("max_tokens", options->max_tokens, 0, HR_MAX_TOKENS, err));
    HR_TRY(hr_check_range("bucket_rows", options->bucket_rows, 0, HR_MAX_ROWS, err));
    if (options->bucket_noise >= 0 && options->bucket_noise <= 1) return HR_OK;
    return hr_fail(err, HR_INVALID, "bucket_noise is %g, and must be from 0 to 1",
                   options->bucket_noise);
}

static const char *find_conflict(const hr_loader_options *options, bool has_lengths,
                                 bool has_weights) {
    bool has_blocks = options->block_rows || options->window_rows;
    if ((has_blocks || options->block_starts) && !(options->flags & HR_SHUFFLE))
        return "block_rows, block_starts and window_rows need HR_SHUFFLE";
    if (options->block_starts && options->block_rows)
        return "block_starts and block_rows cannot both be set";
    if (has_blocks && has_weights && !options->block_starts)
        return "weights cannot be drawn in blocks of a fixed size";
    if ((options->flags & HR_DROP_LAST) && (options->flags & HR_ROLLOVER))
        return "a last batch cannot be both dropped and rolled over";
    if (options->max_tokens && (options->flags & (HR_DROP_LAST | HR_ROLLOVER)))
        return "with max_tokens no batch is short, so the last cannot be dropped or rolled over";
    if (!has_lengths && (options->max_tokens || options->bucket_rows))
        return "max_tokens and bucket_rows need lengths";
    return NULL;
}

static hr_status check_options(int64_t rows, const hr_loader_options *options, bool has_lengths,
                               bool has_weights, hr_error *err) {
    HR_TRY(check_ranges(rows, options, err));
    const char *conflict = find_conflict(options, has_lengths, has_weights);
    return conflict ? hr_fail(err, HR_INVALID, "%s", conflict) : HR_OK;
}

static int64_t bucket_rows(int64_t rows, int64_t batch_size) {
    int64_t step = batch_size ? batch_size : 1;
    if (!rows) rows = BUCKET_ROWS > BUCKET_BATCHES * step ? BUCKET_ROWS : BUCKET_BATCHES * step;
    return (rows + step - 1) / step * step; /* so that only the last batch of a pass is short */
}

static hr_order_options read_options(int64_t rows, const hr_loader_options *options,
                                     const hr_row_arrays *values) {
    hr_order_options result = {
        .rows = rows,
        .batch_size = options->batch_size ? options->batch_size : 1,
        .shuffle = (options->flags & HR_SHUFFLE) || values->cumulative,
        .batches_per_epoch = options->batches_per_epoch,
        .max_tokens = options->max_tokens,
    };
    if (options->max_tokens) result.batch_size = 0;
    if (options->flags & HR_DROP_LAST) result.last_batch = HR_DROP_LAST_BATCH;
    if (options->flags & HR_ROLLOVER) result.last_batch = HR_ROLL_OVER;
    if (options->block_rows > 1 || options->block_starts) {
        result.block_rows = options->block_rows;
        result.window_rows = options->window_rows;
    }
    if (values->lengths) result.bucket_rows = bucket_rows(options->bucket_rows, result.batch_size);
    if (values->lengths && result.shuffle)
        result.bucket_noise = (int64_t)(options->bucket_noise * HR_NOISE_ONE);
    return result;
}

hr_batching hr_order_options_batching(const hr_order_options *options) {
    return (hr_batching){options->batch_size, options->max_tokens, options->bucket_rows};
}

hr_order_options hr_order_options_with_batching(const hr_order_options *options,
                                                hr_batching batching) {
    hr_order_options changed = *options;
    changed.batch_size = batching.batch_size;
    changed.max_tokens = batching.max_tokens;
    changed.bucket_rows = batching.bucket_rows;
    return changed;
}

bool hr_batching_equals(hr_batching one, hr_batching other) {
    return one.batch_size == other.batch_size && one.max_tokens == other.max_tokens &&
           one.bucket_rows == other.bucket_rows;
}

static hr_status digest_values(hr_order *order, hr_error *err) {
    uint64_t lengths;
    uint64_t weights;
    HR_TRY(hr_row_arrays_digest(&order->values, order->options.rows, &lengths, &weights, err));
    if (order->values.lengths) order->options.lengths = hr_finish_digest(lengths);
    if (order->values.cumulative) order->options.weights = hr_finish_digest(weights);
    return HR_OK;
}

static hr_status copy_blocks(hr_order *order, const hr_loader_options *options, hr_error *err) {
    int64_t rows = order->options.rows;
    HR_TRY(hr_check_range("n_blocks", options->n_blocks, rows > 0, rows, err));
    int64_t *starts = order->block_starts = calloc((size_t)options->n_blocks + 1, sizeof *starts);
    if (!starts) return hr_fail_memory(err, "the blocks");
    order->n_blocks = options->n_blocks;
    uint64_t digest = 0;
    for (int64_t i = 0; i <= order->n_blocks; i++) {
        starts[i] = i < order->n_blocks ? options->block_starts[i] : rows;
        if (i ? starts[i] <= starts[i - 1] : starts[i] != 0)
            return hr_fail(
                err, HR_INVALID,
                "block_starts must start at 0, increase, and stay below the number of rows");
        digest = hr_random(digest, (uint64_t)starts[i]);
    }
    order->options.blocks = hr_finish_digest(digest);
    return HR_OK;
}

hr_status hr_order_new(int64_t rows, const hr_loader_options *options, hr_order **out,
                       hr_error *err) {
    *out = NULL;
    HR_TRY(check_options(rows, options, options->lengths, options->weights, err));
    hr_row_arrays values;
    hr_status status = hr_row_arrays_copy(rows, options, &values, err);
    if (status == HR_OK) return hr_order_with_values(rows, options, values, out, err);
    hr_row_arrays_release(&values);
    return status;
}

hr_status hr_order_with_values(int64_t rows, const hr_loader_options *options, hr_row_arrays values,
                               hr_order **out, hr_error *err) {
    *out = NULL;
    hr_status status = check_options(rows, options, values.lengths, values.cumulative, err);
    hr_order *order = status == HR_OK ? malloc(sizeof *order) : NULL;
    if (!order) {
        hr_row_arrays_release(&values);
        return status == HR_OK ? hr_fail_memory(err, "an order") : status;
    }
    *order = (hr_order){
        .refs = 1,
        .options = read_options(rows, options, &values),
        .rank = options->rank,
        .world = options->world_size ? options->world_size : 1,
        .is_sharded = options->world_size > 0,
        .values = values,
    };
    if (options->block_starts) status = copy_blocks(order, options, err);
    if (status == HR_OK) status = digest_values(order, err);
    if (status == HR_OK)
        *out = order;
    else
        hr_order_release(order);
    return status;
}

hr_status hr_order_with_window(hr_order *order, int64_t window_rows, hr_order **out,
                               hr_error *err) {
    hr_order *copy = *out = malloc(sizeof *copy);
    if (!copy) return hr_fail_memory(err, "an order");
    *copy = (hr_order){
        .refs = 1,
        .options = order->options,
        .rank = order->rank,
        .world = order->world,
        .is_sharded = order->is_sharded,
        .values = order->values,
        .block_starts = order->block_starts,
        .n_blocks = order->n_blocks,
        .owner = hr_order_retain(order->owner ? order->owner : order),
        .has_default_window = order->has_default_window,
        .has_default_bucket_rows = order->has_default_bucket_rows,
    };
    if (order->has_default_window) copy->options.window_rows = window_rows;
    if (order->has_default_bucket_rows)
        copy->options.bucket_rows = bucket_rows(window_rows, order->options.batch_size);
    return HR_OK;
}

hr_status hr_order_of_mixture(const hr_order *outer, hr_mixture *mixture, hr_order **out,
                              hr_error *err) {
    hr_order **inner = (hr_order **)calloc(mixture->n_sources, sizeof *inner);
    if (!(*out = inner ? malloc(sizeof **out) : NULL)) {
        free((void *)inner);
        return hr_fail_memory(err, "an order");
    }
    **out = (hr_order){
        .refs = 1,
        .options = outer->options,
        .rank = outer->rank,
        .world = outer->world,
        .is_sharded = outer->is_sharded,
        .mixture = hr_mixture_retain(mixture),
        .inner = inner,
    };
    return HR_OK;
}

hr_order *hr_order_retain(hr_order *order) {
    hr_refs_add(&order->refs);
    return order;
}

void hr_order_release(hr_order *order) {
    if (!order || !hr_refs_drop(&order->refs)) return;
    for (size_t i = 0; order->mixture && i < order->mixture->n_sources; i++)
        hr_order_release(order->inner[i]);
    free((void *)order->inner);
    hr_mixture_release(order->mixture);
    if (order->owner) {
        hr_order_release(order->owner);
    } else {
        hr_row_arrays_release(&order->values);
        free(order->block_starts);
    }
    free(order);
}
