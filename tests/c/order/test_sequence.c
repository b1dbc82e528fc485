/* The statistical quality of shuffles, blocks and weighted draws, as a loader gives them. */
#include "reader.h"

#include <stdlib.h>

#define EACH(i, array) for (size_t i = 0; (i) < sizeof(array) / sizeof *(array); (i)++)

static int *new_counts(int64_t cells) {
    return test_calloc((size_t)cells, sizeof(int));
}

static void open_whole(reader *self, int64_t count, hr_loader_options options) {
    options.flags |= HR_SHUFFLE;
    options.batch_size = count;
    open_reader(self, count, options);
}

/* All of the next epoch, from a reader of open_whole. */
static const int64_t *next_epoch(reader *self) {
    begin_epoch(self);
    take_batches(self, 1);
    return self->rows;
}

/* Which of the count! orders these rows are in. */
static int64_t pattern_of(const int64_t *seen, int64_t count) {
    int64_t pattern = 0;
    for (int64_t i = 0; i < count; i++) {
        pattern *= count - i;
        for (int64_t j = i + 1; j < count; j++) pattern += seen[j] < seen[i];
    }
    return pattern;
}

static void every_order_of_a_few_rows_is_as_likely_across_seeds_and_epochs(void **state) {
    (void)state;
    for (int64_t count = 2, orders = 2; count <= 6; orders *= ++count) {
        int *by_seed = new_counts(orders);
        int *by_epoch = new_counts(orders);
        reader steady;
        open_whole(&steady, count, (hr_loader_options){0});
        for (uint64_t seed = 0; seed < 15000; seed++) {
            reader fresh;
            open_whole(&fresh, count, (hr_loader_options){.seed = seed});
            by_seed[pattern_of(next_epoch(&fresh), count)]++;
            by_epoch[pattern_of(next_epoch(&steady), count)]++;
            close_reader(&fresh);
        }
        expect_even(by_seed, orders);
        expect_even(by_epoch, orders);
        close_reader(&steady);
        test_free(by_seed);
        test_free(by_epoch);
    }
}

static const int64_t awkward[] = {7, 255, 256, 257, 512, 513, 1023, 4097, 65537};

static void runs_of_rows_rise_and_fall_at_random(void **state) {
    (void)state;
    EACH(size, awkward) {
        int64_t count = awkward[size];
        int patterns[120] = {0};
        reader self;
        open_whole(&self, count, (hr_loader_options){.seed = size});
        for (int64_t done = 0; done < 500000; done += count + 20) {
            const int64_t *seen = next_epoch(&self);
            for (int64_t i = 0; i + 5 <= count; i += 5) patterns[pattern_of(seen + i, 5)]++;
        }
        expect_even(patterns, 120);
        close_reader(&self);
    }
}

static void any_row_is_as_likely_at_any_position(void **state) {
    (void)state;
    const int64_t sizes[] = {7, 64, 257, 300};
    EACH(size, sizes) {
        int64_t count = sizes[size];
        int *slots = new_counts(count * count);
        reader self;
        open_whole(&self, count, (hr_loader_options){.seed = size});
        for (int epoch = 0; epoch < 5000; epoch++) {
            const int64_t *seen = next_epoch(&self);
            for (int64_t i = 0; i < count; i++) slots[i * count + seen[i]]++;
        }
        expect_even(slots, count * count);
        close_reader(&self);
        test_free(slots);
    }
}

/* Of a random permutation, the cycles number 1 + 1/2 + ... + 1/count on average, with a variance
 * that is less than that; and they are as often even in number as odd. */
static void cycles_are_as_many_as_in_a_random_permutation(void **state) {
    (void)state;
    EACH(size, awkward) {
        int64_t count = awkward[size];
        int epochs = (int)(400000 / (count + 100));
        double mean = 0;
        for (int64_t i = 1; i <= count; i++) mean += 1 / (double)i;
        double excess = -mean * epochs;
        int parities[2] = {0};
        int *visited_in = new_counts(count);
        reader self;
        open_whole(&self, count, (hr_loader_options){.seed = size});
        for (int epoch = 1; epoch <= epochs; epoch++) {
            const int64_t *seen = next_epoch(&self);
            int cycles = 0;
            for (int64_t first = 0; first < count; first++) {
                cycles += visited_in[first] != epoch;
                for (int64_t at = first; visited_in[at] != epoch; at = seen[at])
                    visited_in[at] = epoch;
            }
            excess += cycles;
            parities[cycles % 2]++;
        }
        assert_true(excess * excess < 25 * mean * epochs);
        expect_even(parities, 2);
        close_reader(&self);
        test_free(visited_in);
    }
}

