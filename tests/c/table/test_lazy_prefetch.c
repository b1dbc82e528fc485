/* Announcing the chunks of a lazy table to its reader. */
#include "faults.h"
#include "lazy_loader.h"

#include <stdio.h>
#include <string.h>

static delivery got;

/* What the prefetch callbacks have seen. They all run on the consumer's thread. */
static struct {
    hr_status (*read)(void *, const hr_read_request *, struct ArrowArray *, struct ArrowSchema *,
                      hr_error *);
    _Atomic uint64_t iterator;
    atomic_int announced[CHUNKS];
    int calls;
    int failing_call;
    int ends;
    hr_status readiness;
} prefetching;

static hr_status prefetch(void *context, uint64_t iterator, const int64_t *chunks, size_t n_chunks,
                          hr_error *err) {
    (void)context;
    if (prefetching.calls++ == 0) prefetching.iterator = iterator;
    assert_int_equal(n_chunks == 0, prefetching.calls == 1);
    if (prefetching.calls == prefetching.failing_call) {
        snprintf(err->message, sizeof err->message, "the queue is full");
        return HR_SYSTEM;
    }
    for (size_t i = 0; i < n_chunks; i++) prefetching.announced[chunks[i]]++;
    return HR_OK;
}

static hr_status poll_prefetch(void *context, uint64_t iterator, int64_t chunk, hr_error *err) {
    (void)context, (void)iterator, (void)err;
    assert_int_equal(prefetching.announced[chunk], 1);
    return prefetching.readiness;
}

static void end_prefetch(void *context, uint64_t iterator) {
    (void)context;
    assert_int_equal(iterator, prefetching.iterator);
    prefetching.ends++;
}

static hr_status read_announced(void *context, const hr_read_request *request,
                                struct ArrowArray *array, struct ArrowSchema *schema,
                                hr_error *err) {
    seen.bad_requests += !request->iterator || request->iterator != prefetching.iterator;
    for (size_t i = 0; i < request->n_chunks; i++)
        seen.bad_requests += prefetching.announced[request->chunks[i]] != 1;
    return prefetching.read(context, request, array, schema, err);
}

static hr_table_reader prefetching_reader(int64_t load_rows) {
    hr_table_reader reader = new_reader(load_rows);
    memset(&prefetching, 0, sizeof prefetching);
    prefetching.read = reader.read;
    reader.read = read_announced;
    reader.prefetch = prefetch;
    reader.poll_prefetch = poll_prefetch;
    reader.end_prefetch = end_prefetch;
    reader.prefetch_rows = ROWS / 2;
    return reader;
}

static void chunks_are_announced_in_groups_far_ahead_but_not_loaded_earlier(void **state) {
    (void)state;
    for (int choice = 0; choice < 16; choice++) {
        hr_loader_options options = {.flags = HR_THREADS | (choice & 1 ? HR_SHUFFLE : 0),
                                     .workers = choice & 2};
        int64_t load_rows = choice & 8 ? 4 * CHUNK_ROWS : 0;
        hr_loader *loader;
        hr_error err;
        expect_ok(open_loader(prefetching_reader(load_rows), options, &loader, &err), &err);
        prefetching.readiness = choice & 4 ? HR_TIMEOUT : HR_OK;
        take_epoch(loader, &got);
        expect_each_row_once(&got);
        expect_each_chunk_read_once();
        assert_int_equal(prefetching.ends, 1);
        if (!load_rows) assert_in_range(prefetching.calls, 3, 14);
        if (!load_rows && !(choice & 1)) assert_in_range(seen.most_rows, 1, 12 * CHUNK_ROWS);
        close_loader(loader);
    }
}

static void a_failed_announcement_is_reported_and_loses_no_row(void **state) {
    (void)state;
    hr_loader *loader;
    hr_error err;
    expect_ok(open_loader(prefetching_reader(0), (hr_loader_options){0}, &loader, &err), &err);
    prefetching.failing_call = 3;
    take_epoch(loader, &got);
    expect_each_row_once(&got);
    assert_int_equal(got.failures, 1);
    assert_non_null(strstr(got.error.message, "the queue is full"));
    close_loader(loader);
}

static void prefetching_ends_once_whichever_allocation_fails(void **state) {
    (void)state;
    for (fault next = {.kind = FAULT_ALLOCATION, .nth = 1};; next.nth++) {
        hr_loader *loader;
        hr_iter *iter;
        hr_batch *batch = NULL;
        hr_error err;
        expect_ok(open_loader(prefetching_reader(0), (hr_loader_options){0}, &loader, &err), &err);
        arm_fault(next);
        hr_status status = hr_loader_iter(loader, &iter, NULL);
        if (status == HR_OK) status = hr_iter_next(iter, 30000, &batch, NULL);
        bool has_failed = disarm_fault();
        assert_true(status == HR_OK || (has_failed && status == HR_NO_MEMORY));
        hr_batch_release(batch);
        hr_iter_release(iter);
        assert_int_equal(prefetching.ends, prefetching.calls > 0);
        close_loader(loader);
        if (!has_failed) break;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(chunks_are_announced_in_groups_far_ahead_but_not_loaded_earlier),
        TEST(a_failed_announcement_is_reported_and_loses_no_row),
        TEST(prefetching_ends_once_whichever_allocation_fails),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
