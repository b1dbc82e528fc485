/* Mixtures, through the public interface. */
#include "arrays.h"
#include "faults.h"
#include "lazy_reader.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_SOURCES = 40,
    SOURCE_COLUMN = TEXT_COLUMN + 1,
};

/* Names the sources "0", "1" and so on, and takes them. */
static hr_status mix(hr_source **sources, size_t count, hr_mixture_options options, hr_source **out,
                     hr_error *err) {
    char names[MOST_SOURCES][24];
    hr_mixture_source described[MOST_SOURCES];
    const hr_mixture_source *each[MOST_SOURCES];
    for (size_t i = 0; i < count; i++) {
        snprintf(names[i], sizeof *names, "%zu", i);
        described[i] = (hr_mixture_source){sizeof *described, names[i], .source = sources[i]};
        each[i] = &described[i];
    }
    options.struct_size = sizeof options;
    options.sources = each;
    options.n_sources = count;
    hr_status status = hr_source_from_mixture(&options, out, err);
    for (size_t i = 0; i < count; i++) hr_source_release(sources[i]);
    return status;
}

/* source: taken. */
static hr_loader *loader_of(hr_source *source, hr_loader_options options) {
    hr_loader *loader;
    hr_error err;
    options.struct_size = sizeof options;
    expect_ok(hr_loader_new(source, &options, &loader, &err), &err);
    hr_source_release(source);
    return loader;
}

static hr_loader *mix_two(const rows parts[2], const double *weights, hr_loader_options options) {
    hr_source *sources[2];
    hr_source *mixture;
    hr_error err;
    for (int i = 0; i < 2; i++) expect_ok(make_source(&parts[i], &sources[i], &err), &err);
    expect_ok(mix(sources, 2, (hr_mixture_options){.weights = weights}, &mixture, &err), &err);
    return loader_of(mixture, options);
}

/* Counts each row by its number in the mixture, in up to `batches` batches. */
static void count_rows(hr_loader *loader, const rows parts[2], int batches, int *counts) {
    hr_iter *iter = new_iter(loader);
    for (hr_batch *batch; batches-- && (batch = next_batch(iter)); hr_batch_release(batch)) {
        const int64_t *indices = check_batch(parts, batch);
        const int64_t *codes = hr_batch_values(batch, SOURCE_COLUMN);
        assert_int_equal(hr_batch_find_column(batch, "source"), SOURCE_COLUMN);
        for (int64_t i = 0; i < hr_batch_rows(batch); i++) {
            assert_int_equal(hr_batch_row_numbers(batch)[i], indices[i] + codes[i] * parts->count);
            counts[hr_batch_row_numbers(batch)[i]]++;
        }
    }
    hr_iter_release(iter);
}

static void callbacks_mix_on_any_workers_and_resume_on_other_ranks(void **state) {
    (void)state;
    const rows parts[] = {{.count = 30}, {.count = 10}};
    const double weights[] = {1, 1};
    for (int variant = 0; variant < 3; variant++) {
        int counts[40] = {0};
        hr_loader_options options = {.batch_size = 4, .workers = variant, .flags = HR_SHUFFLE};
        if (variant == 1) options.flags |= HR_THREADS;
        hr_loader *first = mix_two(parts, weights, options);
        count_rows(first, parts, 10, counts);
        count_rows(first, parts, 2, counts);
        const char *saved;
        hr_error err;
        expect_ok(hr_loader_save_state(first, &saved, &err), &err);
        options.batch_size = 2;
        for (options.world_size = 3; options.rank < 3; options.rank++) {
            hr_loader *resumed = mix_two(parts, weights, options);
            expect_ok(hr_loader_load_state(resumed, saved, &err), &err);
            count_rows(resumed, parts, 2, counts);
            int64_t given[2];
            expect_ok(hr_loader_source_rows(resumed, given, 2, &err), &err);
            assert_memory_equal(given, ((int64_t[]){30, 30}), sizeof given);
            assert_int_equal(hr_loader_source_rows(resumed, given, 1, NULL), HR_INVALID);
            hr_loader_release(resumed);
        }
        hr_loader_release(first);
        for (int row = 0; row < 40; row++) assert_int_equal(counts[row], row < 30 ? 1 : 3);
        assert_int_equal(shared->opens, shared->closes);
    }
}

