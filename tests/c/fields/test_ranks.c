/* Ranks, the other ways to store a matrix, and padding along an inner axis. */
#include "faults.h"
#include "matrices.h"
#include "support.h"

#include "base/random.h"
#include "fields/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT_VALUES(found, type, ...)                                                            \
    assert_memory_equal(found, ((type[]){__VA_ARGS__}), sizeof((type[]){__VA_ARGS__}))

static const int32_t TOKENS[] = {10, 11, -1, 13};
static const int64_t PADDING = -1;
static const char *const COLUMNS[] = {"genes", "counts"};

static struct ArrowArray batch;
static hr_error err;

static int end(void **state) {
    free_matrices();
    return tear_down(state);
}

static double *scores;

static int by_score(const void *a, const void *b) {
    uint32_t i = *(const uint32_t *)a;
    uint32_t j = *(const uint32_t *)b;
    if (scores[i] != scores[j]) return scores[i] > scores[j] ? -1 : 1;
    return i < j ? -1 : 1;
}

static double draw_score(int kind, uint64_t bits) {
    static const double odd[] = {0.0, -0.0, INFINITY, -INFINITY, 5e-324, 1e300, NAN, 1, -1};
    double any;
    memcpy(&any, &bits, sizeof any);
    switch (kind) {
    case 0: return any;
    case 1: return odd[bits % (sizeof odd / sizeof *odd)];
    case 2: return 1 + (double)(bits % 100) * 0x1p-52;
    case 3: return NAN;
    default: return bits % 10 ? (double)(1 + bits % 3) / (double)(1 + (bits >> 8) % 997) : NAN;
    }
}

static void the_order_is_that_of_a_stable_sort(void **state) {
    (void)state;
    static const size_t counts[] = {0, 1, 2, 3, 15, 16, 17, 255, 256, 2001, 4096, 70001};
    for (size_t trial = 0; trial < 5 * sizeof counts / sizeof *counts; trial++) {
        size_t count = counts[trial / 5];
        scores = new_memory(count * sizeof *scores);
        uint32_t *expected = new_memory(count * sizeof *expected);
        uint32_t *order = new_memory(count * sizeof *order);
        uint32_t *spare = new_memory(count * sizeof *spare);
        size_t scored = 0;
        for (uint32_t i = 0; i < count; i++) {
            scores[i] = draw_score((int)(trial % 5), hr_mix(trial << 32 | i));
            if (!isnan(scores[i])) expected[scored++] = i;
        }
        qsort(expected, scored, sizeof *expected, by_score);
        for (size_t wanted = 1; wanted < 20 * count + 2; wanted *= 19) {
            size_t found = hr_rank(scores, count, wanted, order, spare);
            assert_int_equal(found, wanted < scored ? wanted : scored);
            assert_memory_equal(order, expected, found * sizeof *order);
        }
        free_matrices();
    }
}

static void add_lists(producer *table, int column, const char *name, const char *format,
                      const char *offsets, const char *values, int64_t count) {
    struct ArrowSchema *type = table->type->children[column] = new_type(name, "+l", 1);
    type->children[0] = new_type("item", format, 0);
    struct ArrowArray *lists = table->chunks[0]->children[column] = new_array(3, 2, 1);
    lists->buffers[1] = offsets;
    lists->children[0] = new_array(count, 2, 0);
    lists->children[0]->buffers[1] = values;
}

/* Three cells of four genes, as two lists. The first begins with a marker, and the second is empty.
 */
static producer two_lists(void) {
    producer table = {.type = new_type("", "+s", 2), .chunks = {new_array(3, 1, 2)}, .n_chunks = 1};
    const char *offsets = BUFFER(int32_t, 0, 5, 5, 7);
    add_lists(&table, 0, "genes", "l", offsets, BUFFER(int64_t, 1, 3, 0, 2, 1, 1, 0), 7);
    add_lists(&table, 1, "counts", "f", offsets, BUFFER(float, -2, 8, 1, 9, 3, 0, 4), 7);
    return table;
}

/* "X" has three dense rows of four bools. */
static producer dense_bools(void) {
    producer table = {.type = new_type("", "+s", 1), .chunks = {new_array(3, 1, 1)}, .n_chunks = 1};
    add_lists(&table, 0, "X", "b", BUFFER(int32_t, 0, 4, 8, 12), BUFFER(uint8_t, 0x0b, 0x04), 12);
    return table;
}

/* "X" has the rows [[1, 2], [3, 4]], [] and [[5], [6]]. */
static producer nested_lists(void) {
    producer table = {.type = new_type("", "+s", 1), .chunks = {new_array(3, 1, 1)}, .n_chunks = 1};
    add_lists(&table, 0, "item", "l", BUFFER(int32_t, 0, 2, 4, 5, 6),
              BUFFER(int64_t, 1, 2, 3, 4, 5, 6), 6);
    struct ArrowSchema *inner_type = table.type->children[0];
    struct ArrowArray *inner = table.chunks[0]->children[0];
    inner->length = 4;
    add_lists(&table, 0, "X", "l", BUFFER(int32_t, 0, 2, 2, 4), NULL, 0);
    table.type->children[0]->children[0] = inner_type;
    table.chunks[0]->children[0]->children[0] = inner;
    return table;
}

static hr_matrix_inputs inputs;
static hr_ranks_options ranks;

