#include "loader/source_order.h"

#include "table/table.h"

#include <math.h>

/* A saved state has its own window, so these may change. Python's tables use the same values. */
enum {
    WINDOW_BYTES = 64 << 20,
    /* The first batch waits until each load of a window is done, and each row has been planned. */
    MOST_SMALL_LOADS = 256,
    MOST_SMALL_ROWS = 1 << 20,
    /* Large chunks need more room. A window has at least this many loads, within the two limits. */
    WINDOW_LOADS = 8,
    MOST_WINDOW_BYTES = 512 << 20,
    MOST_WINDOW_ROWS = 1 << 22,
    /* If more of a mixture's sources have a window, they share the memory of this many. */
    MOST_FULL_WINDOWS = 8,
};

/* The size of one value, or NAN if it depends on the data. */
static double value_bytes(const hr_arrow_type *type) {
    double sum = 0;
    switch (type->layout) {
    case HR_NULLS: return 0;
    case HR_BITS: return 1.0 / 8;
    case HR_NUMBERS:
    case HR_DECIMALS:
    case HR_FIXED_BYTES: return (double)type->width;
    case HR_FIXED_LISTS: return (double)type->width * value_bytes(type->children);
    case HR_STRUCTS:
        for (size_t i = 0; i < type->n_children; i++) sum += value_bytes(type->children + i);
        return sum;
    default: return NAN;
    }
}

static int64_t default_window_rows(const hr_table *table) {
    int64_t largest = table->load_rows ? table->load_rows : 1;
    double filled_chunks = 0;
    for (int64_t i = 0; i < table->n_chunks; i++) {
        if (hr_table_chunk_rows(table, i) > largest) largest = hr_table_chunk_rows(table, i);
        filled_chunks += hr_table_chunk_rows(table, i) > 0;
    }
    double rows = fmin((double)largest * WINDOW_LOADS, MOST_WINDOW_ROWS);
    double size = table->row_bytes ? (double)table->row_bytes : value_bytes(&table->type);
    if (size > 0 && filled_chunks > 0) {
        double load = fmax((double)hr_table_rows(table) / filled_chunks, (double)table->load_rows);
        double small = fmin(fmin(WINDOW_BYTES / size, load * MOST_SMALL_LOADS), MOST_SMALL_ROWS);
        rows = fmax(fmin(rows, MOST_WINDOW_BYTES / size), small);
    }
    int64_t loads = (int64_t)rows / largest;
    return loads ? loads * largest : largest;
}

/* block_starts: empty. The options then point into it. To be freed, even on failure. */
static hr_status use_chunks_as_blocks(const hr_table *table, hr_loader_options *options,
                                      hr_bytes *block_starts, hr_error *err) {
    for (int64_t i = 0; i < table->n_chunks; i++)
        if (hr_table_chunk_rows(table, i) > 0)
            HR_TRY(hr_bytes_append(block_starts, hr_table_starts(table) + i, sizeof(int64_t), err));
    options->flags |= HR_SHUFFLE;
    options->block_starts = (const int64_t *)block_starts->data;
    options->n_blocks = (int64_t)(block_starts->size / sizeof(int64_t));
    return HR_OK;
}

static hr_status lazy_order(const hr_table *table, const hr_loader_options *given, hr_order **out,
                            hr_error *err) {
    hr_loader_options options = *given;
    int64_t rows = hr_table_rows(table);
    int64_t window_rows = given->window_rows ? given->window_rows : default_window_rows(table);
    if (given->lengths && !given->bucket_rows) options.bucket_rows = window_rows;
    bool is_random = (given->flags & HR_SHUFFLE) || given->weights;
    hr_bytes block_starts = {0};
    hr_status status = HR_OK;
    if (is_random && !given->block_rows && !given->block_starts && rows > 0) {
        options.window_rows = window_rows;
        status = use_chunks_as_blocks(table, &options, &block_starts, err);
    }
    if (status == HR_OK) status = hr_order_new(rows, &options, out, err);
    hr_bytes_free(&block_starts);
    HR_TRY(status);
    (*out)->has_default_window = options.window_rows != given->window_rows;
    (*out)->has_default_bucket_rows =
        options.bucket_rows != given->bucket_rows && !given->window_rows;
    return HR_OK;
}

static hr_status inner_order(const hr_source *source, const hr_mixed_source *described,
                             const hr_loader_options *given, hr_order **out, hr_error *err) {
    hr_loader_options options = {.flags = given->flags & HR_SHUFFLE,
                                 .block_rows = given->block_rows,
                                 .window_rows = given->window_rows};
    if (options.flags && described->block_starts.size) {
        options.block_rows = 0;
        options.block_starts = (const int64_t *)described->block_starts.data;
        options.n_blocks = (int64_t)(described->block_starts.size / sizeof(int64_t));
    }
    if (options.flags && !options.window_rows) options.window_rows = described->window_rows;
    HR_TRY(hr_source_order(source, &options, out, err));
    (*out)->has_default_window = (*out)->options.window_rows && !given->window_rows;
    return HR_OK;
}

/* A chunk is in memory whole, so a window that is smaller than a chunk would save nothing. */
static void shrink_window(hr_order *inner, int64_t n_windows) {
    int64_t *window = &inner->options.window_rows;
    int64_t largest = 1;
    for (int64_t i = 0; i < inner->n_blocks; i++)
        if (inner->block_starts[i + 1] - inner->block_starts[i] > largest)
            largest = inner->block_starts[i + 1] - inner->block_starts[i];
    int64_t least = largest * WINDOW_LOADS <= *window ? largest : (*window - 1) / WINDOW_LOADS + 1;
    int64_t parts = *window / n_windows * MOST_FULL_WINDOWS / least;
    *window = parts ? parts * least : least;
}

static hr_status add_inner_orders(const hr_source *source, const hr_loader_options *given,
                                  hr_order **inner, hr_error *err) {
    const hr_mixture *mixture = source->mixture;
    int64_t n_windows = 0;
    for (size_t i = 0; i < mixture->n_sources; i++) {
        hr_status status =
            inner_order(source->parts[i], &mixture->sources[i], given, &inner[i], err);
        if (status != HR_OK)
            return hr_context(err, status, "source '%.200s'", mixture->sources[i].name);
        n_windows += inner[i]->has_default_window;
    }
    for (size_t i = 0; n_windows > MOST_FULL_WINDOWS && i < mixture->n_sources; i++)
        if (inner[i]->has_default_window) shrink_window(inner[i], n_windows);
    return HR_OK;
}

static hr_status mixture_order(const hr_source *source, const hr_loader_options *given,
                               hr_order **out, hr_error *err) {
    if (given->weights || given->lengths || given->block_starts)
        return hr_fail(err, HR_INVALID,
                       "a mixture chooses its own rows, so weights, lengths and block_starts "
                       "cannot be set");
    hr_order *outer;
    HR_TRY(hr_order_new(source->mixture->epoch_rows, given, &outer, err));
    hr_status status = hr_order_of_mixture(outer, source->mixture, out, err);
    hr_order_release(outer);
    if (status == HR_OK) status = add_inner_orders(source, given, (*out)->inner, err);
    if (status == HR_OK) return HR_OK;
    hr_order_release(*out);
    *out = NULL;
    return status;
}

hr_status hr_source_order(const hr_source *source, const hr_loader_options *given, hr_order **out,
                          hr_error *err) {
    *out = NULL;
    if (source->mixture) return mixture_order(source, given, out, err);
    if (source->lazy_table) return lazy_order(source->lazy_table, given, out, err);
    return hr_order_new(source->rows, given, out, err);
}
