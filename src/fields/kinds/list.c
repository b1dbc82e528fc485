/* Lists, maps and fixed-size lists, kept as they are. A child step gathers their elements. */
#include "fields/kinds/list.h"

static hr_status plan_elements(hr_planner *planner, hr_step *step, const hr_request *request,
                               bool is_padded, hr_error *err) {
    hr_request elements = {"item", request->path, request->options, .is_padded = is_padded};
    return hr_step_wrap(planner, step, &elements, err);
}

hr_status hr_list_plan(hr_planner *planner, hr_step *step, const hr_request *request,
                       bool is_padded, hr_error *err) {
    hr_schema_node lists = {
        .format = "+L", .n_buffers = 2, .n_children = 1, .is_padded = is_padded};
    lists.is_map = strcmp(step->from->format, "+m") == 0;
    HR_TRY(hr_schema_add(planner->schema, request->name, lists, err));
    return plan_elements(planner, step, request, is_padded, err);
}

static bool is_list(const hr_arrow_type *from, const hr_request *request) {
    (void)request;
    return hr_holds_lists(from);
}

static hr_status plan_lists(hr_planner *planner, hr_step *step, const hr_request *request,
                            hr_error *err) {
    if (request->is_padded)
        return hr_fail(err, HR_DATA,
                       "only its outermost lists can be padded, and the lists inside them have no "
                       "fixed size");
    step->has_bitmap = true;
    return hr_list_plan(planner, step, request, false, err);
}

static hr_status gather_lists(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                              hr_error *err) {
    int64_t *offsets;
    HR_TRY(hr_gather_offsets(self, step->node, runs->total, &offsets, err));
    int64_t *offset = offsets;
    hr_runs *elements = hr_gather_child_runs(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        for (int64_t i = 0; i < run->count; i++) {
            hr_runs_add(elements, hr_list_elements(step, run, i));
            *++offset = elements->total;
        }
    }
    return hr_gather(self, step->children, elements, err);
}

const hr_field_kind hr_list_kind = {.applies = is_list, .plan = plan_lists, .gather = gather_lists};

static bool is_fixed_list(const hr_arrow_type *from, const hr_request *request) {
    (void)request;
    return from->layout == HR_FIXED_LISTS;
}

static hr_status plan_fixed_lists(hr_planner *planner, hr_step *step, const hr_request *request,
                                  hr_error *err) {
    HR_TRY(hr_planner_add_fixed_lists(planner, request->name, step->from->width, err));
    return plan_elements(planner, step, request, request->is_padded, err);
}

static hr_status gather_fixed_lists(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                                    hr_error *err) {
    hr_runs *elements = hr_gather_child_runs(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_run inner = *run;
        elements->is_too_big |= __builtin_mul_overflow(run->count, step->from->width, &inner.count);
        if (elements->is_too_big) break;
        if (run->kind == HR_DATA_RUN) {
            inner.array = run->array->children[0];
            inner.start = hr_array_range(step->from, run->array, run->start).start;
        }
        hr_runs_add(elements, inner);
    }
    return hr_gather(self, step->children, elements, err);
}

const hr_field_kind hr_fixed_list_kind = {
    .applies = is_fixed_list,
    .plan = plan_fixed_lists,
    .gather = gather_fixed_lists,
};
