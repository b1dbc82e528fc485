#include "order/mixture_state.h"

#include "order/mixture_cursor.h"
#include "order/state_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    VERSION = 1,
    MAX_TEXT = 1 << 29,
};

/* The members that are numbers, in the order in which they are written and checked. */
enum {
    FORMAT,
    SHUFFLE,
    BLOCK_ROWS,
    SEED,
    EPOCH,
    BATCHES,
    EPOCH_START,
    POSITION,
    WEIGHTS,
    SINCE,
    CHECK,
    N_NUMBERS,
};

static const char *const names[N_NUMBERS] = {
    "version",     "shuffle",  "block_rows", "seed",  "epoch", "batches",
    "epoch_start", "position", "weights",    "since", "check",
};

typedef struct state {
    uint64_t numbers[N_NUMBERS];
    hr_bytes sources; /* of hr_source_state, sorted by name; a parsed state owns the names */
    bool is_mixture;
    bool lacks_memory;
} state;

static hr_source_state *begin(const hr_bytes *sources) {
    return (hr_source_state *)sources->data;
}

static size_t count(const hr_bytes *sources) {
    return sources->size / sizeof(hr_source_state);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const hr_source_state *)a)->name, ((const hr_source_state *)b)->name);
}

static uint64_t checksum_of(const state *saved) {
    uint64_t digest = 0;
    for (size_t i = 0; i < CHECK; i++) digest = hr_random(digest, saved->numbers[i]);
    for (size_t i = 0; i < count(&saved->sources); i++) {
        const hr_source_state *source = begin(&saved->sources) + i;
        int64_t numbers[] = {source->rows, source->given, source->blocks, source->window_rows};
        digest = hr_random(digest, hr_mixture_name_key(source->name));
        for (size_t k = 0; k < 4; k++) digest = hr_random(digest, (uint64_t)numbers[k]);
    }
    return digest >> 12;
}

static hr_status list_sources(const hr_cursor *cursor, const int64_t *given, hr_bytes *sources,
                              hr_error *err) {
    const hr_mixture *mixture = cursor->order->mixture;
    for (size_t rank = 0; rank < mixture->n_sources; rank++) {
        size_t i = mixture->by_name[rank];
        const hr_order_options *inner = &cursor->order->inner[i]->options;
        hr_source_state source = {mixture->sources[i].name, inner->rows, given[i], inner->blocks,
                                  inner->window_rows};
        HR_TRY(hr_bytes_append(sources, &source, sizeof source, err));
    }
    if (!cursor->origin || cursor->origin->absent.size == 0) return HR_OK;
    HR_TRY(hr_bytes_append(sources, cursor->origin->absent.data, cursor->origin->absent.size, err));
    qsort(sources->data, count(sources), sizeof(hr_source_state), compare_names);
    return HR_OK;
}

static hr_status describe(const hr_cursor *cursor, hr_tally *tally, state *saved, hr_error *err) {
    const hr_order *order = cursor->order;
    int64_t *given = calloc(order->mixture->n_sources, sizeof *given);
    if (!given) return hr_fail_memory(err, "a state");
    hr_tally_count(tally, cursor->position, given);
    *saved = (state){.numbers = {
                         [FORMAT] = VERSION,
                         [SHUFFLE] = (uint64_t)order->options.shuffle,
                         [BLOCK_ROWS] = (uint64_t)order->options.block_rows,
                         [SEED] = cursor->seed,
                         [EPOCH] = (uint64_t)cursor->epoch,
                         [BATCHES] = (uint64_t)cursor->batches,
                         [EPOCH_START] = (uint64_t)cursor->epoch_start,
                         [POSITION] = (uint64_t)cursor->position,
                         [WEIGHTS] = (uint64_t)order->mixture->phases[tally->phase].digest,
                         [SINCE] = (uint64_t)tally->since,
                     }};
    hr_status status = list_sources(cursor, given, &saved->sources, err);
    saved->numbers[CHECK] = checksum_of(saved);
    free(given);
    return status;
}

