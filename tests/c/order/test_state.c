/* States that are damaged, or from another order, are refused and change nothing. */
#include "reader.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    COUNT = 23,
    ROOM = 1024,
};

static const hr_loader_options rolling = {
    .flags = HR_SHUFFLE | HR_ROLLOVER, .batch_size = 2, .seed = 42, .world_size = 2};

static reader subject;
static char valid[ROOM]; /* the subject's state, which has every kind of member */

static int open_after(int64_t first_batch_size) {
    hr_loader_options options = rolling;
    options.world_size = 3;
    options.batch_size = first_batch_size;
    open_reader(&subject, COUNT, options);
    set_epoch(&subject, 1);
    begin_epoch(&subject);
    take_batches(&subject, 1);
    reopen_reader(&subject, rolling);
    begin_epoch(&subject);
    take_batches(&subject, 1);
    snprintf(valid, sizeof valid, "%s", state_of(&subject));
    return 0;
}

static int open_subject(void **state) {
    (void)state;
    return open_after(rolling.batch_size);
}

static int open_version_2(void **state) {
    (void)state;
    return open_after(rolling.batch_size + 1);
}

static int close_subject(void **state) {
    (void)state;
    close_reader(&subject);
    return 0;
}

static void expect_refusal(reader *self, const char *text, const char *part) {
    char before[ROOM];
    snprintf(before, sizeof before, "%s", state_of(self));
    hr_error err;
    hr_status status = hr_schedule_load(&self->schedule, text, false, &err);
    if (status != HR_DATA) fail_msg("status %d for %.400s", status, text);
    expect_text(err.message, part);
    assert_string_equal(state_of(self), before);
}

static void every_truncation_is_refused(void **state) {
    (void)state;
    for (size_t size = 0; size < strlen(valid); size++) {
        char *text = test_calloc(size + 1, 1);
        memcpy(text, valid, size);
        expect_refusal(&subject, text, "damaged");
        test_free(text);
    }
    /* Its open plan is still followed. */
    take_batches(&subject, 1);
    expect_text(state_of(&subject), "[[3, 1], [2, 2]]");
}

static void every_change_of_a_byte_is_refused(void **state) {
    (void)state;
    char text[ROOM];
    for (size_t at = 0; valid[at]; at++) {
        for (int byte = 1; byte < 256; byte++) {
            if (byte == valid[at] || (valid[at] == ' ' && strchr("\t\r\n", byte))) continue;
            memcpy(text, valid, sizeof text);
            text[at] = (char)byte;
            expect_refusal(&subject, text, "the state ");
        }
        memcpy(text, valid, sizeof text);
        memmove(text + at, text + at + 1, strlen(text + at));
        if (valid[at] != ' ') expect_refusal(&subject, text, "damaged");
    }
}

