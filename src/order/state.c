#include "order/state.h"

#include "order/mixture_state.h"
#include "order/state_text.h"

#include <inttypes.h>

enum {
    /* Version 2 adds a batching for each stage. It is written only where those differ. */
    LATEST_VERSION = 2,
    MAX_TEXT = 1 << 24,
    MAX_STAGES = 4096,
};

typedef struct saved_stage {
    int64_t world;
    int64_t steps;
} saved_stage;

enum {
    PAIR = 2,
    TRIPLE = 3,
};

_Static_assert(sizeof(hr_batching) == TRIPLE * sizeof(int64_t),
               "it is saved as an array of numbers");

typedef struct state {
    int64_t version;
    hr_order_options options;
    int64_t seed;
    int64_t epoch;
    int64_t batches;
    int64_t pass;
    int64_t check;
    hr_bytes carried;  /* pairs: how far back a range starts, and its count */
    hr_bytes stages;   /* of saved_stage */
    hr_bytes batching; /* an hr_batching for each stage; empty if `options` has it */
    bool lacks_memory; /* memory ran out while those three were parsed */
} state;

#define OPTION(name, meaning) {#name, offsetof(state, options.name), meaning, false}
#define DIGEST(name, meaning) {#name, offsetof(state, options.name), meaning, true}

/* The members that are numbers. A zero is not written, except for the epoch. The key of the pass
 * number is "lap". */
static const struct {
    const char *name;
    size_t offset;
    const char *meaning; /* for messages, if the loader must have the same value */
    bool is_digest;      /* so its value means nothing to the user */
} numbers[] = {
    {"version", offsetof(state, version), NULL, false},
    OPTION(rows, "dataset length"),
    OPTION(max_tokens, NULL),
    OPTION(batch_size, NULL),
    DIGEST(weights, "set of weights"),
    OPTION(shuffle, "setting of shuffle"),
    OPTION(block_rows, "size of shuffled blocks"),
    OPTION(window_rows, "shuffle window"),
    OPTION(last_batch, "last_batch (0 keep, 1 drop, 2 rollover)"),
    OPTION(batches_per_epoch, "batches_per_epoch"),
    DIGEST(lengths, "set of bucket lengths"),
    OPTION(bucket_rows, NULL),
    OPTION(bucket_noise, "bucket noise (in units of 1/65536)"),
    {"seed", offsetof(state, seed), NULL, false},
    {"epoch", offsetof(state, epoch), NULL, false},
    {"batches", offsetof(state, batches), NULL, false},
    {"lap", offsetof(state, pass), NULL, false},
    DIGEST(blocks, "set of chunks"),
    {"check", offsetof(state, check), NULL, false},
};

enum {
    N_NUMBERS = sizeof numbers / sizeof *numbers,
    /* Later members enter the checksum only if they are not zero, so more can be added without a
     * new version. */
    N_ALWAYS_CHECKED = 17,
};

static uint64_t *number_in(const state *saved, size_t i) {
    return (uint64_t *)((char *)saved + numbers[i].offset);
}

static uint64_t fold(uint64_t digest, const hr_bytes *list) {
    digest = hr_random(digest, list->size);
    for (size_t i = 0; i < list->size / sizeof digest; i++)
        digest = hr_random(digest, ((const uint64_t *)list->data)[i]);
    return digest;
}

static int64_t checksum_of(const state *saved) {
    uint64_t digest = 0;
    for (size_t i = 0; i + 1 < N_NUMBERS; i++)
        if (i < N_ALWAYS_CHECKED || *number_in(saved, i))
            digest = hr_random(digest, *number_in(saved, i));
    digest = fold(fold(digest, &saved->carried), &saved->stages);
    if (saved->batching.size) digest = fold(digest, &saved->batching);
    return (int64_t)(digest >> 12);
}

static void free_state(state *saved) {
    hr_bytes_free(&saved->carried);
    hr_bytes_free(&saved->stages);
    hr_bytes_free(&saved->batching);
}

