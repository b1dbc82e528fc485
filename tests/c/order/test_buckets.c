/* Batches of like lengths, and the padding of their rows. */
#include "reader.h"

#include "fields/pad.h"

#include <math.h>
#include <string.h>

enum {
    COUNT = 20000,
};

static int64_t lengths[COUNT];

/* Log-normal, around 100. Twelve uniform numbers add up to one that is nearly normal. */
static int draw_lengths(void **state) {
    (void)state;
    for (uint64_t row = 0; row < COUNT; row++) {
        double normal = -6;
        for (uint64_t i = 0; i < 12; i++) normal += (double)hr_random(row, i) * 0x1p-64;
        lengths[row] = 1 + (int64_t)(100 * exp(0.8 * normal));
    }
    return 0;
}

static int64_t longest_in(const reader *self) {
    int64_t longest = 0;
    for (int64_t i = 0; i < self->count; i++)
        if (lengths[self->rows[i]] > longest) longest = lengths[self->rows[i]];
    return longest;
}

static int percent_of_padding(hr_loader_options options) {
    int64_t tokens = 0;
    int64_t room = 0;
    do {
        reader self;
        open_reader(&self, COUNT, options);
        for (begin_epoch(&self); take_batch(&self); room += longest_in(&self) * self.count)
            for (int64_t i = 0; i < self.count; i++) tokens += lengths[self.rows[i]];
        close_reader(&self);
    } while (++options.rank < options.world_size);
    return room ? (int)(100 * (room - tokens) / room) : -1;
}

static void buckets_cut_padding_to_under_a_tenth(void **state) {
    (void)state;
    hr_loader_options options = {.flags = HR_SHUFFLE, .batch_size = 32};
    assert_in_range(percent_of_padding(options), 60, 99);
    options.lengths = lengths;
    assert_in_range(percent_of_padding(options), 0, 1);
    options.bucket_noise = 0.1;
    assert_in_range(percent_of_padding(options), 2, 9);
    options.world_size = 7;
    assert_in_range(percent_of_padding(options), 2, 9);
    options.max_tokens = 4096;
    assert_in_range(percent_of_padding(options), 2, 9);
}

static void batches_come_in_a_random_order_and_change_between_epochs(void **state) {
    (void)state;
    static int batch_of[COUNT];
    reader self;
    open_reader(
        &self, COUNT,
        (hr_loader_options){
            .flags = HR_SHUFFLE, .batch_size = 32, .lengths = lengths, .bucket_noise = 0.1});
    int batches = 0;
    int rises = 0;
    int64_t previous = 0;
    for (begin_epoch(&self); take_batch(&self); batches++) {
        for (int64_t i = 0; i < self.count; i++) batch_of[self.rows[i]] = batches;
        rises += longest_in(&self) > previous;
        previous = longest_in(&self);
    }
    assert_in_range(rises, batches * 45 / 100, batches * 55 / 100);
    int together_again = 0;
    for (begin_epoch(&self); take_batch(&self);)
        together_again += batch_of[self.rows[0]] == batch_of[self.rows[1]];
    assert_true(together_again < batches / 5);
    close_reader(&self);
}

static void without_a_shuffle_each_bucket_is_sorted_stably(void **state) {
    (void)state;
    static int64_t seen[COUNT];
    reader self;
    open_reader(&self, COUNT,
                (hr_loader_options){
                    .batch_size = 32, .lengths = lengths, .bucket_rows = 1000, .bucket_noise = 1});
    assert_int_equal(read_epoch(&self, seen, COUNT), COUNT);
    for (int64_t i = 0; i < COUNT; i++) {
        assert_int_equal(seen[i] / 1024, i / 1024); /* a bucket holds whole batches */
        if (i % 1024)
            assert_true(lengths[seen[i - 1]] * COUNT + seen[i - 1] <
                        lengths[seen[i]] * COUNT + seen[i]);
    }
    close_reader(&self);
}

static void a_budget_is_filled_and_a_row_beyond_it_goes_alone(void **state) {
    (void)state;
    const int64_t extremes[] = {INT32_MAX, 0, 3, 0, 0, 0, 0, 0, 3, 7, INT32_MAX - 1, 3};
    const int64_t sizes[] = {6, 2, 1, 1, 1, 1};
    reader self;
    open_reader(&self, 12, (hr_loader_options){.lengths = extremes, .max_tokens = 6});
    assert_int_equal(length_of(&self), 6);
    begin_epoch(&self);
    for (int i = 0; i < 6; i++) {
        take_batches(&self, 1);
        assert_int_equal(self.count, sizes[i]);
    }
    assert_int_equal(self.rows[0], 0);
    close_reader(&self);
}

static void expect_padded(const hr_padding *padding, int64_t length, const char *expected,
                          const char *mask) {
    char row[32] = "################";
    char *own = hr_pad_row(padding, row, length, 3, 4);
    memset(own, '.', (size_t)length * 4);
    assert_string_equal(row, expected);
    memset(row, '#', 4);
    hr_pad_mask(padding, row, length, 3);
    assert_memory_equal(row, mask, 4);
}

static void a_row_is_padded_on_either_side_and_no_further(void **state) {
    (void)state;
    hr_padding padding = {.value = "ab", .value_size = 2};
    expect_padded(&padding, 0, "abababababab####", "\0\0\0#");
    expect_padded(&padding, 1, "....abababab####", "\1\0\0#");
    expect_padded(&padding, 3, "............####", "\1\1\1#");
    padding = (hr_padding){.on_left = true, .value = "zzzz", .value_size = 4};
    expect_padded(&padding, 2, "zzzz........####", "\0\1\1#");
}

static void a_width_is_truncated_and_then_rounded_up(void **state) {
    (void)state;
    hr_padding padding = {.multiple_of = 8, .max_length = 20};
    assert_int_equal(hr_pad_width(&padding, 0), 0);
    assert_int_equal(hr_pad_width(&padding, 8), 8);
    assert_int_equal(hr_pad_width(&padding, 9), 16);
    assert_int_equal(hr_pad_width(&padding, 99), 24);
    padding.multiple_of = INT64_MAX;
    assert_int_equal(hr_pad_width(&padding, 3), INT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buckets_cut_padding_to_under_a_tenth),
        cmocka_unit_test(batches_come_in_a_random_order_and_change_between_epochs),
        cmocka_unit_test(without_a_shuffle_each_bucket_is_sorted_stably),
        cmocka_unit_test(a_budget_is_filled_and_a_row_beyond_it_goes_alone),
        cmocka_unit_test(a_row_is_padded_on_either_side_and_no_further),
        cmocka_unit_test(a_width_is_truncated_and_then_rounded_up),
    };
    return cmocka_run_group_tests(tests, draw_lengths, NULL);
}
