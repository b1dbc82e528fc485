/* Token files and packing through the public interface, with every call failing in turn. */
#include "arrays.h"
#include "faults.h"
#include "support.h"

#include "table/computed.h"
#include "tokens/kernels.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    X = HR_IGNORED_LABEL,
    EOS = 9,
};

static char folder[] = "/tmp/headrace-tokens-XXXXXX";
static char paths[4][64];

static void write_file(int number, const char *name, const void *data, size_t size) {
    snprintf(paths[number], sizeof paths[number], "%s/%s", folder, name);
    FILE *file = fopen(paths[number], "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) abort();
}

/* The documents {1, 2, 3}, {} and {4} with an index, and then {5, EOS} and {6, 7, 8} without. */
static int write_files(void **state) {
    (void)state;
    if (!mkdtemp(folder)) abort();
    write_file(0, "a.ds", (uint16_t[]){1, 2, 3, 4}, 8);
    write_file(1, "b.bin", (uint16_t[]){5, EOS, 6, 7, 8}, 10);
    write_file(2, "a.ds.index", (uint64_t[]){3, 3, 4}, 24);
    write_file(3, "a.ds.metadata", "gpt2|2\n", 7);
    return 0;
}

static int remove_files(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) unlink(paths[i]);
    return rmdir(folder);
}

static hr_status open_files(hr_tokens **out, hr_error *err) {
    hr_tokens_options options = {sizeof options, (const char *[]){paths[0], paths[1]}, 2,
                                 &(int64_t){EOS}, .type = HR_UINT16};
    return hr_tokens_open(&options, out, err);
}