static hr_field_options ranks_field(void) {
    static const double scales[] = {0.5, 1, NAN, 4};
    static const int32_t ends[] = {2, 3};
    inputs = (hr_matrix_inputs){sizeof inputs, COLUMNS, 2, HR_MARKER_DROPPED};
    ranks = (hr_ranks_options){sizeof ranks, TOKENS, scales, &ends[0], &ends[1]};
    return (hr_field_options){.padding = &PADDING,
                              .max_length = 4,
                              .mask = "mask",
                              .lengths = "lengths",
                              .width = 4,
                              .inputs = &inputs,
                              .ranks = &ranks};
}

static void ranks_are_cut_and_padded_and_have_a_mask_and_lengths(void **state) {
    (void)state;
    producer table = two_lists();
    hr_field_options field = ranks_field();
    expect_ok(export_batch(&table, field, 0, &batch, &err), &err);
    assert_int_equal(batch.n_children, 3);
    EXPECT_VALUES(batch.children[0]->children[0]->buffers[1], int64_t, 2, 11, 10, 3, 2, 3, -1, -1,
                  2, 10, 3, -1);
    EXPECT_VALUES(batch.children[1]->children[0]->buffers[1], uint8_t, 0x3f, 0x07);
    EXPECT_VALUES(batch.children[2]->buffers[1], int64_t, 4, 2, 3);
    batch.release(&batch);

    ranks = (hr_ranks_options){sizeof ranks, .tokens = TOKENS};
    field = (hr_field_options){.type = HR_INT8, .width = 4, .inputs = &inputs, .ranks = &ranks};
    expect_ok(export_batch(&table, field, 0, &batch, &err), &err);
    EXPECT_VALUES(batch.children[0]->buffers[1], int64_t, 0, 3, 3, 4);
    EXPECT_VALUES(batch.children[0]->children[0]->buffers[1], int8_t, 13, 11, 10, 10);
    batch.release(&batch);
}

static void expect_refusal(hr_field_options field, const char *text) {
    producer table = two_lists();
    assert_int_equal(export_batch(&table, field, HR_SKIP_ERRORS, &batch, &err), HR_INVALID);
    expect_text(err.message, text);
}

static void wrong_options_are_refused(void **state) {
    (void)state;
    hr_field_options field = ranks_field();
    inputs.marker = HR_MARKER_REFUSED;
    expect_refusal(field, "column 'X', row 0: its first value is -2.");
    ranks.scales = (double[]){1, 0, 1, 1};
    expect_refusal(field, "scales[1] is 0");
    inputs.n_columns = 3;
    expect_refusal(field, "n_columns");
    field.max_length = 2;
    expect_refusal(field, "leaves no room");
    ranks.tokens = NULL;
    expect_refusal(field, "ranks need tokens");
    field.normalize = 1;
    expect_refusal(field, "takes only");
    expect_refusal((hr_field_options){.inputs = &inputs}, "and a width");
    expect_refusal((hr_field_options){.pad_axis = 1}, "need padding");
}

static void an_inner_axis_is_padded_and_the_others_must_agree(void **state) {
    (void)state;
    producer table = nested_lists();
    hr_field_options field = {.padding = &PADDING, .pad_axis = -1, .lengths = "lengths"};
    expect_ok(export_batch(&table, field, 0, &batch, &err), &err);
    const struct ArrowArray *inner = batch.children[0]->children[0];
    EXPECT_VALUES(batch.children[0]->buffers[1], int64_t, 0, 2, 4, 6);
    EXPECT_VALUES(inner->buffers[1], int64_t, 0, 2, 4, 6, 8, 10, 12);
    EXPECT_VALUES(inner->children[0]->buffers[1], int64_t, 1, 2, 3, 4, -1, -1, -1, -1, 5, -1, 6,
                  -1);
    EXPECT_VALUES(batch.children[1]->buffers[1], int64_t, 2, 0, 1);
    batch.release(&batch);
    field.pad_axis = 0;
    assert_int_equal(export_batch(&table, field, 0, &batch, &err), HR_DATA);
    expect_text(err.message, "row 2: it has a list of length 1 where others have 2");
}

static void a_batch_is_whole_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    const struct {
        producer table;
        hr_field_options field;
        int64_t elements;
    } cases[] = {
        {two_lists(), ranks_field(), 12},
        {dense_bools(), {.flags = HR_FIELD_SPARSE, .width = 4, .normalize = 1}, 4},
        {dense_bools(), {.width = 4}, 12},
        {nested_lists(), {.padding = &PADDING, .pad_axis = 1, .mask = "m", .lengths = "n"}, 6},
    };
    for (size_t variant = 0; variant < 2 * sizeof cases / sizeof *cases; variant++) {
        producer table = cases[variant / 2].table;
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = variant & 1};
        for (bool struck = true; struck;) {
            next.nth++;
            arm_fault(next);
            hr_status status = export_batch(&table, cases[variant / 2].field, 0, &batch, &err);
            struck = disarm_fault();
            if (status == HR_OK) {
                assert_int_equal(batch.children[0]->children[0]->length,
                                 cases[variant / 2].elements);
                batch.release(&batch);
            }
            assert_true(status == HR_OK || (struck && status == HR_NO_MEMORY));
            assert_int_equal(table.held, 0);
        }
        assert_true(next.nth > 10);
    }
}

#define RANKS_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, end)

int main(void) {
    const struct CMUnitTest tests[] = {
        RANKS_TEST(the_order_is_that_of_a_stable_sort),
        RANKS_TEST(ranks_are_cut_and_padded_and_have_a_mask_and_lengths),
        RANKS_TEST(wrong_options_are_refused),
        RANKS_TEST(an_inner_axis_is_padded_and_the_others_must_agree),
        RANKS_TEST(a_batch_is_whole_or_the_lack_of_memory_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
