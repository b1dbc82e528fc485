/* The order and its state are a stored format: checkpoints depend on every number here.
 * If one of these tests fails, fix the code, or raise the state's version. */
#include "reader.h"

#include <inttypes.h>

static const double weights[12] = {1, 0, 2, 0.5, 8, 1, 1, 0, 3, 0.25, 1, 4};
static const int64_t lengths[12] = {7, 30, 2, 11, 10, 0, 19, 21, 5, 20, 12, 3};
static const int64_t starts[4] = {0, 1, 5, 7};

/* Takes as many batches, and writes their rows, with a bar between batches. */
static void expect_batches(reader *self, int64_t most, const char *expected) {
    hr_bytes text = {0};
    for (int64_t taken = 0; taken < most && take_batch(self); taken++) {
        for (int64_t i = 0; i < self->count; i++)
            hr_bytes_print(&text, i ? " %" PRId64 : "%" PRId64, self->rows[i]);
        hr_bytes_print(&text, "|");
    }
    assert_string_equal(hr_bytes_text(&text), expected);
    hr_bytes_free(&text);
}

static void expect_epoch(reader *self, const char *expected) {
    begin_epoch(self);
    expect_batches(self, INT64_MAX, expected);
}

static void expect_epochs(int64_t count, hr_loader_options options, const char *first,
                          const char *second) {
    reader self;
    options.seed = 42;
    open_reader(&self, count, options);
    expect_epoch(&self, first);
    expect_epoch(&self, second);
    close_reader(&self);
}

static void expect_opening(int64_t count, hr_loader_options options, const char *expected) {
    reader self;
    open_reader(&self, count, options);
    set_epoch(&self, 3);
    begin_epoch(&self);
    expect_batches(&self, 1, expected);
    close_reader(&self);
}

static void a_shuffle_is_pinned(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE, .batch_size = 5};
    expect_epochs(12, options, "5 6 9 7 0|8 2 4 1 11|3 10|", "5 6 3 10 1|2 7 8 0 11|4 9|");
    expect_opening(256, options, "11 35 79 7 165|");
    expect_opening(257, options, "16 26 22 90 127|");
    options.seed = UINT64_MAX;
    expect_opening(1000000, options, "513439 568988 719222 673523 266021|");
    expect_opening(10000000000, options, "4828702323 3420260595 6673948242 6273895933 1694509650|");
}

static void blocks_are_pinned(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE, .batch_size = 7, .block_rows = 3};
    expect_epochs(14, options, "12 13 3 4 5 6 7|8 9 10 11 0 1 2|",
                  "12 13 6 7 8 0 1|2 9 10 11 3 4 5|");
    options.window_rows = 6;
    expect_epochs(14, options, "6 3 5 12 13 4 0|8 10 7 9 11 2 1|",
                  "13 12 6 8 0 7 9|11 1 2 10 3 5 4|");
    options.block_rows = 64;
    options.window_rows = 65536;
    expect_opening(1000003, options, "534053 415607 619557 18151 796075 151824 371773|");
}

static void weighted_draws_are_pinned(void **state) {
    (void)state;
    expect_epochs(12, (hr_loader_options){.batch_size = 6, .weights = weights},
                  "11 2 0 4 4 2|4 5 11 11 2 4|", "4 8 10 4 4 11|2 11 8 11 4 4|");
}

static void uneven_blocks_and_draws_within_them_are_pinned(void **state) {
    (void)state;
    hr_loader_options options = {
        .flags = HR_SHUFFLE, .batch_size = 6, .block_starts = starts, .n_blocks = 4};
    expect_epochs(12, options, "1 2 3 4 5 6|7 8 9 10 11 0|", "5 6 0 7 8 9|10 11 1 2 3 4|");
    options.window_rows = 5;
    expect_epochs(12, options, "4 3 5 1 2 10|7 9 6 8 0 11|", "6 5 0 8 7 11|2 9 10 1 4 3|");
    options.weights = weights;
    expect_epochs(12, options, "4 5 4 2 3 4|4 8 8 11 11 0|", "5 8 8 11 11 11|11 4 4 3 4 4|");
}

static void buckets_are_pinned(void **state) {
    (void)state;
    hr_loader_options options = {.batch_size = 5, .lengths = lengths, .bucket_noise = 0.5};
    expect_epochs(12, options, "5 2 11 8 0|4 3 10 6 9|7 1|", "5 2 11 8 0|4 3 10 6 9|7 1|");
    options.flags = HR_SHUFFLE;
    expect_epochs(12, options, "5 2 11 8 0|4 3 10 9 6|7 1|", "4 10 3 6 9|5 2 11 8 0|7 1|");
    options.batch_size = 2;
    options.bucket_rows = 5;
    expect_epochs(12, options, "6 7|0 9|5 8|10 1|4 3|2 11|", "6 1|5 2|10 3|0 4|9 7|11 8|");
}

