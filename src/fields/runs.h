/* Runs: which elements of which arrays make up one node of a batch, in order.
 *
 * Each row of a batch begins as a run of one element of its chunk. A step turns its own runs into
 * runs for its children, and a step without children copies each run at once. */
#ifndef HR_FIELDS_RUNS_H
#define HR_FIELDS_RUNS_H

#include "base/bytes.h"
#include "table/array.h"

typedef enum hr_run_kind {
    HR_DATA_RUN,
    HR_NULL_RUN,
    HR_PADDING_RUN,
} hr_run_kind;

typedef struct hr_run {
    const hr_array *array; /* only in a run of data */
    int64_t start;
    int64_t count;
    int32_t position; /* of its row, in the task */
    hr_run_kind kind;
} hr_run;

/* A zeroed one is empty. */
typedef struct hr_runs {
    hr_bytes list;
    int64_t total;   /* the sum of their counts */
    bool is_too_big; /* memory ran out, so some runs are missing */
} hr_runs;

static inline const hr_run *hr_runs_begin(const hr_runs *runs) {
    return (const hr_run *)runs->list.data;
}

static inline const hr_run *hr_runs_end(const hr_runs *runs) {
    return runs->list.size ? (const hr_run *)(runs->list.data + runs->list.size)
                           : hr_runs_begin(runs);
}

static inline hr_runs *hr_runs_clear(hr_runs *runs) {
    runs->list.size = 0;
    runs->total = 0;
    runs->is_too_big = false;
    return runs;
}

/* Callers test is_too_big once, after they have added their last run. */
static inline void hr_runs_add(hr_runs *runs, hr_run run) {
    hr_bytes *list = &runs->list;
    if (run.count == 0) return;
    hr_run *room;
    if (run.count > (INT64_C(1) << 56) - runs->total) {
        room = NULL;
    } else if (list->capacity - list->size >= sizeof run) {
        room = (hr_run *)(list->data + list->size);
        list->size += sizeof run;
    } else {
        room = hr_bytes_extend(list, sizeof run);
    }
    runs->is_too_big |= !room;
    if (!room) return;
    *room = run;
    runs->total += run.count;
}

/* Shuffled rows miss the cache. This prefetches the values, indices or offsets of a later run, so
 * that the misses overlap. It must be inlined, or compilers find that it has no effect and drop it.
 */
__attribute__((always_inline)) static inline void
hr_runs_prefetch(const hr_runs *runs, const hr_run *run, const hr_arrow_type *type) {
    enum {
        AHEAD = 12,
        LINE = 64,
        MOST = 8 * LINE, /* beyond this, the hardware prefetches by itself */
    };
    if (hr_runs_end(runs) - run <= AHEAD || (run += AHEAD)->kind != HR_DATA_RUN ||
        type->layout == HR_FIXED_LISTS || type->width == 0)
        return;
    const char *start = hr_array_at(type, run->array, 1, run->start);
    int64_t size = run->count * type->width;
    for (int64_t at = 0; at < size && at < MOST; at += LINE) __builtin_prefetch(start + at);
    __builtin_prefetch(start + size - 1);
}

/* Splits the runs so that no run of data contains a null. Returns `runs` itself if none can, or
 * else `pieces`. */
const hr_runs *hr_runs_without_nulls(const hr_runs *runs, const hr_arrow_type *type,
                                     hr_runs *pieces);

#endif
