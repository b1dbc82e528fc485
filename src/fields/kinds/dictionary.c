/* A dictionary column. The step looks up the indices, and its child writes the nodes. */
#include "fields/kind.h"

#include <inttypes.h>

static bool applies(const hr_arrow_type *from, const hr_request *request) {
    (void)request;
    return from->layout == HR_DICTIONARY;
}

static hr_status plan(hr_planner *planner, hr_step *step, const hr_request *request,
                      hr_error *err) {
    hr_request values = *request;
    values.is_dictionary = true;
    step->has_bitmap = false;
    return hr_step_wrap(planner, step, &values, err);
}

static hr_status gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                        hr_error *err) {
    hr_runs *values = hr_gather_child_runs(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        if (run->kind != HR_DATA_RUN) hr_runs_add(values, *run);
        for (int64_t i = 0; run->kind == HR_DATA_RUN && i < run->count; i++) {
            const hr_array *dictionary = run->array->dictionary;
            int64_t index = hr_array_index(step->from, run->array, run->start + i);
            if (index < 0 || index >= dictionary->length)
                return hr_gather_blame(self, step->path, run,
                                       hr_fail(err, HR_DATA,
                                               "its index %" PRId64
                                               " is not in a dictionary of %" PRId64,
                                               index, dictionary->length));
            hr_runs_add(values, (hr_run){dictionary, index, 1, run->position, HR_DATA_RUN});
        }
    }
    return hr_gather(self, step->children, values, err);
}

const hr_field_kind hr_dictionary_kind = {
    .flags = HR_FIELD_DECODE,
    .applies = applies,
    .plan = plan,
    .gather = gather,
};
