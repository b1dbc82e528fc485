#include "support.h"

#include "base/random.h"
#include "os/clock.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

statistics *shared;
heard events;

static int descriptors_before;

static int32_t width_of(const rows *description) {
    return description->width ? description->width : 3;
}

static uint32_t word(int64_t index, int32_t position) {
    return (uint32_t)hr_random((uint64_t)index, (uint64_t)position);
}

static size_t text_of(int64_t index, char text[32]) {
    return index % 5 == 0 ? 0 : (size_t)snprintf(text, 32, "row %" PRId64, index);
}

static hr_status open_rows(void *context, const hr_worker_info *worker, void **state,
                           hr_error *err) {
    (void)err;
    *state = context;
    shared->pids[worker->id] = getpid();
    shared->opens++;
    return HR_OK;
}

static hr_status read_row(void *state, int64_t index, hr_row *row, hr_error *err) {
    const rows *description = state;
    shared->reads++;
    char text[32];
    hr_status status = hr_row_append(row, TEXT_COLUMN, text, text_of(index, text), err);
    *(int64_t *)hr_row_values(row, INDEX_COLUMN) = index;
    if (status == HR_OK && description->mischief) status = description->mischief(index, err);
    uint32_t *words = hr_row_values(row, WORDS_COLUMN);
    for (int32_t i = 0; i < width_of(description); i++) words[i] = word(index, i);
    return status;
}

static void close_rows(void *state) {
    (void)state;
    shared->closes++;
}

static void destroy_rows(void *context) {
    (void)context;
    shared->destroys++;
}

hr_status make_source(const rows *description, hr_source **out, hr_error *err) {
    hr_column columns[] = {
        {"index", HR_INT64, 0},
        {"words", HR_UINT32, width_of(description)},
        {"text", HR_UTF8, 0},
    };
    hr_callbacks callbacks = {
        .struct_size = sizeof callbacks,
        .rows = description->count,
        .columns = columns,
        .n_columns = 3,
        .context = (void *)description,
        .open = open_rows,
        .read = read_row,
        .close = close_rows,
        .destroy = destroy_rows,
    };
    return hr_source_from_callbacks(&callbacks, out, err);
}

static void hear(void *context, const hr_event *event) {
    (void)context;
    events.recovered += event->kind == HR_EVENT_RECOVERED;
    events.stalled += event->kind == HR_EVENT_STALLED;
    events.skipped += event->kind == HR_EVENT_SKIPPED;
    events.uneven += event->kind == HR_EVENT_UNEVEN;
    events.last_index = event->index;
    snprintf(events.last_message, sizeof events.last_message, "%s", event->message);
}

void expect_ok(hr_status status, const hr_error *err) {
    if (status != HR_OK) fail_msg("status %d: %s", status, err->message);
}

hr_loader *new_loader(const rows *description, hr_loader_options options) {
    options.struct_size = sizeof options;
    options.on_event = hear;
    hr_error err;
    hr_source *source;
    hr_loader *loader;
    expect_ok(make_source(description, &source, &err), &err);
    expect_ok(hr_loader_new(source, &options, &loader, &err), &err);
    hr_source_release(source);
    return loader;
}

hr_iter *new_iter(hr_loader *loader) {
    hr_error err;
    hr_iter *iter;
    expect_ok(hr_loader_iter(loader, &iter, &err), &err);
    return iter;
}

hr_batch *next_batch(hr_iter *iter) {
    hr_error err;
    hr_batch *batch;
    hr_status status = hr_iter_next(iter, 30000, &batch, &err);
    if (status != HR_END) expect_ok(status, &err);
    return batch;
}

const int64_t *check_batch(const rows *description, const hr_batch *batch) {
    const int64_t *indices = hr_batch_values(batch, INDEX_COLUMN);
    const uint32_t *words = hr_batch_values(batch, WORDS_COLUMN);
    const char *texts = hr_batch_values(batch, TEXT_COLUMN);
    const int64_t *offsets = hr_batch_offsets(batch, TEXT_COLUMN);
    assert_true(hr_batch_rows(batch) > 0);
    for (int64_t row = 0; row < hr_batch_rows(batch); row++) {
        assert_in_range(indices[row], 0, description->count - 1);
        for (int32_t i = 0; i < width_of(description); i++)
            if (*words++ != word(indices[row], i)) fail_msg("row %" PRId64, indices[row]);
        char text[32];
        size_t length = text_of(indices[row], text);
        assert_int_equal(offsets[row + 1] - offsets[row], length);
        if (length) assert_memory_equal(texts + offsets[row], text, length);
    }
    return indices;
}

int64_t drain(const rows *description, hr_iter *iter, int64_t *seen) {
    int64_t count = 0;
    for (hr_batch *batch; (batch = next_batch(iter)); hr_batch_release(batch)) {
        const int64_t *indices = check_batch(description, batch);
        assert_true(count + hr_batch_rows(batch) <= description->count);
        for (int64_t row = 0; row < hr_batch_rows(batch); row++) seen[count++] = indices[row];
    }
    return count;
}

void expect_epoch_in_sequence(const rows *description, hr_loader *loader) {
    int64_t *seen = test_calloc((size_t)description->count + 1, sizeof *seen);
    hr_iter *iter = new_iter(loader);
    assert_int_equal(drain(description, iter, seen), description->count);
    for (int64_t i = 0; i < description->count; i++) assert_int_equal(seen[i], i);
    hr_iter_release(iter);
    test_free(seen);
}

void expect_text(const char *text, const char *part) {
    if (!strstr(text, part)) fail_msg("\"%s\" is not in \"%s\"", part, text);
}

/* Chi-squared, which for even counts is about the number of cells, give or take sqrt(2 cells). */
void expect_even(const int *counts, int64_t cells) {
    double expected = 0;
    for (int64_t i = 0; i < cells; i++) expected += counts[i] / (double)cells;
    double excess = -(double)(cells - 1);
    for (int64_t i = 0; i < cells; i++)
        excess += (counts[i] - expected) * (counts[i] - expected) / expected;
    if (!(excess * excess <= 25 * 2 * (double)cells)) fail_msg("%f over %" PRId64, excess, cells);
}

void sleep_ms(int milliseconds) {
    hr_os_sleep_us((int64_t)milliseconds * 1000);
}

int count_descriptors(void) {
    DIR *directory = opendir("/proc/self/fd");
    if (!directory) abort();
    int count = 0;
    while (readdir(directory)) count++;
    closedir(directory);
    return count;
}

int count_shared_mappings(void) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) abort();
    int count = 0;
    for (char line[1024]; fgets(line, sizeof line, maps);)
        count += strstr(line, "memfd:headrace") || strstr(line, "/shm/headrace-");
    fclose(maps);
    return count;
}

int set_up(void **state) {
    (void)state;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    events = (heard){0};
    descriptors_before = count_descriptors();
    return shared == MAP_FAILED ? -1 : 0;
}

void expect_nothing_left(void) {
    assert_int_equal(count_descriptors(), descriptors_before);
    assert_int_equal(count_shared_mappings(), 0);
    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

int tear_down(void **state) {
    (void)state;
    expect_nothing_left();
    return munmap(shared, sizeof *shared);
}
