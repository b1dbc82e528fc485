/* A state of our order is refused and changes nothing, or it gives rows that exist.
 *
 * Each text is written from a position with any numbers in it, so that it passes the checksum. Some
 * are then damaged, or replaced by the input itself. */
#include "order/state.h"

#include "saved_state.h"

enum {
    ROWS = 61,
    MOST_BATCHES = 40,
    TRIES = 8,
};

int64_t fuzzed_batches;

static int64_t draw_number(size_t usual) {
    static const int64_t edges[] = {
        0, ROWS, 1 << 12, HR_MAX_WORLD_SIZE + 1, INT32_MAX, HR_MAX_ROWS, 2 * HR_MAX_ROWS, INT64_MAX,
    };
    return draw(16) == 15 ? edges[draw(sizeof edges / sizeof *edges)] : 1 + draw(usual);
}

static void open_schedule(hr_schedule *schedule) {
    static const int64_t starts[] = {0, 7, 8, 30, 55};
    static const uint32_t last_batches[] = {0, HR_DROP_LAST, HR_ROLLOVER};
    int64_t lengths[ROWS];
    for (int row = 0; row < ROWS; row++) lengths[row] = row % 11;
    hr_loader_options options = {.flags = HR_SHUFFLE | last_batches[draw(3)]};
    options.batch_size = 1 + draw(5);
    options.world_size = 1 + draw(4);
    options.rank = draw((size_t)options.world_size);
    if (draw(2)) options.batches_per_epoch = 9;
    if (draw(2)) options.lengths = lengths;
    if (options.lengths && options.flags == HR_SHUFFLE && draw(2)) options.max_tokens = 20;
    if (draw(2)) {
        options.block_starts = starts;
        options.n_blocks = sizeof starts / sizeof *starts;
        options.window_rows = 9;
    }
    require(hr_schedule_init(schedule, &(hr_source){.rows = ROWS}, &options, NULL) == HR_OK,
            "an order was refused");
}

static hr_batching draw_batching(const hr_order_options *options) {
    hr_batching batching = hr_order_options_batching(options);
    if (draw(2)) batching.batch_size = draw_number(4);
    if (options->lengths && draw(2)) batching.bucket_rows = 12;
    if (draw(8) == 7) batching.bucket_rows = draw_number(24);
    if (draw(8) == 7) batching = (hr_batching){0, draw_number(30), batching.bucket_rows};
    return batching;
}

static void write_any_position(hr_order *order, hr_bytes *text) {
    hr_cursor cursor = {.order = hr_order_retain(order)};
    cursor.epoch = draw_number(3);
    cursor.pass = draw(8) == 7 ? draw_number(3) : cursor.epoch;
    hr_status status = HR_OK;
    for (int stages = draw(4); stages-- && status == HR_OK;) {
        hr_stage stage = {.world = draw_number(4)};
        stage.steps = draw_number(3);
        stage.batching = draw_batching(&order->options);
        cursor.batches += stage.steps % 16;
        status = hr_bytes_append(&cursor.stages, &stage, sizeof stage, NULL);
    }
    if (draw(8) == 7) cursor.batches = draw_number(9);
    if (status == HR_OK && draw(order->options.last_batch == HR_ROLL_OVER ? 2 : 16) == 1) {
        int64_t back = draw_number(ROWS);
        status = hr_ranges_add(&cursor.carried, -back, draw_number(9), NULL);
    }
    require(status == HR_OK && hr_state_write(&cursor, text, NULL) == HR_OK, "no memory");
    hr_cursor_free(&cursor);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input = data;
    left = size;
    hr_schedule schedule;
    open_schedule(&schedule);
    hr_bytes text = {0};
    for (int tries = 0; tries < TRIES && left; tries++) {
        write_any_position(schedule.start.order, &text);
        if (draw(3) == 2) damage(&text);
        try_to_load(&schedule, ROWS, MOST_BATCHES, hr_bytes_text(&text));
    }
    hr_bytes_free(&text);
    hr_schedule_free(&schedule);
    return 0;
}