static hr_status print(const state *saved, hr_bytes *text, hr_error *err) {
    /* The space is reserved first, so that printing cannot fail. */
    size_t max = 1024;
    for (size_t i = 0; i < count(&saved->sources); i++)
        max += 128 + 6 * strlen(begin(&saved->sources)[i].name);
    text->size = 0;
    if (!hr_bytes_extend(text, max)) return hr_fail_memory(err, "a state");
    text->size = 0;
    hr_bytes_print(text, "{\"kind\": \"mixture\"");
    for (size_t i = 0; i < N_NUMBERS; i++)
        hr_bytes_print(text, ", \"%s\": %" PRIu64, names[i], saved->numbers[i]);
    for (size_t i = 0; i < count(&saved->sources); i++) {
        const hr_source_state *source = begin(&saved->sources) + i;
        hr_bytes_print(text, "%s", i ? "], [" : ", \"sources\": [[");
        hr_state_text_print_string(text, source->name);
        hr_bytes_print(text, ", %" PRId64 ", %" PRId64, source->rows, source->given);
        if (source->blocks || source->window_rows)
            hr_bytes_print(text, ", %" PRId64 ", %" PRId64, source->blocks, source->window_rows);
    }
    hr_bytes_print(text, "]]}");
    return HR_OK;
}

hr_status hr_mixture_state_write(const hr_cursor *cursor, hr_bytes *text, hr_error *err) {
    state saved = {0};
    hr_tally tally;
    hr_status status = hr_mixture_cursor_tally(cursor, &tally, err);
    if (status == HR_OK) status = describe(cursor, &tally, &saved, err);
    if (status == HR_OK) status = print(&saved, text, err);
    hr_tally_free(&tally);
    hr_bytes_free(&saved.sources);
    return status;
}

static bool accept_next(const char **at, int64_t *number) {
    return hr_accept(at, ",") && hr_accept_number(at, (uint64_t *)number);
}

static bool accept_source(const char **at, state *saved) {
    char name[HR_MAX_SOURCE_NAME + 1];
    hr_source_state source = {0};
    if (!hr_accept(at, "[") || !hr_accept_string(at, name, sizeof name) ||
        !accept_next(at, &source.rows) || !accept_next(at, &source.given))
        return false;
    if (!hr_accept(at, "]") && !(accept_next(at, &source.blocks) &&
                                 accept_next(at, &source.window_rows) && hr_accept(at, "]")))
        return false;
    source.name = strdup(name);
    if (source.name && hr_bytes_append(&saved->sources, &source, sizeof source, NULL) == HR_OK)
        return true;
    free(source.name);
    saved->lacks_memory = true;
    return false;
}

static bool accept_member(const char **at, void *context) {
    state *saved = context;
    if (hr_accept_name(at, "kind")) return saved->is_mixture = hr_accept(at, "\"mixture\"");
    for (size_t i = 0; i < N_NUMBERS; i++)
        if (hr_accept_name(at, names[i])) return hr_accept_number(at, &saved->numbers[i]);
    bool is_valid = hr_accept_name(at, "sources") && hr_accept(at, "[");
    do is_valid = is_valid && accept_source(at, saved);
    while (is_valid && hr_accept(at, ","));
    return is_valid && hr_accept(at, "]");
}

/* The checksum catches accidents. These bounds keep the arithmetic safe whatever the text says. */
static bool is_possible(const state *saved) {
    const uint64_t *numbers = saved->numbers;
    uint64_t left = numbers[POSITION];
    for (size_t i = 0; i < count(&saved->sources); i++) {
        const hr_source_state *source = begin(&saved->sources) + i;
        if ((i && compare_names(source - 1, source) >= 0) || (uint64_t)source->given > left ||
            (uint64_t)source->rows > HR_MAX_ROWS || (uint64_t)source->window_rows > HR_MAX_ROWS ||
            source->blocks < 0)
            return false;
        left -= (uint64_t)source->given;
    }
    return left == 0 && numbers[POSITION] <= HR_MAX_POSITION && numbers[EPOCH] <= HR_MAX_ROWS &&
           numbers[EPOCH_START] <= HR_MAX_POSITION && numbers[SINCE] <= numbers[POSITION] &&
           numbers[BATCHES] <= numbers[POSITION];
}

static hr_status parse(const char *text, state *saved, hr_error *err) {
    hr_status status = hr_state_text_parse(text, MAX_TEXT, VERSION, accept_member, saved, err);
    if (saved->lacks_memory) return hr_fail_memory(err, "a state");
    HR_TRY(status);
    if (!saved->is_mixture || saved->numbers[FORMAT] != VERSION ||
        saved->numbers[CHECK] != checksum_of(saved))
        return hr_state_fail_checksum(err);
    return is_possible(saved) ? HR_OK : hr_state_fail_range(err);
}

static hr_status compare(const state *saved, const hr_cursor *cursor, bool any_seed,
                         hr_error *err) {
    const hr_order_options *options = &cursor->order->options;
    const struct {
        const char *meaning;
        uint64_t saved;
        uint64_t ours;
    } members[] = {
        {"setting of shuffle", saved->numbers[SHUFFLE], (uint64_t)options->shuffle},
        {"size of shuffled blocks", saved->numbers[BLOCK_ROWS], (uint64_t)options->block_rows},
        {"seed", saved->numbers[SEED], any_seed ? saved->numbers[SEED] : cursor->seed},
    };
    for (size_t i = 0; i < sizeof members / sizeof *members; i++)
        if (members[i].saved != members[i].ours)
            return hr_state_fail_mismatch(members[i].meaning, members[i].saved, members[i].ours,
                                          err);
    return HR_OK;
}

