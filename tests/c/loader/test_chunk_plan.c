/* The plan that loads a table's chunks, with no workers: each load is done as soon as it is
 * planned. */
#include "arrays.h"
#include "faults.h"
#include "reader.h"

#include "os/buffer_cache.h"

#include <stdlib.h>
#include <string.h>

enum {
    CHUNKS = 400,
    CHUNK_ROWS = 8, /* on average */
    ROWS = CHUNKS * CHUNK_ROWS,
    WINDOW = 640,
    BATCH_ROWS = 16,
    LOAD_ROWS = 64,
    EARLY_LOADS = 2,
    MOST_ROWS = 2 * WINDOW + BATCH_ROWS * CHUNK_ROWS, /* in memory: one more batch's chunks */
};

static int64_t starts[CHUNKS + 1];
static double weights[ROWS];
static bool pool_is_busy;

/* What an epoch has done. */
static struct {
    hr_chunk *newest[CHUNKS]; /* with a reference of the test's, until nobody else has one */
    int64_t load_of[CHUNKS];
    int64_t batches;
    int64_t loads;
    int64_t loaded_chunks;
    int64_t ranges;    /* of neighbours within a load */
    int64_t most_rows; /* in memory */
} seen;

static int64_t rows_in_memory(void) {
    int64_t count = 0;
    for (int i = 0; i < CHUNKS; i++) {
        if (seen.newest[i] && seen.newest[i]->refs == 1) {
            hr_chunk_release(seen.newest[i]);
            seen.newest[i] = NULL;
        }
        if (seen.newest[i]) count += starts[i + 1] - starts[i];
    }
    return count;
}

static void load(const hr_table *table, const hr_task *task) {
    const hr_chunk_set *chunk_set = task->owned.object;
    assert_int_equal(task->chunk, chunk_set->chunks[0]->number);
    int64_t count = 0;
    for (size_t i = 0; i < chunk_set->count; i++) {
        hr_chunk *chunk = chunk_set->chunks[i];
        int64_t before = i ? chunk_set->chunks[i - 1]->number : -2;
        size_t number = (size_t)chunk->number % CHUNKS;
        assert_true(!chunk->is_done && chunk->number > before && (!i || count < table->load_rows));
        count += hr_table_chunk_rows(table, chunk->number);
        chunk->is_done = true;
        hr_chunk_release(seen.newest[number]);
        seen.newest[number] = hr_chunk_retain(chunk);
        seen.load_of[number] = task->chunk;
        seen.ranges += chunk->number != before + 1;
    }
    seen.loads++;
    seen.loaded_chunks += (int64_t)chunk_set->count;
    if ((count = rows_in_memory()) > seen.most_rows) seen.most_rows = count;
}

static void check_needs(const hr_table *table, const hr_task *task) {
    for (size_t i = 0; i < hr_task_count(task, HR_ROWS); i++) {
        int64_t number = hr_table_find(table, hr_task_numbers(task, HR_ROWS)[i]);
        const hr_chunk *chunk = hr_chunk_set_find(task->owned.object, number);
        assert_true(chunk && chunk->is_done);
        bool waits = false;
        for (size_t k = 0; k < hr_task_count(task, HR_NEEDS); k++)
            waits |= hr_task_numbers(task, HR_NEEDS)[k] == seen.load_of[number];
        assert_true(waits);
    }
}

/* As an iterator would, which delivers a failure in a batch's turn. `plain` has the same order. */
static void follow(hr_plan *plan, const hr_table *table, const hr_plan_progress *progress,
                   const int64_t *plain) {
    for (hr_status status = HR_OK; status != HR_END;) {
        hr_task task = {0};
        plan->pool_is_busy = pool_is_busy;
        status = plan->ops->next(plan, &task, NULL);
        assert_true(status == HR_OK || status == HR_END ||
                    (status == HR_NO_MEMORY && shared->fired));
        if (task.kind == HR_TASK_LOAD) {
            load(table, &task);
        } else if (status != HR_END) {
            if (status == HR_OK) {
                check_needs(table, &task);
                assert_memory_equal(task.parts[HR_ROWS].data,
                                    plain + progress->delivered * BATCH_ROWS,
                                    task.parts[HR_ROWS].size);
                seen.batches++;
            }
            plan->ops->delivered(plan, &task, status);
        }
        hr_owned_ptr_drop(&task.owned);
        hr_task_free(&task);
    }
}

