/* Chunk loads, with a source that can read a row only while its chunk is resident, and a plan that
 * keeps a window of two chunks. */
#include "support.h"

#include "loader/iter.h"

#include <stdlib.h>

enum {
    CHUNKS = 6,
    CHUNK_ROWS = 12,
    BATCH_ROWS = 8, /* so that some batches need two chunks */
    ROWS = CHUNKS * CHUNK_ROWS,
    WINDOW = 2,
};

static struct {
    int64_t *resident[CHUNKS]; /* not atomic: the engine must order the accesses */
    atomic_int n_resident;
    atomic_int most_resident;
    atomic_int filled;
    atomic_bool may_load;
    int64_t damaged;
} table;

static hr_status open_table(hr_source *source, const hr_identity *worker, void **state,
                            hr_error *err) {
    (void)worker;
    (void)err;
    *state = source;
    return HR_OK;
}

static hr_status load(void *state, const hr_task *task, hr_error *err) {
    (void)state;
    while (!table.may_load) sleep_ms(1);
    if (task->chunk == table.damaged)
        return hr_fail(err, HR_DATA, "chunk %d is damaged", (int)task->chunk);
    int64_t *values = malloc(CHUNK_ROWS * sizeof *values);
    if (!values) return hr_fail_memory(err, "a chunk");
    for (int64_t i = 0; i < CHUNK_ROWS; i++) values[i] = 100 * (task->chunk * CHUNK_ROWS + i);
    table.resident[task->chunk] = values;
    int now = ++table.n_resident;
    if (now > table.most_resident) table.most_resident = now;
    return HR_OK;
}

static hr_status fill(void *state, const hr_task *task, hr_writer *writer, hr_error *err) {
    (void)state;
    int64_t values[BATCH_ROWS];
    for (int i = 0; i < BATCH_ROWS; i++) {
        int64_t row = hr_task_numbers(task, HR_ROWS)[i];
        const int64_t *chunk = table.resident[row / CHUNK_ROWS];
        if (!chunk) return hr_fail(err, HR_INVALID, "row %d is not resident", (int)row);
        values[i] = chunk[row % CHUNK_ROWS];
    }
    writer->outcome.rows = BATCH_ROWS;
    table.filled++;
    return hr_writer_put(writer, values, sizeof values, &writer->outcome.root, err);
}

static void do_nothing(void *state) {
    (void)state;
}

static void keep_source(hr_source *source) {
    (void)source;
}

static const hr_source_ops source_ops = {
    .open = open_table, .fill = fill, .load = load, .close = do_nothing, .destroy = keep_source};
static hr_source source;

static struct {
    hr_plan plan;
    int64_t next_row;
    int64_t loaded;
    int64_t evicted;
} plan;

static hr_status next(hr_plan *self, hr_task *task, hr_error *err) {
    (void)self;
    if (plan.loaded < CHUNKS && plan.loaded < plan.evicted + WINDOW) {
        task->kind = HR_TASK_LOAD;
        task->chunk = plan.loaded++;
        return HR_OK;
    }
    if (plan.next_row == ROWS) return HR_END;
    int64_t needs[] = {plan.next_row / CHUNK_ROWS, (plan.next_row + BATCH_ROWS - 1) / CHUNK_ROWS};
    if (needs[1] >= plan.loaded) return HR_TIMEOUT;
    int64_t *indices = hr_task_add_rows(task, BATCH_ROWS);
    for (int i = 0; i < BATCH_ROWS; i++) indices[i] = plan.next_row++;
    return hr_bytes_append(&task->parts[HR_NEEDS], needs, sizeof needs, err);
}

static void evict_before(int64_t chunk) {
    for (; plan.evicted < chunk; plan.evicted++) {
        table.n_resident -= table.resident[plan.evicted] != NULL;
        free(table.resident[plan.evicted]);
        table.resident[plan.evicted] = NULL;
    }
}

static void delivered(hr_plan *self, const hr_task *task, hr_status status) {
    (void)self;
    (void)status;
    evict_before((task->sequence + 1) * BATCH_ROWS / CHUNK_ROWS);
}