static void the_opening_of_a_vast_shuffle_is_even_in_its_high_and_low_bits(void **state) {
    (void)state;
    const int64_t sizes[] = {10000000000, (INT64_C(1) << 33) + 32, HR_MAX_ROWS};
    EACH(size, sizes) {
        int high[32 * 32] = {0};
        int low[32 * 32] = {0};
        int64_t part = sizes[size] / 32;
        reader self;
        open_reader(&self, sizes[size], (hr_loader_options){.flags = HR_SHUFFLE, .batch_size = 2});
        begin_epoch(&self);
        for (int i = 0; i < 50000; i++) {
            take_batches(&self, 1);
            high[self.rows[0] / part * 32 + self.rows[1] / part]++;
            low[self.rows[0] % 32 * 32 + self.rows[1] % 32]++;
        }
        expect_even(high, 1024);
        expect_even(low, 1024);
        close_reader(&self);
    }
}

static void without_a_window_blocks_stay_whole_in_any_order(void **state) {
    (void)state;
    for (int64_t count = 13; count <= 16; count++) {
        int patterns[24] = {0};
        reader self;
        open_whole(&self, count, (hr_loader_options){.block_rows = 4});
        for (int epoch = 0; epoch < 5000; epoch++) {
            const int64_t *seen = next_epoch(&self);
            int64_t firsts[16];
            int blocks = 0;
            for (int64_t i = 0; i < count; i++)
                if (seen[i] % 4 == 0)
                    firsts[blocks++] = seen[i];
                else
                    assert_true(i > 0 && seen[i] == seen[i - 1] + 1);
            assert_int_equal(blocks, 4);
            patterns[pattern_of(firsts, blocks)]++;
        }
        expect_even(patterns, 24);
        close_reader(&self);
    }
}

static int compare(const void *one, const void *other) {
    return (*(const int64_t *)one > *(const int64_t *)other) -
           (*(const int64_t *)one < *(const int64_t *)other);
}

/* The same rows as without the window, in an order that has nothing to do with that one. */
static void count_mixing(const int64_t *mixed, const int64_t *unmixed, int64_t count,
                         int patterns[6]) {
    int64_t one[1000];
    int64_t other[1000];
    for (int64_t i = 0; i < count; i++) {
        one[i] = mixed[i];
        other[i] = unmixed[i];
    }
    for (int64_t i = 0; i + 3 <= count; i += 3) patterns[pattern_of(mixed + i, 3)]++;
    qsort(one, (size_t)count, sizeof *one, compare);
    qsort(other, (size_t)count, sizeof *other, compare);
    assert_memory_equal(one, other, (size_t)count * sizeof *one);
}

static void a_window_mixes_its_own_rows_evenly_and_no_others(void **state) {
    (void)state;
    const int64_t shapes[][3] = {
        {7, 2, 3}, {10, 16, 4}, {100, 7, 1000}, {1000, 16, 257}, {2051, 3, 512},
    };
    EACH(shape, shapes) {
        int64_t count = shapes[shape][0];
        int64_t window = shapes[shape][2];
        hr_loader_options options = {.block_rows = shapes[shape][1]};
        reader unmixed;
        reader mixed;
        open_whole(&unmixed, count, options);
        options.window_rows = window;
        open_whole(&mixed, count, options);
        int patterns[6] = {0};
        for (int64_t done = 0; done < 60000; done += count) {
            const int64_t *one = next_epoch(&mixed);
            const int64_t *other = next_epoch(&unmixed);
            for (int64_t at = 0; at < count; at += window)
                count_mixing(one + at, other + at, count - at < window ? count - at : window,
                             patterns);
        }
        expect_even(patterns, 6);
        close_reader(&mixed);
        close_reader(&unmixed);
    }
}