static hr_status fail_or_die(int64_t index, hr_error *err) {
    if (index == 5) raise(SIGKILL);
    return index == 2 ? hr_fail(err, HR_DATA, "it is torn") : HR_OK;
}

static void only_the_rows_that_fail_or_kill_workers_are_skipped(void **state) {
    (void)state;
    const rows parts[] = {{.count = 8}, {.count = 8, .mischief = fail_or_die}};
    int counts[16] = {0};
    hr_loader *loader = mix_two(
        parts, NULL, (hr_loader_options){.batch_size = 8, .workers = 1, .flags = HR_SKIP_ERRORS});
    count_rows(loader, parts, -1, counts);
    hr_loader_release(loader);
    for (int row = 0; row < 16; row++) assert_int_equal(counts[row], row != 8 + 2 && row != 8 + 5);
}

static hr_status read_three_times(void *state, int64_t index, hr_row *row, hr_error *err) {
    (void)state, (void)err;
    *(int64_t *)hr_row_values(row, 0) = 3 * index;
    return HR_OK;
}

static int announced[CHUNKS];
static int prefetching;

static hr_status prefetch(void *context, uint64_t iterator, const int64_t *chunks, size_t n_chunks,
                          hr_error *err) {
    (void)context, (void)err;
    assert_true(iterator);
    prefetching += n_chunks == 0;
    for (size_t i = 0; i < n_chunks; i++) announced[chunks[i]]++;
    return HR_OK;
}

static void end_prefetch(void *context, uint64_t iterator) {
    (void)context, (void)iterator;
    prefetching--;
}

/* A source of callbacks, and then `n_lazy` of one lazy table. All have the same values. */
static hr_status mix_lazy(hr_table_reader reader, size_t n_lazy, hr_mixture_options options,
                          hr_source **out, hr_error *err) {
    hr_callbacks callbacks = {sizeof callbacks, ROWS, &(hr_column){"x", HR_INT64, 0}, 1,
                              .read = read_three_times};
    hr_source *sources[MOST_SOURCES] = {0};
    hr_table *table;
    reader.prefetch = prefetch;
    reader.end_prefetch = end_prefetch;
    memset(announced, 0, sizeof announced);
    hr_status status = hr_table_from_reader(&reader, &table, err);
    if (status == HR_OK) status = hr_source_from_callbacks(&callbacks, sources, err);
    for (size_t i = 1; status == HR_OK && i <= n_lazy; i++)
        status = hr_source_from_table(table, NULL, &sources[i], err);
    hr_table_release(table);
    if (status == HR_OK) return mix(sources, n_lazy + 1, options, out, err);
    for (size_t i = 0; i <= n_lazy; i++) hr_source_release(sources[i]);
    return status;
}

static void check_lazy_epoch(hr_loader *loader) {
    hr_iter *iter = new_iter(loader);
    for (hr_batch *batch; (batch = next_batch(iter)); hr_batch_release(batch)) {
        for (int64_t i = 0; i < hr_batch_rows(batch); i++) {
            int64_t number = hr_batch_row_numbers(batch)[i];
            assert_int_equal(((int64_t *)hr_batch_values(batch, 0))[i], 3 * (number % ROWS));
            assert_int_equal(((int64_t *)hr_batch_values(batch, 1))[i], number / ROWS);
        }
    }
    hr_iter_release(iter);
    hr_loader_release(loader);
    assert_int_equal(seen.rows_in_memory + seen.bad_requests + prefetching, 0);
}

static void a_rare_lazy_source_is_read_once_a_pass_in_bounded_memory(void **state) {
    (void)state;
    for (int variant = 0; variant < 8; variant++) {
        hr_source *mixture;
        hr_error err;
        hr_mixture_options options = {.weights = (double[]){19, 1}, .rows = (int64_t)20 * ROWS};
        expect_ok(
            mix_lazy(new_reader(variant & 1 ? 3 * CHUNK_ROWS : 0), 1, options, &mixture, &err),
            &err);
        hr_loader_options loading = {.batch_size = 50,
                                     .flags = HR_THREADS | (variant & 2 ? HR_SHUFFLE : 0),
                                     .workers = variant & 4 ? 2 : 0,
                                     .world_size = 2};
        check_lazy_epoch(loader_of(mixture, loading));
        for (int i = 0; i < CHUNKS; i++) {
            assert_int_equal(seen.reads[i], i != 7);
            assert_int_equal(announced[i], i != 7);
        }
        assert_in_range(seen.most_rows, CHUNK_ROWS, 3 * WINDOW_ROWS + 2 * CHUNK_ROWS);
    }
}