static void token_budgets_are_pinned(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE, .lengths = lengths, .max_tokens = 40};
    expect_epochs(12, options, "7|4 3 10|1|6 9|5 2 11 8 0|", "7|5 2 11 8 0|4 3 10|1|6 9|");
    options.world_size = 4;
    options.rank = 3;
    expect_epochs(12, options, "9|10|", "10|8 0|");
}

static void last_batches_are_pinned(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE | HR_DROP_LAST, .batch_size = 5};
    expect_epochs(12, options, "5 6 9 7 0|8 2 4 1 11|", "5 6 3 10 1|2 7 8 0 11|");
    options.flags = HR_SHUFFLE | HR_ROLLOVER;
    expect_epochs(12, options, "5 6 9 7 0|8 2 4 1 11|", "3 10 5 6 3|10 1 2 7 8|");
    options.flags = HR_ROLLOVER;
    expect_epochs(3, options, "", "0 1 2 0 1|");
}

static void epochs_of_a_fixed_length_are_pinned(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE, .batch_size = 5, .batches_per_epoch = 2};
    expect_epochs(12, options, "5 6 9 7 0|8 2 4 1 11|", "3 10|5 6 3 10 1|");
    options.flags |= HR_ROLLOVER;
    expect_epochs(12, options, "5 6 9 7 0|8 2 4 1 11|", "3 10 5 6 3|10 1 2 7 8|");
}

static void shards_are_pinned(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE, .batch_size = 2, .world_size = 5};
    expect_epochs(12, options, "5 6|9|", "5 6|3|");
    options.rank = 4;
    expect_epochs(12, options, "3|10|", "4|9|");
    options.flags = 0;
    options.batch_size = 1;
    expect_epochs(12, options, "8|9|2|", "10|11|2|");
}

static void expect_seeds(reader *self, const char *expected) {
    hr_bytes text = {0};
    take_batches(self, 1);
    hr_bytes_print(&text, "%016" PRIx64 " %016" PRIx64, self->task.seed, self->task.batch_seed);
    assert_string_equal(hr_bytes_text(&text), expected);
    hr_bytes_free(&text);
}

static void the_seeds_of_rows_and_batches_are_pinned(void **state) {
    (void)state;
    reader self;
    open_reader(&self, 12, (hr_loader_options){.flags = HR_SHUFFLE, .batch_size = 5, .seed = 42});
    begin_epoch(&self);
    expect_seeds(&self, "9be523348b643085 d90efd9d28fb4fbb");
    expect_seeds(&self, "9be523348b643085 94e09f3136848b01");
    begin_epoch(&self);
    expect_seeds(&self, "3ff2cac14add499c 57974c93669d9620");
    close_reader(&self);
}

/* The state is that of one step on two ranks and one on three, in epoch 1. It is then taken up
 * by a loader without shards. */
static void expect_resume(int64_t count, hr_loader_options options, const char *saved,
                          const char *rest) {
    reader self;
    options.seed = 42;
    options.world_size = 2;
    open_reader(&self, count, options);
    set_epoch(&self, 1);
    begin_epoch(&self);
    take_batches(&self, 1);
    options.world_size = 3;
    reopen_reader(&self, options);
    begin_epoch(&self);
    take_batches(&self, 1);
    assert_string_equal(state_of(&self), saved);
    close_reader(&self);

    options.world_size = 0;
    open_reader(&self, count, options);
    load_state(&self, saved);
    expect_epoch(&self, rest);
    close_reader(&self);
}