static void other_texts_are_refused(void **state) {
    (void)state;
    const char *texts[] = {
        "{}",
        "[]",
        "null",
        "{\"version\": 1}",
        "{\"kind\": \"stream\"}",
        "{\"epoch\": -1}",
        "{\"epoch\": 1.5}",
        "{\"epoch\": 18446744073709551616}",
        "{\"stages\": [[1]]}",
        "{\"stages\": [[1, 2, 3]]}",
        "{\"version\": 2}",
        "{\"batching\": [[1, 2]]}",
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        expect_refusal(&subject, texts[i], "damaged");
    char text[2 * ROOM];
    snprintf(text, sizeof text, "%s}", valid);
    expect_refusal(&subject, text, "cannot be read at `}`");
    snprintf(text, sizeof text, "{\"rows\" \"lap\": 1, %s", valid + 1);
    expect_refusal(&subject, text, "cannot be read at `\"rows\" ");
    char *endless = test_calloc((1 << 24) + 1, 1);
    memset(endless, ' ', 1 << 24);
    expect_refusal(&subject, endless, "bytes");
    test_free(endless);
}

static void a_later_version_is_named_whatever_it_holds(void **state) {
    (void)state;
    expect_refusal(&subject, "{\"version\": 3, \"novelty\": null}", "version 3");
    expect_refusal(&subject, "{\"novelty\": null, \"version\": 3}", "version 3");
}

static void spacing_and_the_order_of_members_do_not_matter(void **state) {
    (void)state;
    char text[4 * ROOM];
    const char *stages = strstr(valid, ", \"stages\"");
    snprintf(text, sizeof text, "\n{%.*s,\r\n\t%.*s } ", (int)strlen(stages) - 2, stages + 1,
             (int)(stages - valid) - 1, valid + 1);
    set_epoch(&subject, 0);
    load_state(&subject, text);
    assert_string_equal(state_of(&subject), valid);
    size_t size = 0;
    for (const char *at = valid; *at; at++)
        if (*at != ' ') text[size++] = *at;
    text[size] = 0;
    set_epoch(&subject, 0);
    load_state(&subject, text);
    assert_string_equal(state_of(&subject), valid);
}

static void expect_mismatch(hr_loader_options theirs, hr_loader_options ours, const char *part) {
    reader one;
    reader other;
    open_reader(&one, COUNT, theirs);
    open_reader(&other, COUNT, ours);
    expect_refusal(&other, state_of(&one), part);
    expect_refusal(&one, state_of(&other), part);
    close_reader(&one);
    close_reader(&other);
}

#define MISMATCH(base, member, value, part)                                                        \
    do {                                                                                           \
        hr_loader_options changed = base;                                                          \
        changed.member = value;                                                                    \
        expect_mismatch(base, changed, part);                                                      \
    } while (0)

static void a_state_of_another_order_is_refused_with_the_reason(void **state) {
    (void)state;
    reader longer;
    open_reader(&longer, COUNT + 1, rolling);
    expect_refusal(&longer, valid, "its dataset length is 23, and this loader's is 24");
    close_reader(&longer);

    const double weights[2][COUNT] = {{1, 2}, {2, 1}};
    const int64_t lengths[2][COUNT] = {{1, 2}, {2, 1}};
    hr_loader_options base = {.flags = HR_SHUFFLE};
    MISMATCH(base, seed, UINT64_MAX, "seed");
    MISMATCH(base, flags, 0, "shuffle");
    MISMATCH(base, flags, HR_SHUFFLE | HR_DROP_LAST, "last_batch");
    MISMATCH(base, batches_per_epoch, 3, "batches_per_epoch");
    MISMATCH(base, block_rows, 4, "blocks");
    MISMATCH(base, weights, weights[0], "weights");
    MISMATCH(base, lengths, lengths[0], "lengths");
    base.block_rows = 4;
    MISMATCH(base, window_rows, 8, "shuffle window");
    base = (hr_loader_options){.weights = weights[0], .lengths = lengths[0]};
    MISMATCH(base, weights, weights[1], "weights");
    MISMATCH(base, lengths, lengths[1], "lengths");
    MISMATCH(base, bucket_noise, 0.1, "bucket noise");
}

static void a_state_can_bring_its_own_seed(void **state) {
    (void)state;
    hr_loader_options options = rolling;
    options.seed = 1;
    reader other;
    open_reader(&other, COUNT, options);
    assert_int_equal(hr_schedule_load(&other.schedule, valid, true, NULL), HR_OK);
    assert_string_equal(state_of(&other), valid);
    close_reader(&other);
}

/* A position in the subject's order, or in one with batches_per_epoch too. */
typedef struct forgery {
    uint64_t per_epoch;
    uint64_t epoch;
    uint64_t batches;
    uint64_t pass;
    size_t n_carried; /* 0 or 1 */
    uint64_t carried[2];
    size_t n_stages; /* up to 2 */
    uint64_t stages[4];
} forgery;

static uint64_t forge_pairs(hr_bytes *text, uint64_t digest, const char *name,
                            const uint64_t *pairs, size_t count) {
    digest = hr_random(digest, 16 * count);
    for (size_t i = 0; i < count; i++, pairs += 2) {
        if (i == 0) hr_bytes_print(text, "\"%s\": [", name);
        hr_bytes_print(text, "[%" PRIu64 ", %" PRIu64 "]%s, ", pairs[0], pairs[1],
                       i + 1 == count ? "]" : "");
        digest = hr_random(hr_random(digest, pairs[0]), pairs[1]);
    }
    return digest;
}

/* Writes a state whose checksum is right. */
static const char *forge(hr_bytes *text, const forgery *wanted) {
    const struct {
        const char *name;
        uint64_t value;
    } members[] = {
        {"version", 1},           {"rows", COUNT},
        {"max_tokens", 0},        {"batch_size", 2},
        {"weights", 0},           {"shuffle", 1},
        {"block_rows", 0},        {"window_rows", 0},
        {"last_batch", 2},        {"batches_per_epoch", wanted->per_epoch},
        {"lengths", 0},           {"bucket_rows", 0},
        {"bucket_noise", 0},      {"seed", 42},
        {"epoch", wanted->epoch}, {"batches", wanted->batches},
        {"lap", wanted->pass},
    };
    uint64_t digest = 0;
    text->size = 0;
    hr_bytes_print(text, "{\"kind\": \"order\", ");
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) {
        hr_bytes_print(text, "\"%s\": %" PRIu64 ", ", members[i].name, members[i].value);
        digest = hr_random(digest, members[i].value);
    }
    digest = forge_pairs(text, digest, "carried", wanted->carried, wanted->n_carried);
    digest = forge_pairs(text, digest, "stages", wanted->stages, wanted->n_stages);
    hr_bytes_print(text, "\"check\": %" PRIu64 "}", digest >> 12);
    return text->data;
}