static void draws_follow_the_weights_and_not_each_other(void **state) {
    (void)state;
    const double scales[] = {1, 1e-300, 1e300};
    const int shares[8] = {0, 1, 5, 0, 0, 2, 12, 0};
    EACH(scale, scales) {
        double weights[8];
        for (int row = 0; row < 8; row++) weights[row] = shares[row] * scales[scale];
        int pairs[8][8] = {{0}};
        reader self;
        open_whole(&self, 8, (hr_loader_options){.weights = weights, .seed = scale});
        for (int epoch = 0; epoch < 20000; epoch++) {
            const int64_t *seen = next_epoch(&self);
            for (int i = 0; i < 8; i += 2) pairs[seen[i]][seen[i + 1]]++;
        }
        for (int i = 0; i < 64; i++) {
            int expected = 80000 / (20 * 20) * shares[i / 8] * shares[i % 8];
            int excess = pairs[i / 8][i % 8] - expected;
            assert_true((int64_t)excess * excess <= 25L * expected);
        }
        close_reader(&self);
    }
}

static void equal_weights_draw_evenly_with_replacement(void **state) {
    (void)state;
    double weights[1001];
    EACH(row, weights) weights[row] = 0.1;
    const int64_t sizes[] = {1, 2, 3, 257, 1001};
    EACH(size, sizes) {
        int64_t count = sizes[size];
        int *draws = new_counts(count);
        reader self;
        open_whole(&self, count, (hr_loader_options){.weights = weights});
        for (int64_t done = 0; done < 50000; done += count + 5) {
            const int64_t *seen = next_epoch(&self);
            for (int64_t i = 0; i < count; i++) draws[seen[i]]++;
        }
        expect_even(draws, count); /* which also fails if they are too even */
        close_reader(&self);
        test_free(draws);
    }
}

static const int64_t uneven[] = {0, 1, 8, 11, 24}; /* four blocks, and their end */

static void uneven_blocks_stay_whole_in_any_order(void **state) {
    (void)state;
    int patterns[24] = {0};
    reader self;
    open_whole(&self, uneven[4], (hr_loader_options){.block_starts = uneven, .n_blocks = 4});
    for (int epoch = 0; epoch < 5000; epoch++) {
        const int64_t *seen = next_epoch(&self);
        int64_t firsts[4];
        unsigned found = 0;
        for (int placed = 0; placed < 4; placed++) {
            int block = 0;
            while (block < 3 && uneven[block] != *seen) block++;
            found |= 1U << block;
            firsts[placed] = *seen;
            for (int64_t row = uneven[block]; row < uneven[block + 1]; row++)
                assert_int_equal(*seen++, row);
        }
        assert_int_equal(found, 15);
        patterns[pattern_of(firsts, 4)]++;
    }
    expect_even(patterns, 24);
    close_reader(&self);
}

static void a_window_of_uneven_blocks_mixes_its_own_rows_evenly(void **state) {
    (void)state;
    const int64_t windows[] = {3, 7, 24, 1000};
    EACH(size, windows) {
        int64_t count = uneven[4];
        int64_t window = windows[size];
        hr_loader_options options = {.block_starts = uneven, .n_blocks = 1 + (int64_t)size};
        reader unmixed;
        reader mixed;
        open_whole(&unmixed, count, options);
        options.window_rows = window;
        open_whole(&mixed, count, options);
        int patterns[6] = {0};
        for (int epoch = 0; epoch < 2000; epoch++) {
            const int64_t *one = next_epoch(&mixed);
            const int64_t *other = next_epoch(&unmixed);
            for (int64_t at = 0; at < count; at += window)
                count_mixing(one + at, other + at, count - at < window ? count - at : window,
                             patterns);
        }
        expect_even(patterns, 6);
        close_reader(&mixed);
        close_reader(&unmixed);
    }
}

/* They add up to 48. The third block has no weight, nor have the ends of others. */
static const int uneven_shares[24] = {3, 0, 1, 9, 0, 2, 1,  0, 0, 0, 0, 0,
                                      1, 1, 0, 0, 0, 0, 20, 4, 1, 0, 5, 0};