static void states_and_what_follows_them_are_pinned(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE, .batch_size = 2};
    expect_resume(21, options,
                  "{\"kind\": \"order\", \"version\": 1, \"rows\": 21, \"batch_size\": 2, "
                  "\"shuffle\": 1, \"seed\": 42, \"epoch\": 1, \"batches\": 2, \"lap\": 1, "
                  "\"check\": 1683258272301005, \"stages\": [[2, 1], [3, 1]]}",
                  "16 2|7 8|15 14|9 18|4 0|20|");
    options.flags |= HR_ROLLOVER;
    options.block_rows = 3;
    options.window_rows = 6;
    expect_resume(23, options,
                  "{\"kind\": \"order\", \"version\": 1, \"rows\": 23, \"batch_size\": 2, "
                  "\"shuffle\": 1, \"block_rows\": 3, \"window_rows\": 6, \"last_batch\": 2, "
                  "\"seed\": 42, \"epoch\": 1, \"batches\": 2, \"lap\": 1, \"check\": "
                  "2853033953916120, \"carried\": [[3, 3]], \"stages\": [[2, 1], [3, 1]]}",
                  "15 17|19 20|11 21|12 14|6 5|4 8|2 1|0 7|");
    options = (hr_loader_options){.flags = HR_DROP_LAST, .batch_size = 2, .batches_per_epoch = 6};
    expect_resume(
        21, options,
        "{\"kind\": \"order\", \"version\": 1, \"rows\": 21, \"batch_size\": 2, "
        "\"last_batch\": 1, \"batches_per_epoch\": 6, \"seed\": 42, \"epoch\": 1, "
        "\"batches\": 2, \"lap\": 1, \"check\": 4200138333794403, \"stages\": [[2, 2], [3, 1]]}",
        "6 7|14 15|18 19|0 1|");
    options = (hr_loader_options){
        .weights = weights, .lengths = lengths, .max_tokens = 20, .bucket_noise = 0.1};
    expect_resume(
        12, options,
        "{\"kind\": \"order\", \"version\": 1, \"rows\": 12, \"max_tokens\": 20, \"weights\": "
        "250081323659501, \"shuffle\": 1, \"lengths\": 3712442120604051, \"bucket_rows\": 262144, "
        "\"bucket_noise\": 6553, \"seed\": 42, \"epoch\": 1, \"batches\": 2, \"lap\": 1, "
        "\"check\": 8500375829595, \"stages\": [[2, 1], [3, 1]]}",
        "8 4|2 11 11 11|");
    options = (hr_loader_options){.flags = HR_SHUFFLE,
                                  .batch_size = 2,
                                  .window_rows = 5,
                                  .block_starts = starts,
                                  .n_blocks = 4};
    expect_resume(
        21, options,
        "{\"kind\": \"order\", \"version\": 1, \"rows\": 21, \"batch_size\": 2, \"shuffle\": 1, "
        "\"window_rows\": 5, \"seed\": 42, \"epoch\": 1, \"batches\": 2, \"lap\": 1, \"blocks\": "
        "3513109696676691, \"check\": 1382670789950193, \"stages\": [[2, 1], [3, 1]]}",
        "7 11|13 9|14 18|16 17|2 3|20|");
}

static void a_state_with_several_batch_sizes_is_pinned(void **state) {
    (void)state;
    const char *saved = "{\"kind\": \"order\", \"version\": 2, \"rows\": 21, \"shuffle\": 1, "
                        "\"seed\": 42, \"epoch\": 0, \"batches\": 3, \"check\": 1975962640924195, "
                        "\"stages\": [[2, 1], [4, 2]], \"batching\": [[2, 0, 0], [1, 0, 0]]}";
    hr_loader_options options = {.flags = HR_SHUFFLE, .batch_size = 2, .seed = 42, .world_size = 2};
    reader self;
    open_reader(&self, 21, options);
    begin_epoch(&self);
    take_batches(&self, 1);
    options.batch_size = 1;
    options.world_size = 4;
    reopen_reader(&self, options);
    expect_text(state_of(&self), "\"version\": 1, \"rows\": 21, \"batch_size\": 2");
    begin_epoch(&self);
    take_batches(&self, 2);
    assert_string_equal(state_of(&self), saved);
    close_reader(&self);

    open_reader(&self, 21, (hr_loader_options){.flags = HR_SHUFFLE, .batch_size = 4, .seed = 42});
    load_state(&self, saved);
    expect_epoch(&self, "0 8 1 14|15 12 3 18|16|");
    expect_text(state_of(&self), "\"version\": 1, \"rows\": 21, \"batch_size\": 4");
    close_reader(&self);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shuffle_is_pinned),
        cmocka_unit_test(blocks_are_pinned),
        cmocka_unit_test(weighted_draws_are_pinned),
        cmocka_unit_test(uneven_blocks_and_draws_within_them_are_pinned),
        cmocka_unit_test(buckets_are_pinned),
        cmocka_unit_test(token_budgets_are_pinned),
        cmocka_unit_test(last_batches_are_pinned),
        cmocka_unit_test(epochs_of_a_fixed_length_are_pinned),
        cmocka_unit_test(shards_are_pinned),
        cmocka_unit_test(the_seeds_of_rows_and_batches_are_pinned),
        cmocka_unit_test(states_and_what_follows_them_are_pinned),
        cmocka_unit_test(a_state_with_several_batch_sizes_is_pinned),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