/* Also chooses the version. If all stages have the same batching, it is saved with the options. */
static hr_status describe_stages(const hr_cursor *cursor, state *saved, hr_error *err) {
    hr_batching shared = hr_order_options_batching(&saved->options);
    bool is_shared = true;
    for (size_t i = 0; i < cursor->stages.size / sizeof(hr_stage); i++) {
        const hr_stage *stage = (const hr_stage *)cursor->stages.data + i;
        if (!stage->steps) continue;
        if (saved->stages.size == 0) shared = stage->batching;
        is_shared &= hr_batching_equals(stage->batching, shared);
        saved_stage pair = {stage->world, stage->steps};
        HR_TRY(hr_bytes_append(&saved->stages, &pair, sizeof pair, err));
        HR_TRY(hr_bytes_append(&saved->batching, &stage->batching, sizeof stage->batching, err));
    }
    saved->version = is_shared ? 1 : 2;
    saved->options =
        hr_order_options_with_batching(&saved->options, is_shared ? shared : (hr_batching){0});
    if (is_shared) saved->batching.size = 0;
    return HR_OK;
}

static hr_status describe(const hr_cursor *cursor, state *saved, hr_error *err) {
    *saved = (state){
        .options = cursor->order->options,
        .seed = (int64_t)cursor->seed,
        .epoch = cursor->epoch,
        .batches = cursor->batches,
        .pass = cursor->pass,
    };
    for (size_t i = 0; i < hr_ranges_size(&cursor->carried); i++) {
        hr_position_range each = hr_ranges_begin(&cursor->carried)[i];
        int64_t pair[] = {-each.first, each.count};
        HR_TRY(hr_bytes_append(&saved->carried, pair, sizeof pair, err));
    }
    HR_TRY(describe_stages(cursor, saved, err));
    saved->check = checksum_of(saved);
    return HR_OK;
}

/* Prints a list of lists, each of `width` numbers. */
static void print_tuples(hr_bytes *text, const char *name, const hr_bytes *list, size_t width) {
    if (list->size == 0) return;
    const int64_t *values = (const int64_t *)list->data;
    hr_bytes_print(text, ", \"%s\": [[%" PRId64, name, values[0]);
    for (size_t i = 1; i < list->size / sizeof *values; i++)
        hr_bytes_print(text, "%s%" PRId64, i % width ? ", " : "], [", values[i]);
    hr_bytes_print(text, "]]");
}

hr_status hr_state_write(const hr_cursor *cursor, hr_bytes *text, hr_error *err) {
    if (cursor->order->mixture) return hr_mixture_state_write(cursor, text, err);
    state saved;
    hr_status status = describe(cursor, &saved, err);
    /* The space is reserved first, so that printing cannot fail. */
    size_t max = 1024 + 4 * (saved.carried.size + saved.stages.size + saved.batching.size);
    text->size = 0;
    if (status == HR_OK && !hr_bytes_extend(text, max)) status = hr_fail_memory(err, "a state");
    if (status == HR_OK) {
        text->size = 0;
        hr_bytes_print(text, "{\"kind\": \"order\"");
        for (size_t i = 0; i < N_NUMBERS; i++)
            if (*number_in(&saved, i) || numbers[i].offset == offsetof(state, epoch))
                hr_bytes_print(text, ", \"%s\": %" PRIu64, numbers[i].name, *number_in(&saved, i));
        print_tuples(text, "carried", &saved.carried, PAIR);
        print_tuples(text, "stages", &saved.stages, PAIR);
        print_tuples(text, "batching", &saved.batching, TRIPLE);
        hr_bytes_print(text, "}");
    }
    free_state(&saved);
    return status;
}

static bool accept_tuples(const char **at, state *saved, hr_bytes *list, size_t width) {
    if (!hr_accept(at, "[")) return false;
    do {
        for (size_t i = 0; i < width; i++) {
            uint64_t value;
            if (!hr_accept(at, i ? "," : "[") || !hr_accept_number(at, &value)) return false;
            saved->lacks_memory |= hr_bytes_append(list, &value, sizeof value, NULL) != HR_OK;
        }
        if (!hr_accept(at, "]")) return false;
    } while (hr_accept(at, ","));
    return hr_accept(at, "]");
}