static hr_status refuse_to_read(void *context, const hr_read_request *request,
                                struct ArrowArray *array, struct ArrowSchema *schema,
                                hr_error *err) {
    (void)context, (void)request, (void)array, (void)schema;
    fail_msg("a plan must not read");
    return hr_fail(err, HR_DATA, "a plan must not read");
}

/* Runs what is left of an epoch after some batches. Returns whether the fault struck. */
static bool run(hr_loader_options options, int64_t n_chunks, int64_t load_rows, int64_t taken,
                fault wanted) {
    static int64_t plain[ROWS];
    options.struct_size = sizeof options;
    options.batch_size = BATCH_ROWS;
    reader order;
    open_reader(&order, starts[n_chunks], options);
    int64_t batches = read_epoch(&order, plain, ROWS) / BATCH_ROWS - taken;
    set_epoch(&order, 0);
    begin_epoch(&order);
    take_batches(&order, taken);
    reopen_reader(&order, options);
    begin_epoch(&order);

    hr_table *table;
    hr_plan *plan;
    hr_table_reader lazy = {sizeof lazy, new_type("", "+s", 0), starts, n_chunks,
                            load_rows,   .read = refuse_to_read};
    assert_int_equal(hr_table_from_reader(&lazy, &table, NULL), HR_OK);
    memset(&seen, 0, sizeof seen);
    arm_fault(wanted);
    if (hr_plan_chunks(order.plan, &(hr_source){.lazy_table = table}, EARLY_LOADS, &plan, NULL) ==
        HR_OK) {
        follow(plan, table, order.schedule.progress, plain + taken * BATCH_ROWS);
        assert_int_equal(order.schedule.progress->delivered, batches);
        assert_in_range(seen.batches, batches - shared->fired, batches);
        plan->ops->destroy(plan);
    }
    bool struck = disarm_fault();
    assert_int_equal(rows_in_memory(), 0);
    order.plan = NULL;
    close_reader(&order);
    hr_table_release(table);
    free_arrays();
    return struck;
}

static hr_loader_options in_blocks(int64_t n_chunks, int64_t window) {
    return (hr_loader_options){
        .flags = HR_SHUFFLE, .window_rows = window, .block_starts = starts, .n_blocks = n_chunks};
}

static void in_the_tables_order_each_chunk_is_loaded_once_with_its_neighbours(void **state) {
    (void)state;
    run((hr_loader_options){0}, CHUNKS, 0, 0, (fault){0});
    assert_true(seen.loads == CHUNKS && seen.loaded_chunks == CHUNKS);
    assert_in_range(seen.most_rows, 1, 4 * BATCH_ROWS);
    run((hr_loader_options){0}, CHUNKS, LOAD_ROWS, 0, (fault){0});
    assert_true(seen.loaded_chunks == CHUNKS && seen.ranges == seen.loads);
    assert_in_range(seen.loads, 1, 2 * ROWS / LOAD_ROWS);
    assert_in_range(seen.most_rows, 1, 9 * LOAD_ROWS);
}

static void a_shuffle_loads_chunks_once_a_window_and_holds_two_windows(void **state) {
    (void)state;
    for (int variant = 0; variant < 24; variant++) {
        hr_loader_options options = in_blocks(CHUNKS, WINDOW);
        int64_t load_rows = variant & 1 ? LOAD_ROWS : 0;
        options.weights = variant & 2 ? weights : NULL;
        options.seed = (uint64_t)variant;
        run(options, CHUNKS, load_rows, variant & 4 ? 3 * variant : 0, (fault){0});
        assert_in_range(seen.loaded_chunks, 1, CHUNKS + ROWS / WINDOW); /* some are in two */
        assert_in_range(seen.most_rows, 1, MOST_ROWS);
        if (!load_rows) continue;
        assert_in_range(seen.loads, 1, 2 * ROWS / LOAD_ROWS);
        assert_in_range(seen.ranges, 1, seen.loaded_chunks * 19 / 20);
    }
}

static void the_next_window_is_loaded_early_only_for_an_idle_worker(void **state) {
    (void)state;
    for (int64_t load_rows = 0; load_rows <= LOAD_ROWS; load_rows += LOAD_ROWS) {
        pool_is_busy = true;
        run(in_blocks(CHUNKS, WINDOW), CHUNKS, load_rows, 0, (fault){0});
        pool_is_busy = false;
        assert_in_range(seen.most_rows, WINDOW, 3 * WINDOW / 2);
        run(in_blocks(CHUNKS, WINDOW), CHUNKS, load_rows, 0, (fault){0});
        assert_in_range(seen.most_rows, 3 * WINDOW / 2, MOST_ROWS);
    }
}