static void many_lazy_sources_share_the_memory_of_eight(void **state) {
    (void)state;
    hr_source *mixture;
    hr_error err;
    hr_mixture_options options = {.rows = (int64_t)MOST_SOURCES * ROWS / 8};
    expect_ok(mix_lazy(new_reader(0), MOST_SOURCES - 1, options, &mixture, &err), &err);
    check_lazy_epoch(
        loader_of(mixture, (hr_loader_options){.batch_size = 100, .flags = HR_SHUFFLE}));
    assert_in_range(seen.most_rows, WINDOW_ROWS, 2 * 8 * WINDOW_ROWS);
}

static hr_status sample_source(producer *sample, int16_t padding, uint32_t flags, hr_source **out,
                               hr_error *err) {
    hr_field_options pad = {sizeof pad, "tokens", flags, .padding = &padding, .mask = "seen"};
    hr_table_options options = {sizeof options, HR_TABLE_KEEP_NULLS,
                                .fields = (const hr_field_options *[]){&pad}, .n_fields = 1};
    options.positions = flags ? (int64_t[]){2} : (int64_t[]){7, 1};
    options.n_positions = flags ? 1 : 2;
    hr_table *table;
    hr_status status = import(sample, &table, err);
    if (status == HR_OK) status = hr_source_from_table(table, &options, out, err);
    hr_table_release(table);
    return status;
}

static void check_sample_batch(const hr_batch *batch) {
    static const int16_t tokens[][2] = {[1] = {1, -1}, [2] = {2, 2}, [7] = {7, -1}};
    assert_int_equal(hr_batch_rows(batch), 3);
    for (int i = 0; i < 3; i++) {
        int32_t id = ((int32_t *)hr_batch_values(batch, 0))[i];
        assert_int_equal(hr_batch_offsets(batch, 1)[i + 1] - hr_batch_offsets(batch, 1)[i],
                         id != 2);
        assert_memory_equal((int16_t *)hr_batch_values(batch, 2) + (ptrdiff_t)2 * i, tokens[id], 4);
        assert_int_equal(((bool *)hr_batch_values(batch, 3))[2 * i + 1], id == 2);
    }
}

/* Takes a batch, saves the state, and loads it again. */
static hr_status use(hr_source *mixture, void (*check)(const hr_batch *), hr_error *err) {
    hr_loader_options options = {sizeof options, 3, .flags = HR_SHUFFLE};
    hr_loader *loader;
    hr_iter *iter = NULL;
    hr_batch *batch = NULL;
    const char *saved;
    hr_status status = hr_loader_new(mixture, &options, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    if (status == HR_OK) status = hr_iter_next(iter, 20000, &batch, err);
    if (status == HR_OK && check) check(batch);
    if (status == HR_OK) status = hr_loader_save_state(loader, &saved, err);
    if (status == HR_OK) status = hr_loader_load_state(loader, saved, err);
    if (status == HR_OK) status = hr_loader_set_epoch(loader, 3, err);
    hr_batch_release(batch);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(mixture);
    return status;
}

static hr_status use_tables(producer samples[2], hr_error *err) {
    hr_source *sources[2] = {0};
    hr_source *mixture;
    hr_status status = sample_source(&samples[0], -1, 0, &sources[0], err);
    if (status == HR_OK)
        status = sample_source(&samples[1], -2, HR_FIELD_PAD_LEFT, &sources[1], err);
    if (status != HR_OK) return hr_source_release(sources[0]), status;
    status = mix(sources, 2, (hr_mixture_options){0}, &mixture, err);
    return status == HR_OK ? use(mixture, check_sample_batch, err) : status;
}

static hr_status use_lazy_tables(hr_error *err) {
    hr_table_reader reader = new_reader(0);
    reader.n_chunks = 3;
    hr_mixture_options options = {.weights = (double[]){1, 2, 3, 0, 1, 1},
                                  .phase_starts = (int64_t[]){0, 5},
                                  .n_phases = 2,
                                  .rows = 9};
    hr_source *mixture = NULL;
    hr_status status = mix_lazy(reader, 2, options, &mixture, err);
    return status == HR_OK ? use(mixture, NULL, err) : status;
}

static void a_mixture_works_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    for (int variant = 0; variant < 4; variant++) {
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = variant & 1};
        for (bool struck = true; struck;) {
            producer samples[] = {sample_producer(), sample_producer()};
            hr_error err = {0};
            next.nth++;
            arm_fault(next);
            hr_status status = variant & 2 ? use_lazy_tables(&err) : use_tables(samples, &err);
            struck = disarm_fault();
            if (!struck || status != HR_NO_MEMORY) expect_ok(status, &err);
            assert_int_equal(samples[0].held + samples[1].held + seen.rows_in_memory + prefetching,
                             0);
            free_arrays();
        }
        assert_true(next.nth > 100);
    }
}