static bool accept_member(const char **at, void *context) {
    state *saved = context;
    if (hr_accept_name(at, "kind")) return hr_accept(at, "\"order\"");
    if (hr_accept_name(at, "carried")) return accept_tuples(at, saved, &saved->carried, PAIR);
    if (hr_accept_name(at, "stages")) return accept_tuples(at, saved, &saved->stages, PAIR);
    if (hr_accept_name(at, "batching")) return accept_tuples(at, saved, &saved->batching, TRIPLE);
    for (size_t i = 0; i < N_NUMBERS; i++)
        if (hr_accept_name(at, numbers[i].name)) return hr_accept_number(at, number_in(saved, i));
    return false;
}

static hr_status parse(const char *text, state *saved, hr_error *err) {
    hr_status status =
        hr_state_text_parse(text, MAX_TEXT, LATEST_VERSION, accept_member, saved, err);
    if (saved->lacks_memory) return hr_fail_memory(err, "a state");
    HR_TRY(status);
    if (saved->version == (saved->batching.size ? 2 : 1) && saved->check == checksum_of(saved))
        return HR_OK;
    return hr_state_fail_checksum(err);
}

static hr_status fail_digest_mismatch(const char *meaning, hr_error *err) {
    return hr_fail(err, HR_DATA,
                   "the state is from another order: it was saved with a different %s", meaning);
}

static hr_status compare(const state *saved, const hr_cursor *cursor, bool any_seed,
                         hr_error *err) {
    state ours = *saved;
    ours.options = cursor->order->options;
    for (size_t i = 0; i < N_NUMBERS; i++) {
        if (!numbers[i].meaning || *number_in(saved, i) == *number_in(&ours, i)) continue;
        if (numbers[i].is_digest) return fail_digest_mismatch(numbers[i].meaning, err);
        return hr_state_fail_mismatch(numbers[i].meaning, *number_in(saved, i),
                                      *number_in(&ours, i), err);
    }
    if (any_seed || (uint64_t)saved->seed == cursor->seed) return HR_OK;
    return hr_state_fail_mismatch("seed", (uint64_t)saved->seed, cursor->seed, err);
}

static bool is_within(int64_t value, int64_t min, int64_t max) {
    return value >= min && value <= max;
}

static size_t count_stages(const state *saved) {
    return saved->stages.size / sizeof(saved_stage);
}

static hr_stage stage_at(const state *saved, size_t i) {
    const saved_stage *pair = (const saved_stage *)saved->stages.data + i;
    return (hr_stage){pair->world, pair->steps,
                      saved->batching.size ? ((const hr_batching *)saved->batching.data)[i]
                                           : hr_order_options_batching(&saved->options)};
}

/* Whether hr_order_new could have produced this batching together with the other options. */
static bool is_possible_batching(const hr_order_options *options, hr_batching batching) {
    if (!is_within(batching.max_tokens, 0, HR_MAX_TOKENS)) return false;
    if (batching.max_tokens) {
        if (batching.batch_size || !options->lengths || options->last_batch != HR_KEEP_LAST)
            return false;
    } else if (!is_within(batching.batch_size, 1, INT32_MAX) ||
               batching.bucket_rows % batching.batch_size) {
        return false;
    }
    if (!options->lengths) return batching.bucket_rows == 0;
    return is_within(batching.bucket_rows, 1, HR_MAX_ROWS + INT32_MAX);
}

static bool has_possible_stages(const state *saved) {
    size_t count = count_stages(saved);
    if (count > MAX_STAGES) return false;
    if (saved->batching.size && saved->batching.size != count * sizeof(hr_batching)) return false;
    int64_t steps = 0;
    for (size_t i = 0; i < count; i++) {
        hr_stage stage = stage_at(saved, i);
        if (!is_within(stage.world, 1, HR_MAX_WORLD_SIZE) ||
            !is_within(stage.steps, 1, 2 * HR_MAX_ROWS - steps) ||
            !is_possible_batching(&saved->options, stage.batching))
            return false;
        steps += stage.steps;
    }
    int64_t per_epoch = saved->options.batches_per_epoch;
    if (per_epoch) return is_within(saved->batches, 0, per_epoch - 1);
    return saved->batches == steps && saved->pass == saved->epoch;
}