/* Most windows then give few rows, so a window's worth of rows is spread over several. */
static void a_rare_heavy_row_does_not_bring_more_windows_into_memory(void **state) {
    (void)state;
    static double uneven[ROWS];
    for (int i = 0; i < ROWS; i++) uneven[i] = i ? 1 : 3 * ROWS;
    for (uint64_t seed = 0; seed < 4; seed++) {
        hr_loader_options options = in_blocks(CHUNKS, WINDOW);
        options.weights = uneven;
        options.seed = seed;
        run(options, CHUNKS, LOAD_ROWS, 0, (fault){0});
        assert_in_range(seen.most_rows, 1, MOST_ROWS);
        assert_in_range(seen.loaded_chunks, 1, CHUNKS);
    }
}

static void a_failure_to_plan_a_load_is_not_counted_as_a_batch(void **state) {
    (void)state;
    for (int64_t load_rows = 0; load_rows <= LOAD_ROWS; load_rows += LOAD_ROWS) {
        fault next = {.kind = FAULT_ALLOCATION, .nth = 1};
        while (run(in_blocks(24, 96), 24, load_rows, 0, next)) next.nth++;
        assert_true(next.nth > 50);
    }
}

static void a_load_is_shared_out_and_released_with_its_last_chunk(void **state) {
    (void)state;
    producer sample = sample_producer();
    hr_table *table;
    hr_table_reader lazy = {sizeof lazy, sample.type, (int64_t[]){0, 2, 5, 9},
                            3,           6,           .read = refuse_to_read};
    assert_int_equal(hr_table_from_reader(&lazy, &table, NULL), HR_OK);
    /* Chunks 0 and 2 have six rows, as the sample's second has. Its first has four. */
    for (int variant = 0; variant < 3; variant++) {
        hr_chunk_set *chunk_set = hr_chunk_set_new(2);
        for (int64_t number = 0; number <= 2; number += 2)
            chunk_set->chunks[chunk_set->count++] = hr_chunk_new(number);
        hr_array batch = *sample.chunks[variant > 0];
        batch.private_data = &sample;
        sample.held++;
        hr_error err;
        arm_fault((fault){variant == 1 ? FAULT_ALLOCATION : FAULT_NONE, .nth = 1});
        hr_read_result result = {.array = batch};
        hr_status status = hr_chunk_set_fill(chunk_set, table, &result, &err);
        disarm_fault();
        assert_int_equal(status, ((hr_status[]){HR_DATA, HR_NO_MEMORY, HR_OK})[variant]);
        if (variant == 0) expect_text(err.message, "row 0: it has 4 rows, and should have 6");
        hr_chunk *last = hr_chunk_retain(chunk_set->chunks[1]);
        hr_chunk_set_free(chunk_set);
        assert_int_equal(sample.held, status == HR_OK);
        if (status == HR_OK) assert_true(last->array.offset == 5 + 2 && last->array.length == 4);
        hr_chunk_release(last);
        assert_int_equal(sample.held, 0);
    }
    hr_table_release(table);
    free_arrays();
}

static void a_large_buffer_is_kept_for_any_use_that_it_can_hold(void **state) {
    (void)state;
    const size_t size = 2 << 20;
    hr_buffer_cache_begin();
    void *first = hr_buffer_cache_take(size / 2 + 1);
    hr_buffer_cache_return(first);
    arm_fault((fault){FAULT_ALLOCATION, .nth = 1, .from_then_on = true});
    assert_null(hr_buffer_cache_take(size + 1));
    assert_ptr_equal(hr_buffer_cache_take(size), first);
    hr_buffer_cache_return(memset(first, 1, size));
    hr_buffer_cache_end();
    hr_buffer_cache_begin();
    assert_null(hr_buffer_cache_take(size));
    hr_buffer_cache_end();
    disarm_fault();
}

static void forget_array(hr_array *array) {
    array->release = NULL;
}

/* Does the loads up to the plan's end or its n-th batch, and returns how many chunks they had. */
static int64_t count_loaded(hr_plan *plan, int64_t batches) {
    int64_t loaded = 0;
    for (hr_status status = HR_OK; status != HR_END && batches;) {
        hr_task task = {0};
        status = plan->ops->next(plan, &task, NULL);
        const hr_chunk_set *chunk_set = task.owned.object;
        for (size_t i = 0; status == HR_OK && i < chunk_set->count; i++) {
            hr_chunk *chunk = chunk_set->chunks[i];
            assert_int_equal(hr_chunk_is_loaded(chunk), task.kind == HR_TASK_BATCH);
            loaded += task.kind == HR_TASK_LOAD;
            chunk->array.release = forget_array;
            chunk->is_done = true;
        }
        batches -= status == HR_OK && task.kind == HR_TASK_BATCH;
        hr_owned_ptr_drop(&task.owned);
        hr_task_free(&task);
    }
    return loaded;
}

