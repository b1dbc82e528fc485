/* A mixture's state is refused and changes nothing, or it gives rows that exist.
 *
 * Each text is written by another mixture from a position with any numbers in it, so that it passes
 * the checksum. Some are then damaged, or replaced by the input itself. */
#include "order/mixture_cursor.h"
#include "order/state.h"

#include "saved_state.h"

enum {
    MOST_SOURCES = 5,
    MOST_PHASES = 3,
    MOST_BATCHES = 20,
    TRIES = 4,
};

int64_t fuzzed_batches;

static int64_t draw_number(size_t usual) {
    static const int64_t edges[] = {0, 1 << 12, INT32_MAX, HR_MAX_ROWS, HR_MAX_POSITION};
    return draw(16) == 15 ? edges[draw(sizeof edges / sizeof *edges)] : draw(usual);
}

static hr_status refuse_to_read(void *state, int64_t index, hr_row *row, hr_error *err) {
    (void)state, (void)index, (void)row;
    return hr_fail(err, HR_DATA, "only the order is used");
}

static hr_source *draw_mixture(void) {
    static const char *const names[] = {"a", "version", "\"\\\n", "\xf0\x9f\x98\x80", ""};
    static const double choices[] = {1, 0, 0.3, 1e-9, 1e300, 5e-324};
    static const int64_t blocks[] = {0, 2, 3};
    hr_mixture_source sources[MOST_SOURCES];
    const hr_mixture_source *each[MOST_SOURCES];
    double weights[MOST_SOURCES * MOST_PHASES];
    size_t count = 1 + (size_t)draw(MOST_SOURCES);
    for (size_t i = 0, name = (size_t)draw(MOST_SOURCES); i < count; i++, name++) {
        name %= MOST_SOURCES;
        hr_callbacks callbacks = {sizeof callbacks, 5 + 100 * (int64_t)name + (draw(32) == 31),
                                  &(hr_column){"x", HR_INT8, 0}, 1, .read = refuse_to_read};
        sources[i] = (hr_mixture_source){.struct_size = sizeof *sources, .name = names[name]};
        if (name % 2)
            sources[i] =
                (hr_mixture_source){sizeof *sources, names[name], NULL, blocks, 3, 1 + draw(9)};
        require(hr_source_from_callbacks(&callbacks, &sources[i].source, NULL) == HR_OK,
                "no memory");
        each[i] = &sources[i];
    }
    size_t phases = 1 + (size_t)draw(MOST_PHASES);
    for (size_t i = 0; i < count * phases; i++)
        weights[i] = i % count ? choices[draw(sizeof choices / sizeof *choices)] : 1;
    int64_t starts[] = {0, 1 + draw(40), 50 + draw_number(200) % (HR_MAX_ROWS - 50)};
    hr_mixture_options options = {
        sizeof options, each, count, weights, starts, phases, draw_number(90) % (HR_MAX_ROWS + 1)};
    hr_source *mixture;
    require(hr_source_from_mixture(&options, &mixture, NULL) == HR_OK, "a mixture was refused");
    for (size_t i = 0; i < count; i++) hr_source_release(sources[i].source);
    return mixture;
}

/* Returns the number of rows in all sources. */
static int64_t open_schedule(hr_schedule *schedule) {
    static const uint32_t last_batches[] = {0, HR_DROP_LAST, HR_ROLLOVER};
    hr_loader_options options = {.flags = HR_SHUFFLE | last_batches[draw(3)]};
    options.batch_size = 1 + draw(5);
    options.world_size = draw(16) == 15 ? HR_MAX_WORLD_SIZE : 1 + draw(4);
    options.rank = options.world_size - 1 - draw(4) % options.world_size;
    if (draw(4) == 3) options.batches_per_epoch = draw_number(9) % (HR_MAX_ROWS + 1);
    hr_source *mixture = draw_mixture();
    require(hr_schedule_init(schedule, mixture, &options, NULL) == HR_OK, "an order was refused");
    int64_t rows = mixture->rows;
    hr_source_release(mixture);
    return rows;
}

static void write_any_position(hr_bytes *text) {
    hr_schedule other;
    open_schedule(&other);
    hr_cursor *cursor = &other.start;
    cursor->epoch = draw_number(3);
    cursor->position = draw_number(256);
    cursor->batches = draw_number(4);
    cursor->epoch_start = draw(4) ? cursor->position - cursor->position % 16 : draw_number(256);
    require(hr_state_write(cursor, text, NULL) == HR_OK, "no memory");
    hr_schedule_free(&other);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input = data;
    left = size;
    hr_schedule schedule;
    int64_t rows = open_schedule(&schedule);
    hr_bytes text = {0};
    for (int tries = 0; tries < TRIES && left; tries++) {
        write_any_position(&text);
        if (draw(3) == 2) damage(&text);
        try_to_load(&schedule, rows, MOST_BATCHES, hr_bytes_text(&text));
    }
    hr_bytes_free(&text);
    hr_schedule_free(&schedule);
    return 0;
}