static void draws_within_windows_follow_the_weights(void **state) {
    (void)state;
    const double scales[] = {1, 0.1, 1e-300, 1e300};
    const int64_t windows[] = {0, 1, 5, 23};
    EACH(scale, scales) EACH(size, windows) {
        double weights[24];
        EACH(row, weights) weights[row] = uneven_shares[row] * scales[scale];
        int draws[24] = {0};
        reader self;
        open_whole(&self, 24,
                   (hr_loader_options){.weights = weights,
                                       .block_starts = uneven,
                                       .n_blocks = 4,
                                       .window_rows = windows[size],
                                       .seed = scale * 4 + size});
        for (int epoch = 0; epoch < 2000; epoch++) {
            const int64_t *seen = next_epoch(&self);
            for (int i = 0; i < 24; i++) draws[seen[i]]++;
        }
        EACH(row, draws) {
            int64_t expected = INT64_C(1000) * uneven_shares[row];
            assert_true((draws[row] - expected) * (draws[row] - expected) <= 25 * expected);
        }
        close_reader(&self);
    }
}

static void draws_go_through_the_windows_in_turn_and_each_gets_its_share(void **state) {
    (void)state;
    double weights[24];
    EACH(row, weights) weights[row] = uneven_shares[row];
    hr_loader_options options = {.block_starts = uneven, .n_blocks = 4};
    reader placed;
    reader drawn;
    open_whole(&placed, 24, options);
    options.weights = weights;
    options.window_rows = 5;
    open_whole(&drawn, 24, options);
    for (int epoch = 0; epoch < 2000; epoch++) {
        const int64_t *pass = next_epoch(&placed);
        const int64_t *seen = next_epoch(&drawn);
        int window_of[24];
        int excess[5] = {0}; /* in halves of a draw */
        for (int i = 0; i < 24; i++) {
            window_of[pass[i]] = i / 5;
            excess[i / 5] -= uneven_shares[pass[i]];
        }
        for (int i = 0; i < 24; i++) {
            assert_true(i == 0 || window_of[seen[i]] >= window_of[seen[i - 1]]);
            excess[window_of[seen[i]]] += 2;
        }
        EACH(window, excess) assert_true(abs(excess[window]) < 4);
    }
    close_reader(&placed);
    close_reader(&drawn);
}

static void blocks_that_do_not_rise_from_zero_within_the_rows_are_refused(void **state) {
    (void)state;
    const int64_t bad[][3] = {{1, 2, 3}, {0, 2, 2}, {0, 3, 2}, {0, 2, 10}, {0, -1, 2}};
    EACH(i, bad) {
        hr_loader_options options = {.struct_size = sizeof options,
                                     .flags = HR_SHUFFLE,
                                     .block_starts = bad[i],
                                     .n_blocks = 3};
        hr_order *order;
        assert_int_equal(hr_order_new(10, &options, &order, NULL), HR_INVALID);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_order_of_a_few_rows_is_as_likely_across_seeds_and_epochs),
        cmocka_unit_test(runs_of_rows_rise_and_fall_at_random),
        cmocka_unit_test(any_row_is_as_likely_at_any_position),
        cmocka_unit_test(cycles_are_as_many_as_in_a_random_permutation),
        cmocka_unit_test(the_opening_of_a_vast_shuffle_is_even_in_its_high_and_low_bits),
        cmocka_unit_test(without_a_window_blocks_stay_whole_in_any_order),
        cmocka_unit_test(a_window_mixes_its_own_rows_evenly_and_no_others),
        cmocka_unit_test(draws_follow_the_weights_and_not_each_other),
        cmocka_unit_test(equal_weights_draw_evenly_with_replacement),
        cmocka_unit_test(uneven_blocks_stay_whole_in_any_order),
        cmocka_unit_test(a_window_of_uneven_blocks_mixes_its_own_rows_evenly),
        cmocka_unit_test(draws_within_windows_follow_the_weights),
        cmocka_unit_test(draws_go_through_the_windows_in_turn_and_each_gets_its_share),
        cmocka_unit_test(blocks_that_do_not_rise_from_zero_within_the_rows_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
