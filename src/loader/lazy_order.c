#include "loader/lazy_order.h"

enum {
    WINDOW_LOADS = 8,
    MOST_WINDOW_ROWS = 1 << 22, /* unless one load is larger */
};

static int64_t default_window_rows(const hr_table *table) {
    int64_t load = table->load_rows ? table->load_rows : 1;
    for (int64_t i = 0; i < table->n_chunks; i++)
        if (hr_table_chunk_rows(table, i) > load) load = hr_table_chunk_rows(table, i);
    int64_t loads = MOST_WINDOW_ROWS / load;
    if (loads > WINDOW_LOADS) loads = WINDOW_LOADS;
    return loads ? loads * load : load;
}

hr_status hr_lazy_order_defaults(const hr_table *table, hr_loader_options *options,
                                 hr_bytes *block_starts, hr_error *err) {
    int64_t window_rows = options->window_rows ? options->window_rows : default_window_rows(table);
    if (options->lengths && !options->bucket_rows) options->bucket_rows = window_rows;
    bool is_random = (options->flags & HR_SHUFFLE) || options->weights;
    bool has_blocks = options->block_rows || options->block_starts;
    if (!is_random || has_blocks || hr_table_rows(table) == 0) return HR_OK;
    for (int64_t i = 0; i < table->n_chunks; i++)
        if (hr_table_chunk_rows(table, i) > 0)
            HR_TRY(hr_bytes_append(block_starts, hr_table_starts(table) + i, sizeof(int64_t), err));
    options->flags |= HR_SHUFFLE;
    options->window_rows = window_rows;
    options->block_starts = (const int64_t *)block_starts->data;
    options->n_blocks = (int64_t)(block_starts->size / sizeof(int64_t));
    return HR_OK;
}