static void destroy_plan(hr_plan *self) {
    (void)self;
    evict_before(CHUNKS);
}

static hr_status start(hr_launcher launcher, int workers, hr_iter **iter, hr_error *err) {
    static const hr_plan_ops plan_ops = {
        .next = next, .delivered = delivered, .destroy = destroy_plan};
    source = (hr_source){.ops = &source_ops, .refs = 1};
    plan.plan.ops = &plan_ops;
    plan.next_row = plan.loaded = plan.evicted = 0;
    table.most_resident = table.filled = 0;
    hr_pool_options options = {launcher, .workers = workers, .prefetch = 2, .stall_ms = 60000};
    hr_resources *resources;
    hr_pool *pool;
    HR_TRY(hr_resources_new(&resources, err));
    hr_status status = hr_pool_new(&source, resources, &options, &pool, err);
    if (status == HR_OK)
        status = hr_iter_new(pool, &plan.plan, &(hr_iter_options){.ordered = true}, iter, err);
    hr_pool_release(pool, false);
    hr_resources_release(resources);
    return status;
}

/* Returns how many batches failed; the others must be right. */
static int take_all(hr_iter *iter) {
    int failures = 0;
    hr_job *job;
    for (int64_t row = 0; row < ROWS; row += BATCH_ROWS) {
        assert_int_equal(hr_iter_wait(iter, 30000, &job, NULL), HR_OK);
        if (job->status == HR_OK) {
            const char *root = job->slab->memory.base + hr_outcome_of(job->slab)->root.offset;
            for (int64_t i = 0; i < BATCH_ROWS; i++)
                assert_int_equal(((const int64_t *)root)[i], 100 * (row + i));
        } else {
            assert_string_equal(hr_bytes_text(&job->report), "chunk 2 is damaged");
            failures++;
        }
        hr_iter_advance(iter, job);
    }
    assert_int_equal(hr_iter_wait(iter, 30000, &job, NULL), HR_END);
    hr_iter_release(iter);
    return failures;
}

static void batches_come_from_a_bounded_window_of_chunks(void **state) {
    (void)state;
    table.damaged = -1;
    table.may_load = true;
    for (int workers = 0; workers <= 4; workers++) {
        hr_iter *iter = NULL;
        hr_launcher launcher = workers ? hr_thread_launcher : hr_inline_launcher;
        assert_int_equal(start(launcher, workers, &iter, NULL), HR_OK);
        assert_int_equal(take_all(iter), 0);
        assert_in_range(table.most_resident, 1, WINDOW);
    }
}

static void a_finished_load_releases_its_batches_without_the_consumer(void **state) {
    (void)state;
    table.damaged = -1;
    table.may_load = false;
    hr_iter *iter = NULL;
    assert_int_equal(start(hr_thread_launcher, 3, &iter, NULL), HR_OK);
    sleep_ms(30);
    assert_int_equal(table.filled, 0);
    table.may_load = true;
    for (int waited = 0; table.filled < 3 && waited < 20000; waited++) sleep_ms(1);
    assert_int_equal(table.filled, WINDOW * CHUNK_ROWS / BATCH_ROWS);
    assert_int_equal(take_all(iter), 0);
}

static void a_failed_load_fails_just_the_batches_that_need_it(void **state) {
    (void)state;
    table.damaged = 2;
    table.may_load = true;
    hr_iter *iter = NULL;
    assert_int_equal(start(hr_thread_launcher, 2, &iter, NULL), HR_OK);
    assert_int_equal(take_all(iter), 2);
}

static void processes_cannot_load_chunks(void **state) {
    (void)state;
    hr_iter *iter;
    hr_error err;
    assert_int_equal(start(hr_fork_launcher, 2, &iter, &err), HR_INVALID);
    expect_text(err.message, "needs threads");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(batches_come_from_a_bounded_window_of_chunks),
        TEST(a_finished_load_releases_its_batches_without_the_consumer),
        TEST(a_failed_load_fails_just_the_batches_that_need_it),
        TEST(processes_cannot_load_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