/* No row may come from before the first pass. The batch size that left these rows over is not
 * known, so their number is limited to what the loader can afford: a whole pass, plus one step at
 * the largest world size. */
static bool has_possible_carried(const state *saved, const hr_order_options *options) {
    bool rolls_over = options->rows && options->last_batch == HR_ROLL_OVER;
    int64_t room = rolls_over ? options->rows + HR_MAX_WORLD_SIZE * options->batch_size : 0;
    const int64_t *pairs = (const int64_t *)saved->carried.data;
    for (size_t i = 0; i < saved->carried.size / sizeof *pairs; i += 2) {
        int64_t back = pairs[i];
        int64_t count = pairs[i + 1];
        if (!rolls_over || !is_within(count, 1, room) || !is_within(back, count, 2 * HR_MAX_ROWS) ||
            (back - 1) / options->rows >= saved->pass)
            return false;
        room -= count;
    }
    return true;
}

/* The checksum catches accidents. These bounds keep the arithmetic safe whatever the text says. */
static bool is_possible(const state *saved, const hr_order_options *ours) {
    return is_within(saved->epoch, 0, HR_MAX_ROWS) && is_within(saved->pass, 0, HR_MAX_ROWS) &&
           has_possible_stages(saved) && has_possible_carried(saved, ours);
}

static hr_status restore(const state *saved, hr_cursor *cursor, hr_error *err) {
    if (!is_possible(saved, &cursor->order->options)) return hr_state_fail_range(err);
    cursor->seed = (uint64_t)saved->seed;
    cursor->epoch = saved->epoch;
    cursor->batches = saved->batches;
    cursor->pass = saved->pass;
    const int64_t *pairs = (const int64_t *)saved->carried.data;
    for (size_t i = 0; i < saved->carried.size / sizeof *pairs; i += 2)
        HR_TRY(hr_ranges_add(&cursor->carried, -pairs[i], pairs[i + 1], err));
    for (size_t i = 0; i < count_stages(saved); i++) {
        hr_stage stage = stage_at(saved, i);
        HR_TRY(hr_bytes_append(&cursor->stages, &stage, sizeof stage, err));
    }
    return cursor->stages.size ? hr_cursor_partition(cursor, err) : HR_OK;
}

/* Without a shuffle, the window is that of the buckets. */
static int64_t window_of(const state *saved) {
    if (saved->options.window_rows) return saved->options.window_rows;
    if (saved->batching.size == 0) return saved->options.bucket_rows;
    return ((const hr_batching *)(saved->batching.data + saved->batching.size))[-1].bucket_rows;
}

/* Gives the order in which the state continues. out: on HR_OK returned owned. */
static hr_status adopt_window(const state *saved, hr_order *order, hr_order **out, hr_error *err) {
    int64_t window = window_of(saved);
    bool has_default = order->has_default_window || order->has_default_bucket_rows;
    if (has_default && is_within(window, 1, HR_MAX_ROWS))
        return hr_order_with_window(order, window, out, err);
    *out = hr_order_retain(order);
    return HR_OK;
}

hr_status hr_state_read(hr_cursor *cursor, const char *text, bool any_seed, hr_error *err) {
    if (cursor->order->mixture) return hr_mixture_state_read(cursor, text, any_seed, err);
    state saved = {0};
    hr_cursor found = {.seed = cursor->seed};
    hr_status status = parse(text, &saved, err);
    if (status == HR_OK) status = adopt_window(&saved, cursor->order, &found.order, err);
    if (status == HR_OK) status = compare(&saved, &found, any_seed, err);
    if (status == HR_OK) status = restore(&saved, &found, err);
    if (status == HR_OK) status = hr_cursor_assign(cursor, &found, err);
    hr_cursor_free(&found);
    free_state(&saved);
    return status;
}