static void expect_refusal(hr_status wanted, const char *text, hr_source *first, hr_source *second,
                           hr_mixture_options options) {
    hr_source *mixture;
    hr_error err;
    assert_int_equal(mix((hr_source *[]){first, second}, 2, options, &mixture, &err), wanted);
    assert_null(mixture);
    expect_text(err.message, text);
}

static hr_source *source_of(const rows *description) {
    hr_source *source;
    assert_int_equal(make_source(description, &source, NULL), HR_OK);
    return source;
}

static hr_source *codes_of(int64_t n_chunks) {
    hr_table_reader reader = new_reader(0);
    reader.n_chunks = n_chunks;
    hr_field_options codes = {sizeof codes, "x", .flags = HR_FIELD_CODES};
    hr_table_options options = {sizeof options, .fields = (const hr_field_options *[]){&codes},
                                .n_fields = 1};
    hr_table *table;
    hr_source *source = NULL;
    assert_int_equal(hr_table_from_reader(&reader, &table, NULL), HR_OK);
    assert_int_equal(hr_source_from_table(table, &options, &source, NULL), HR_OK);
    hr_table_release(table);
    return source;
}

static void sources_and_options_that_conflict_are_refused(void **state) {
    (void)state;
    const rows narrow = {.count = 5};
    const rows wide = {.count = 5, .width = 4};
    const rows huge = {.count = HR_MAX_ROWS};
    const hr_mixture_options none = {0};
    expect_refusal(HR_DATA, "and source '1' gives 4 x ", source_of(&narrow), source_of(&wide),
                   none);
    expect_refusal(HR_DATA, "column 'x': source '0' and source '1' have different categories",
                   codes_of(1), codes_of(2), none);
    expect_refusal(HR_INVALID, "sources[1]: it needs a name and a source", codes_of(1), NULL, none);
    expect_refusal(HR_INVALID, "rows of all sources", source_of(&narrow), source_of(&huge), none);
    expect_refusal(HR_INVALID, "the number of phases", source_of(&narrow), source_of(&narrow),
                   (hr_mixture_options){.n_phases = 2});
    hr_source *mixture;
    hr_loader *loader;
    assert_int_equal(mix((hr_source *[]){codes_of(2), codes_of(2)}, 2, none, &mixture, NULL),
                     HR_OK);
    hr_loader_options forked = {sizeof forked, .workers = 1};
    hr_loader_options weighted = {sizeof weighted, .weights = (double[4 * CHUNK_ROWS]){1}};
    assert_int_equal(hr_loader_new(mixture, &forked, &loader, NULL), HR_INVALID);
    assert_int_equal(hr_loader_new(mixture, &weighted, &loader, NULL), HR_INVALID);
    expect_refusal(HR_INVALID, "it is a mixture itself", codes_of(2), mixture, none);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(callbacks_mix_on_any_workers_and_resume_on_other_ranks),
        TEST(only_the_rows_that_fail_or_kill_workers_are_skipped),
        TEST(a_rare_lazy_source_is_read_once_a_pass_in_bounded_memory),
        TEST(many_lazy_sources_share_the_memory_of_eight),
        TEST(a_mixture_works_or_the_lack_of_memory_is_reported),
        TEST(sources_and_options_that_conflict_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
