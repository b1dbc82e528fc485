/* Lists, maps and fixed-size lists, kept as they are. A child step gathers their elements. */
#include "fields/kinds/list.h"

#include <inttypes.h>

static hr_status plan_elements(hr_planner *planner, hr_step *step, const hr_request *request,
                               hr_error *err) {
    hr_request elements = {"item", request->path, request->options,
                           .is_padded = request->is_padded};
    return hr_step_wrap(planner, step, &elements, err);
}

static bool is_list(const hr_arrow_type *from, const hr_request *request) {
    (void)request;
    return hr_holds_lists(from);
}

static hr_status plan_lists(hr_planner *planner, hr_step *step, const hr_request *request,
                            hr_error *err) {
    hr_schema_node lists = {.format = "+L", .n_buffers = 2, .n_children = 1};
    lists.is_map = strcmp(step->from->format, "+m") == 0;
    step->has_bitmap = true;
    HR_TRY(hr_schema_add(planner->schema, request->name, lists, err));
    return plan_elements(planner, step, request, err);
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
            hr_runs_add(elements, hr_list_elements(step->from, run, i));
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
    return plan_elements(planner, step, request, err);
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

hr_status hr_list_add_even(hr_planner *planner, const char *name, hr_error *err) {
    hr_schema_node lists = {.format = "+L", .n_buffers = 2, .n_children = 1, .is_padded = true};
    return hr_schema_add(planner->schema, name, lists, err);
}

hr_status hr_list_write_even(hr_gatherer *self, size_t node, int64_t lists, int64_t width,
                             hr_error *err) {
    int64_t *offsets;
    self->nodes[node].length = lists;
    HR_TRY(hr_gather_offsets(self, node, lists, &offsets, err));
    for (int64_t i = 1; i <= lists; i++) offsets[i] = i * width;
    return HR_OK;
}

hr_status hr_fail_uneven(int64_t length, int64_t usual, hr_error *err) {
    return hr_fail(err, HR_DATA,
                   "it has a list of length %" PRId64 " where others have %" PRId64
                   "; rows may differ only along the axis that is padded",
                   length, usual);
}

/* Lists inside padded ones are further axes of the array, so in a batch they need one length. */
static bool is_inside_padding(const hr_arrow_type *from, const hr_request *request) {
    return request->is_padded && hr_holds_lists(from);
}

static hr_status plan_even_lists(hr_planner *planner, hr_step *step, const hr_request *request,
                                 hr_error *err) {
    HR_TRY(hr_list_add_even(planner, request->name, err));
    return plan_elements(planner, step, request, err);
}

static hr_status add_even_elements(const hr_arrow_type *type, const hr_run *run, int64_t width,
                                   hr_runs *elements, hr_error *err) {
    hr_run joined = {.position = run->position, .kind = run->kind};
    if (run->kind != HR_DATA_RUN && __builtin_mul_overflow(run->count, width, &joined.count))
        return hr_fail_memory(err, "a batch");
    for (int64_t i = 0; run->kind == HR_DATA_RUN && i < run->count; i++) {
        hr_run own = hr_list_elements(type, run, i);
        if (own.count != width) return hr_fail_uneven(own.count, width, err);
        if (i > 0 && own.start == joined.start + joined.count) {
            joined.count += width;
        } else {
            hr_runs_add(elements, joined);
            joined = own;
        }
    }
    hr_runs_add(elements, joined);
    return HR_OK;
}

static hr_status gather_even_lists(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                                   hr_error *err) {
    hr_usual_length usual = {0};
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++)
        if (run->kind == HR_DATA_RUN)
            hr_usual_length_add(&usual, hr_list_elements(step->from, run, 0).count);
    hr_runs *elements = hr_gather_child_runs(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_status status = add_even_elements(step->from, run, usual.length, elements, err);
        if (status != HR_OK) return hr_gather_blame(self, step->path, run, status);
    }
    HR_TRY(hr_gather(self, step->children, elements, err));
    return hr_list_write_even(self, step->node, runs->total, usual.length, err);
}

const hr_field_kind hr_even_list_kind = {
    .applies = is_inside_padding,
    .plan = plan_even_lists,
    .gather = gather_even_lists,
};