/* Runs an epoch that looks ahead, with the fault. Returns how many chunks it loads before the given
 * number of batches. The table is the preload's owner. */
static int64_t run_preloading(hr_table *table, int64_t epoch, bool keeps_all, int64_t batches,
                              fault wanted) {
    hr_loader_options options = in_blocks(24, 96);
    options.struct_size = sizeof options;
    options.batch_size = BATCH_ROWS;
    reader order;
    open_reader(&order, starts[24], options);
    set_epoch(&order, epoch);
    begin_epoch(&order);
    hr_plan *plan;
    assert_int_equal(hr_plan_chunks(order.plan, &(hr_source){.lazy_table = table}, 0, &plan, NULL),
                     HR_OK);
    order.plan = NULL;
    hr_preload *previous = hr_preload_take(table, 1);
    hr_preload *preload = hr_preload_new(table, &(hr_preload_options){1, 8, keeps_all, false});
    preload->looks_ahead = true;
    arm_fault(wanted);
    hr_plan_chunks_preload(plan, previous, preload);
    int64_t loaded = count_loaded(plan, batches);
    count_loaded(plan, -1);
    assert_true(plan->ops->enter_next_epoch(plan));
    count_loaded(plan, 2);
    hr_preload_store(preload);
    bool struck = disarm_fault();
    plan->ops->destroy(plan);
    hr_preload_release(preload);
    hr_preload_release(previous);
    close_reader(&order);
    return struck ? -1 : loaded;
}

static void a_preload_spares_the_next_epoch_its_first_loads(void **state) {
    (void)state;
    hr_table *table;
    hr_table_reader lazy = {sizeof lazy, new_type("", "+s", 0), starts, 24,
                            0,           .read = refuse_to_read};
    assert_int_equal(hr_table_from_reader(&lazy, &table, NULL), HR_OK);
    assert_in_range(run_preloading(table, 0, false, 2, (fault){0}), 1, 24);
    assert_int_equal(run_preloading(table, 1, false, 2, (fault){0}), 0);
    assert_in_range(run_preloading(table, 2, true, -1, (fault){0}), 1, 23);
    assert_int_equal(run_preloading(table, 9, true, -1, (fault){0}), 0);
    assert_null(hr_preload_take(table, 2));
    fault next = {.kind = FAULT_ALLOCATION, .nth = 1};
    while (run_preloading(table, next.nth, next.nth % 3 == 0, -1, next) < 0) next.nth++;
    assert_true(next.nth > 20);
    hr_idle_free(table);
    hr_table_release(table);
    free_arrays();
}

static void a_buffer_that_was_not_taken_is_not_kept(void **state) {
    (void)state;
    const size_t size = 4 << 20;
    hr_buffer_cache_begin();
    hr_buffer_cache_return(malloc(size));
    arm_fault((fault){FAULT_ALLOCATION, .nth = 1, .from_then_on = true});
    assert_null(hr_buffer_cache_take(size));
    hr_buffer_cache_end();
    disarm_fault();
}

int main(void) {
    for (int64_t i = 0; i <= CHUNKS; i++) starts[i] = i * CHUNK_ROWS + i % 2 * 3;
    for (int i = 0; i < ROWS; i++) weights[i] = i % 7 + (i < ROWS / 10 ? 20 : 0);
    const struct CMUnitTest tests[] = {
        TEST(in_the_tables_order_each_chunk_is_loaded_once_with_its_neighbours),
        TEST(a_shuffle_loads_chunks_once_a_window_and_holds_two_windows),
        TEST(the_next_window_is_loaded_early_only_for_an_idle_worker),
        TEST(a_rare_heavy_row_does_not_bring_more_windows_into_memory),
        TEST(a_failure_to_plan_a_load_is_not_counted_as_a_batch),
        TEST(a_preload_spares_the_next_epoch_its_first_loads),
        TEST(a_load_is_shared_out_and_released_with_its_last_chunk),
        TEST(a_large_buffer_is_kept_for_any_use_that_it_can_hold),
        TEST(a_buffer_that_was_not_taken_is_not_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
