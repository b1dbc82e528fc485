#include "fields/runs.h"

static bool may_have_nulls(const hr_run *run, const hr_arrow_type *type) {
    return run->kind == HR_DATA_RUN && hr_array_has_nulls(type, run->array);
}

static void split(hr_run run, const hr_arrow_type *type, hr_runs *pieces) {
    for (int64_t end = run.start + run.count; run.start < end; run.start += run.count) {
        bool is_null = hr_array_is_null(type, run.array, run.start);
        run.kind = is_null ? HR_NULL_RUN : HR_DATA_RUN;
        run.count = type->layout == HR_NULLS ? end - run.start : 1;
        while (run.start + run.count < end &&
               hr_array_is_null(type, run.array, run.start + run.count) == is_null)
            run.count++;
        hr_runs_add(pieces, run);
    }
}

const hr_runs *hr_runs_without_nulls(const hr_runs *runs, const hr_arrow_type *type,
                                     hr_runs *pieces) {
    const hr_run *run = hr_runs_begin(runs);
    while (run != hr_runs_end(runs) && !may_have_nulls(run, type)) run++;
    if (run == hr_runs_end(runs) || runs->is_too_big) return runs;
    hr_runs_clear(pieces);
    for (run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        if (may_have_nulls(run, type))
            split(*run, type, pieces);
        else
            hr_runs_add(pieces, *run);
    }
    return pieces;
}
