#include "base/copy.h"

#include "base/cpu.h"

#include <string.h>

enum {
    ROWS_AHEAD = 16,
};

static void copy_plain(void *to, const void *from, size_t size) {
    memcpy(to, from, size);
}

hr_copy_fn *hr_copier(size_t total) {
#ifdef __x86_64__
    if (total >= HR_BEYOND_CACHE && hr_cpu_has_avx2()) return hr_copy_streaming_avx2;
#endif
    (void)total;
    return copy_plain;
}

void hr_drain_plain(void *to, void *from, size_t size) {
    memcpy(to, from, size);
    memset(from, 0, size);
}

hr_drain_fn *hr_drainer(size_t total) {
#ifdef __x86_64__
    if (hr_copier(total) == hr_copy_streaming_avx2) return hr_drain_streaming_avx2;
#endif
    (void)total;
    return hr_drain_plain;
}

void hr_copy_fence(void) {
#ifdef __x86_64__
    __builtin_ia32_sfence();
#endif
}

size_t hr_strided_size(const hr_strided *array) {
    size_t size = array->item_size;
    for (int d = 0; d < array->ndim; d++) size *= (size_t)array->shape[d];
    return size;
}

/* An array seen as contiguous runs of `run` bytes. The dimensions before `end` index the runs. */
typedef struct runs {
    const hr_strided *array;
    size_t run;
    int end;
    hr_copy_fn *copy;
} runs;

static runs find_runs(const hr_strided *array, int first, hr_copy_fn *copy) {
    runs found = {array, array->item_size, array->ndim, copy};
    for (int d = array->ndim - 1; d >= first && d < HR_MAX_DIMS; d--) {
        if (array->shape[d] != 1 && array->strides[d] != (int64_t)found.run) break;
        found.run *= (size_t)array->shape[d];
        found.end = d;
    }
    return found;
}

/* Inlined with a constant size, the memcpy becomes one move. */
static inline void copy_items(char *to, const char *from, int64_t count, int64_t stride,
                              size_t size) {
    for (int64_t i = 0; i < count; i++) memcpy(to + (size_t)i * size, from + i * stride, size);
}

static char *copy_line(char *to, const char *from, int64_t count, int64_t stride,
                       const runs *layout) {
    switch (layout->run) {
    case 1: copy_items(to, from, count, stride, 1); break;
    case 2: copy_items(to, from, count, stride, 2); break;
    case 4: copy_items(to, from, count, stride, 4); break;
    case 8: copy_items(to, from, count, stride, 8); break;
    default:
        for (int64_t i = 0; i < count; i++)
            layout->copy(to + (size_t)i * layout->run, from + i * stride, layout->run);
    }
    return to + (size_t)count * layout->run;
}

/* Copies dimension `d` and all later dimensions. Returns the end of the copy. */
static char *copy_from(char *to, const char *from, int d, const runs *layout) {
    if (d == layout->end) return copy_line(to, from, 1, 0, layout);
    int64_t count = layout->array->shape[d];
    int64_t stride = layout->array->strides[d];
    if (d == layout->end - 1) return copy_line(to, from, count, stride, layout);
    for (int64_t i = 0; i < count; i++) to = copy_from(to, from + i * stride, d + 1, layout);
    return to;
}

void hr_copy_strided(void *to, const hr_strided *array, hr_copy_fn *copy) {
    if (hr_strided_size(array) == 0) return;
    runs layout = find_runs(array, 0, copy);
    copy_from(to, array->data, 0, &layout);
}

void hr_copy_rows(void *to, const hr_strided *array, const int64_t *rows, size_t count) {
    size_t size = hr_strided_size(array);
    if (size == 0) return;
    runs layout = find_runs(array, 1, hr_copier(size / (size_t)array->shape[0] * count));
    int64_t stride = array->strides[0];
    char *end = to;
    for (size_t i = 0; i < count; i++) {
        if (i + ROWS_AHEAD < count) {
            const char *ahead = array->data + rows[i + ROWS_AHEAD] * stride;
            __builtin_prefetch(ahead);
            __builtin_prefetch(ahead + layout.run - 1);
        }
        end = copy_from(end, array->data + rows[i] * stride, 1, &layout);
    }
}