/* Gives the order in which a source continues. One that has given no row may have changed.
 * out: on HR_OK returned owned. */
static hr_status continue_source(const hr_source_state *saved, hr_order *inner, hr_order **out,
                                 hr_error *err) {
    const hr_order_options *ours = &inner->options;
    bool is_changed = saved->rows != ours->rows || saved->blocks != ours->blocks;
    if (is_changed ? saved->given == 0 : saved->window_rows == ours->window_rows) {
        *out = hr_order_retain(inner);
        return HR_OK;
    }
    if (saved->rows != ours->rows)
        return hr_fail(err, HR_DATA,
                       "the state is from another order: source '%.200s' had %" PRId64
                       " rows, and now has %" PRId64 ". Give it another name to start it anew",
                       saved->name, saved->rows, ours->rows);
    if (saved->blocks != ours->blocks)
        return hr_fail(err, HR_DATA,
                       "the state is from another order: source '%.200s' was read in other chunks, "
                       "so it cannot continue its shuffle. Give it another name to start it anew",
                       saved->name);
    if (inner->has_default_window && saved->window_rows)
        return hr_order_with_window(inner, saved->window_rows, out, err);
    return hr_fail(err, HR_DATA,
                   "the state is from another order: the shuffle window of source '%.200s' was "
                   "%" PRId64 ", and is now %" PRId64,
                   saved->name, saved->window_rows, ours->window_rows);
}

/* The sources that the mixture lacks move from the state to the origin. */
static hr_status match_sources(state *saved, const hr_order *ours, hr_cursor *found,
                               hr_error *err) {
    const hr_mixture *mixture = ours->mixture;
    hr_order **inner = found->order->inner;
    hr_origin *origin = found->origin;
    const size_t *next = mixture->by_name;
    const size_t *end = next + mixture->n_sources;
    for (size_t i = 0; i < count(&saved->sources); i++) {
        hr_source_state *source = begin(&saved->sources) + i;
        while (next < end && strcmp(mixture->sources[*next].name, source->name) < 0) next++;
        if (next < end && strcmp(mixture->sources[*next].name, source->name) == 0) {
            HR_TRY(continue_source(source, ours->inner[*next], &inner[*next], err));
            origin->tally.given[*next] = source->given;
        } else if (source->given) {
            HR_TRY(hr_bytes_append(&origin->absent, source, sizeof *source, err));
            source->name = NULL;
        }
    }
    for (size_t i = 0; i < mixture->n_sources; i++)
        if (!inner[i]) inner[i] = hr_order_retain(ours->inner[i]);
    return HR_OK;
}

static hr_status restore(state *saved, const hr_order *ours, hr_cursor *found, hr_error *err) {
    const uint64_t *numbers = saved->numbers;
    *found = (hr_cursor){
        .seed = numbers[SEED],
        .epoch = (int64_t)numbers[EPOCH],
        .batches = (int64_t)numbers[BATCHES],
        .position = (int64_t)numbers[POSITION],
        .epoch_start = (int64_t)numbers[EPOCH_START],
        .origin = malloc(sizeof *found->origin),
    };
    if (!found->origin) return hr_fail_memory(err, "a state");
    *found->origin = (hr_origin){.refs = 1};
    HR_TRY(hr_tally_init(&found->origin->tally, ours->mixture, NULL, err));
    HR_TRY(hr_order_of_mixture(ours, ours->mixture, &found->order, err));
    HR_TRY(match_sources(saved, ours, found, err));
    hr_tally_resume(&found->origin->tally, found->position, (int64_t)numbers[WEIGHTS],
                    (int64_t)numbers[SINCE]);
    return HR_OK;
}

hr_status hr_mixture_state_read(hr_cursor *cursor, const char *text, bool any_seed, hr_error *err) {
    state saved = {0};
    hr_cursor found = {0};
    hr_status status = parse(text, &saved, err);
    if (status == HR_OK) status = compare(&saved, cursor, any_seed, err);
    if (status == HR_OK) status = restore(&saved, cursor->order, &found, err);
    if (status == HR_OK) status = hr_cursor_assign(cursor, &found, err);
    hr_cursor_free(&found);
    hr_source_states_free(&saved.sources);
    return status;
}