/* All rows of the table. */
static hr_status take_batch(hr_table *table, const hr_field_options *field, uint64_t flags,
                            hr_batch **out, hr_error *err) {
    hr_table_options options = {sizeof options, .fields = &field, .n_fields = field != NULL};
    hr_loader_options loading = {sizeof loading, .batch_size = 100, .flags = flags,
                                 .workers = flags ? 1 : 0};
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_iter *iter = NULL;
    *out = NULL;
    hr_status status = hr_source_from_table(table, &options, &source, err);
    if (status == HR_OK) status = hr_loader_new(source, &loading, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    if (status == HR_OK) status = hr_iter_next(iter, 20000, out, err);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(source);
    return status;
}

#define EXPECT(batch, column, ...)                                                                 \
    assert_memory_equal(hr_batch_values(batch, column), ((int64_t[]){__VA_ARGS__}),                \
                        sizeof((int64_t[]){__VA_ARGS__}))

static hr_status read_documents(hr_error *err) {
    hr_field_options pad = {sizeof pad, "input_ids", .type = HR_INT64, .padding = &(int64_t){-1}};
    hr_tokens *tokens;
    hr_table *table = NULL;
    hr_batch *batch = NULL;
    hr_status status = open_files(&tokens, err);
    if (status == HR_OK) status = hr_table_from_tokens(tokens, NULL, NULL, &table, err);
    hr_tokens_release(tokens);
    if (status == HR_OK) status = take_batch(table, &pad, 0, &batch, err);
    if (status == HR_OK) EXPECT(batch, 0, 1, 2, 3, 4, -1, -1, 5, EOS, -1, 6, 7, 8);
    hr_batch_release(batch);
    hr_table_release(table);
    return status;
}

static hr_status pack_files(uint64_t flags, hr_batch **out, hr_error *err) {
    hr_pack_options options = {sizeof options, flags, .length = 4 + !flags, .pad = -1};
    hr_tokens *tokens;
    hr_table *table = NULL;
    *out = NULL;
    hr_status status = open_files(&tokens, err);
    if (status == HR_OK) status = hr_tokens_pack(tokens, &options, &table, err);
    hr_tokens_release(tokens);
    if (status == HR_OK) status = take_batch(table, NULL, HR_THREADS, out, err);
    hr_table_release(table);
    return status;
}

static hr_status pack_files_in_order(hr_error *err) {
    hr_batch *batch;
    hr_status status = pack_files(0, &batch, err);
    if (status != HR_OK) return status;
    EXPECT(batch, 0, 1, 2, 3, 4, 5, EOS, 6, 7, 8, -1);
    EXPECT(batch, 1, X, 2, 3, X, X, X, X, 7, 8, X);
    EXPECT(batch, 2, 0, 1, 2, 0, 0, 0, 0, 1, 2, 0);
    hr_batch_release(batch);
    return HR_OK;
}

static hr_status pack_files_whole_and_flat(hr_error *err) {
    hr_batch *batch;
    hr_status status = pack_files(HR_PACK_WHOLE | HR_PACK_SHIFT | HR_PACK_FLATTEN, &batch, err);
    if (status != HR_OK) return status;
    EXPECT(batch, 0, 1, 2, 3, 5, EOS, 6, 7, 8, 4);
    EXPECT(batch, 1, 2, 3, X, EOS, X, 7, 8, X, X);
    int32_t count = (int32_t)hr_batch_offsets(batch, 2)[hr_batch_rows(batch)];
    int32_t bounds[10];
    int32_t longest;
    assert_int_equal(hr_sequence_bounds(hr_batch_values(batch, 2), count, bounds, &longest), 4);
    assert_memory_equal(bounds, ((int32_t[]){0, 3, 5, 8, 9}), 5 * sizeof *bounds);
    assert_int_equal(longest, 3);
    hr_batch_release(batch);
    return HR_OK;
}

static producer sample;

static hr_status pack_a_table(hr_error *err) {
    hr_pack_options options = {sizeof options,
                               HR_PACK_SHUFFLE,
                               .length = 8,
                               .column = "tokens",
                               .others = (const char *[]){"tokens"},
                               .n_others = 1,
                               .positions = (int64_t[]){8, 3, 8},
                               .n_positions = 3};
    hr_table *table;
    hr_table *packed = NULL;
    hr_batch *batch = NULL;
    hr_status status = import(&sample, &table, err);
    if (status == HR_OK) status = hr_table_pack(table, &options, &packed, err);
    hr_table_release(table);
    if (status == HR_OK) status = take_batch(packed, NULL, 0, &batch, err);
    if (status == HR_OK) {
        EXPECT(batch, 0, 8, 8, 8, 8, 0, 0, 0, 0);
        EXPECT(batch, 2, 0, 1, 0, 1, 0, 0, 0, 0);
        assert_memory_equal(hr_batch_values(batch, 3), ((int16_t[8]){8, 8, 8, 8}), 16);
    }
    hr_batch_release(batch);
    hr_table_release(packed);
    assert_int_equal(sample.held, 0);
    return status;
}

static void the_rows_are_right_or_the_failure_is_reported(void **state) {
    (void)state;
    hr_status (*const programs[])(hr_error *) = {read_documents, pack_files_in_order,
                                                 pack_files_whole_and_flat, pack_a_table};
    sample = sample_producer();
    for (int variant = 0; variant < 12; variant++) {
        fault next = {.kind = variant < 8 ? FAULT_ALLOCATION : FAULT_SYSTEM_CALL,
                      .from_then_on = variant < 4};
        for (bool struck = true; struck;) {
            next.nth++;
            hr_error err = {0};
            arm_fault(next);
            hr_status status = programs[variant % 4](&err);
            struck = disarm_fault();
            if (status != HR_OK && !(struck && *err.message))
                fail_msg("variant %d, call %ld: status %d, \"%s\"", variant, next.nth, status,
                         err.message);
        }
        assert_true(next.nth > (variant < 8 ? 30 : 1));
    }
    free_arrays();
}

static void expect_refusal(hr_table *table, hr_pack_options options, const char *text) {
    options.struct_size = sizeof options;
    hr_table *packed;
    hr_error err;
    assert_int_not_equal(hr_table_pack(table, &options, &packed, &err), HR_OK);
    assert_null(packed);
    expect_text(err.message, text);
}

static void what_cannot_be_packed_is_refused(void **state) {
    (void)state;
    sample = sample_producer();
    hr_table *table;
    hr_error err;
    expect_ok(import(&sample, &table, &err), &err);
    hr_pack_options options = {sizeof options, .length = 4, .column = "tokens"};
    expect_refusal(table, (hr_pack_options){.column = "tokens"}, "length");
    expect_refusal(table, (hr_pack_options){.flags = 1 << 20, .length = 4}, "not known");
    expect_refusal(table, (hr_pack_options){.length = 4}, "no column 'input_ids'");
    expect_refusal(table, (hr_pack_options){.length = 4, .column = "id"}, "lists of integers");
    hr_pack_options others = options;
    others.others = (const char *[]){"tokens", "tokens"};
    others.n_others = 2;
    expect_refusal(table, others, "two columns");
    hr_pack_options outside = options;
    outside.positions = (int64_t[]){10};
    outside.n_positions = 1;
    expect_refusal(table, outside, "position");

    hr_table *packed;
    expect_ok(hr_table_pack(table, &options, &packed, &err), &err);
    expect_refusal(packed, (hr_pack_options){.length = 4}, "already packed");
    hr_field_options codes = {sizeof codes, "labels", .flags = HR_FIELD_CODES};
    hr_batch *batch;
    assert_int_equal(take_batch(packed, &codes, 0, &batch, &err), HR_DATA);
    expect_text(err.message, "must give the categories");
    hr_table_release(packed);
    hr_table_release(table);
    free_arrays();
}

static void a_foreign_array_cannot_pass_for_a_computed_one(void **state) {
    (void)state;
    sample = sample_producer();
    sample.type->children[2]->format = HR_COMPUTED_FORMAT;
    hr_table *table;
    hr_error err;
    assert_int_equal(import(&sample, &table, &err), HR_DATA);
    expect_text(err.message, "not the computed column");
    free_arrays();
}

static bool stop_at_once(void *calls) {
    return ++*(int *)calls;
}

static void a_scan_and_a_plan_can_be_stopped(void **state) {
    (void)state;
    char path[] = "/tmp/headrace-sparse-XXXXXX";
    int fd = mkstemp(path);
    assert_int_equal(ftruncate(fd, 1 << 25), 0);
    close(fd);
    for (int has_eos = 0; has_eos < 2; has_eos++) {
        hr_tokens_options files = {sizeof files, (const char *[]){path}, 1,
                                   has_eos ? &(int64_t){EOS} : NULL, .type = HR_UINT16};
        int calls = 0;
        hr_pack_options options = {sizeof options, HR_PACK_WHOLE, .length = 16,
                                   .should_stop = stop_at_once, .context = &calls};
        hr_tokens *tokens;
        hr_table *table;
        hr_error err;
        expect_ok(hr_tokens_open(&files, &tokens, &err), &err);
        assert_int_equal(hr_tokens_count(tokens), 1 << 24);
        assert_int_equal(hr_tokens_pack(tokens, &options, &table, &err), HR_INTERRUPTED);
        assert_int_equal(calls, 1);
        hr_tokens_release(tokens);
    }
    unlink(path);
}

static void the_kernels_agree_with_plain_loops_at_any_alignment(void **state) {
    (void)state;
    static const hr_type types[] = {HR_UINT16, HR_INT32, HR_UINT32};
    char bytes[4 * 80 + 1];
    for (size_t i = 0; i < sizeof bytes; i++) bytes[i] = (char)(i * i / 3 + 200);
    for (int variant = 0; variant < 3 * 4 * 80; variant++) {
        hr_type type = types[variant % 3];
        size_t size = hr_types[type].size;
        int start = variant / 3 % 4;
        int count = variant / 12;
        int64_t fast[84] = {0};
        int64_t plain[84] = {0};
        assert_true(hr_convert_tokens(fast + start, HR_INT64, bytes + 1, type, count));
        hr_widen_plain(plain + start, bytes + 1, type, count);
        assert_memory_equal(fast, plain, sizeof fast);
        hr_count_up(fast + start, count);
        for (int i = 0; i < count; i++) plain[start + i] = i;
        assert_memory_equal(fast, plain, sizeof fast);
        for (size_t i = 0; i < 80; i += 7) {
            const char *wanted = bytes + 1 + i * size;
            assert_int_equal(hr_find_token(bytes + 1, count, wanted, size),
                             hr_find_token_plain(bytes + 1, count, wanted, size));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_rows_are_right_or_the_failure_is_reported),
        TEST(what_cannot_be_packed_is_refused),
        TEST(a_foreign_array_cannot_pass_for_a_computed_one),
        TEST(a_scan_and_a_plan_can_be_stopped),
        TEST(the_kernels_agree_with_plain_loops_at_any_alignment),
    };
    return cmocka_run_group_tests(tests, write_files, remove_files);
}
