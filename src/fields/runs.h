/* Runs: which elements of which arrays make up one field of a batch, in order.
 *
 * A batch's rows are runs of one element of their chunks. Each step turns its own runs into its
 * children's, and at the leaves a run is one copy. */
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
    const hr_array *array; /* of data */
    int64_t start;
    int64_t count;
    int32_t position; /* of its row, in the task */
    hr_run_kind kind;
} hr_run;

/* A zeroed one is empty. */
typedef struct hr_runs {
    hr_bytes list;
    int64_t total;   /* of their counts */
    bool is_too_big; /* for memory, so that some are missing */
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

/* Callers test is_too_big once, after their last. */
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

/* Shuffled rows miss the cache. This asks for the values, indices or offsets of a later run, so
 * that the misses overlap. Were it not inlined, compilers would find that it does nothing, and drop
 * it. */
__attribute__((always_inline)) static inline void
hr_runs_prefetch(const hr_runs *runs, const hr_run *run, const hr_arrow_type *type) {
    enum {
        AHEAD = 12,
        LINE = 64,
        MOST = 8 * LINE, /* then the hardware has caught on */
    };
    if (hr_runs_end(runs) - run <= AHEAD || (run += AHEAD)->kind != HR_DATA_RUN ||
        type->layout == HR_FIXED_LISTS || type->width == 0)
        return;
    const char *start = hr_array_at(type, run->array, 1, run->start);
    int64_t size = run->count * type->width;
    for (int64_t at = 0; at < size && at < MOST; at += LINE) __builtin_prefetch(start + at);
    __builtin_prefetch(start + size - 1);
}

/* Runs of the same elements, in which no run of data has a null: `runs` itself, or else `spare`. */
const hr_runs *hr_runs_without_nulls(const hr_runs *runs, const hr_arrow_type *type,
                                     hr_runs *spare);

#endif