static void an_impossible_position_is_refused_despite_its_checksum(void **state) {
    (void)state;
    hr_bytes text = {0};
    const forgery forgeries[] = {
        {.epoch = UINT64_MAX, .pass = UINT64_MAX},
        {.epoch = INT64_MAX, .pass = INT64_MAX},
        {.epoch = 1},
        {.batches = 1},
        {.batches = 2, .n_stages = 1, .stages = {2, 1}},
        {.n_stages = 1, .stages = {2, 0}},
        {.batches = 1, .n_stages = 1, .stages = {0, 1}},
        {.batches = 1, .n_stages = 1, .stages = {HR_MAX_WORLD_SIZE + 1, 1}},
        {.batches = 6, .n_stages = 1, .stages = {2, 6}},
        {.batches = 6, .n_stages = 2, .stages = {2, 5, 3, 1}},
        {.batches = INT64_MAX, .n_stages = 1, .stages = {2, INT64_MAX}},
        {.n_stages = 2, .stages = {2, 1, 3, UINT64_MAX}},
        {.n_carried = 1, .carried = {1, 1}},
        {.n_carried = 1, .carried = {(uint64_t)COUNT << 31, 1}},
        {.epoch = 1, .pass = 1, .n_carried = 1, .carried = {COUNT + 1, 1}},
        {.epoch = 1, .pass = 1, .n_carried = 1, .carried = {1, 2}},
        {.epoch = 1, .pass = 1, .n_carried = 1, .carried = {1, 0}},
        {.epoch = 1 << 30, .pass = 1 << 30, .n_carried = 1, .carried = {1 << 22, 1 << 22}},
    };
    for (size_t i = 0; i < sizeof forgeries / sizeof *forgeries; i++) {
        const char *forged = forge(&text, &forgeries[i]);
        expect_refusal(&subject, forged, "damaged: it");
        hr_error err;
        assert_int_equal(hr_schedule_load(&subject.schedule, forged, false, &err), HR_DATA);
        assert_null(strstr(err.message, "checksum"));
    }
    load_state(&subject, forge(&text, &(forgery){0, 1, 2, 1, 1, {5, 5}, 2, {3, 1, 2, 1}}));
    assert_string_equal(state_of(&subject), valid);
    hr_bytes_free(&text);
}

static uint64_t extreme(uint64_t *key) {
    const uint64_t edges[] = {
        COUNT,           HR_MAX_WORLD_SIZE, INT32_MAX,  (uint64_t)COUNT << 31,   HR_MAX_ROWS,
        2 * HR_MAX_ROWS, INT64_MAX,         UINT64_MAX, (uint64_t)INT64_MAX + 1,
    };
    *key = hr_random(*key, 0);
    return *key % 3 ? (*key >> 8) % 4 : edges[(*key >> 8) % (sizeof edges / sizeof *edges)];
}

static void extreme_numbers_are_refused_or_give_rows_that_exist(void **state) {
    (void)state;
    hr_loader_options options = rolling;
    options.batches_per_epoch = 3;
    reader self;
    open_reader(&self, COUNT, options);
    hr_bytes text = {0};
    int accepted = 0;
    uint64_t key = 0;
    for (size_t trial = 0; trial < 20000; trial++) {
        forgery wanted = {.per_epoch = 3, .n_carried = trial % 2, .n_stages = trial % 3};
        wanted.epoch = extreme(&key);
        wanted.batches = extreme(&key);
        wanted.pass = extreme(&key);
        for (int i = 0; i < 2; i++) wanted.carried[i] = extreme(&key);
        for (int i = 0; i < 4; i++) wanted.stages[i] = extreme(&key);
        hr_status status = hr_schedule_load(&self.schedule, forge(&text, &wanted), false, NULL);
        if (status == HR_DATA) continue;
        assert_int_equal(status, HR_OK);
        accepted++;
        for (begin_epoch(&self); take_batch(&self);)
            for (int64_t i = 0; i < self.count; i++) assert_in_range(self.rows[i], 0, COUNT - 1);
    }
    assert_in_range(accepted, 500, 10000);
    hr_bytes_free(&text);
    close_reader(&self);
}

#define WITH_SUBJECT(name) cmocka_unit_test_setup_teardown(name, open_subject, close_subject)
#define WITH_VERSION_2(name) cmocka_unit_test_setup_teardown(name, open_version_2, close_subject)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_SUBJECT(every_truncation_is_refused),
        WITH_SUBJECT(every_change_of_a_byte_is_refused),
        WITH_VERSION_2(every_truncation_is_refused),
        WITH_VERSION_2(every_change_of_a_byte_is_refused),
        WITH_SUBJECT(other_texts_are_refused),
        WITH_SUBJECT(a_later_version_is_named_whatever_it_holds),
        WITH_SUBJECT(spacing_and_the_order_of_members_do_not_matter),
        WITH_SUBJECT(a_state_of_another_order_is_refused_with_the_reason),
        WITH_SUBJECT(a_state_can_bring_its_own_seed),
        WITH_SUBJECT(an_impossible_position_is_refused_despite_its_checksum),
        cmocka_unit_test(extreme_numbers_are_refused_or_give_rows_that_exist),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
