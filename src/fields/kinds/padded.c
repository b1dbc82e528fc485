/* Lists that are padded to one length, with an optional mask. The child step writes the padding. */
#include "base/options.h"
#include "fields/kinds/list.h"
#include "fields/pad.h"

typedef struct padded_plan {
    hr_padding padding; /* without its value */
    size_t mask;        /* the mask's first node, or 0 */
} padded_plan;

static hr_status check(hr_given_field *field, hr_error *err) {
    const hr_field_options *options = &field->options;
    if (!options->padding && (options->mask || options->multiple_of || options->max_length ||
                              (options->flags & HR_FIELD_PAD_LEFT)))
        return hr_fail(err, HR_INVALID,
                       "mask, multiple_of, max_length and HR_FIELD_PAD_LEFT need padding");
    HR_TRY(hr_check_range("multiple_of", options->multiple_of, 0, INT32_MAX, err));
    return hr_check_range("max_length", options->max_length, 0, INT64_MAX, err);
}

/* A struct is left to its own kind, whose error gives better advice. */
static bool applies(const hr_arrow_type *from, const hr_request *request) {
    return request->options->padding && !request->is_padded && from->layout != HR_STRUCTS;
}

static hr_status plan(hr_planner *planner, hr_step *step, const hr_request *request,
                      hr_error *err) {
    const hr_field_options *options = request->options;
    if (!hr_holds_lists(step->from))
        return hr_fail(err, HR_DATA, "it holds no lists, so it cannot be padded");
    padded_plan *padded = step->plan;
    padded->padding = (hr_padding){
        .on_left = options->flags & HR_FIELD_PAD_LEFT,
        .multiple_of = options->multiple_of ? options->multiple_of : 1,
        .max_length = options->max_length ? options->max_length : INT64_MAX,
    };
    step->has_bitmap = false; /* a null list is all padding */
    HR_TRY(hr_list_plan(planner, step, request, true, err));
    if (!options->mask) return HR_OK;
    padded->mask = hr_schema_size(planner->schema);
    hr_schema_node lists = {.format = "+L", .n_buffers = 2, .n_children = 1, .is_padded = true};
    HR_TRY(hr_schema_add(planner->schema, options->mask, lists, err));
    return hr_schema_add(planner->schema, "item", hr_schema_node_of(HR_BOOL), err);
}

static hr_status write_offsets(hr_gatherer *self, size_t node, int64_t lists, int64_t width,
                               hr_error *err) {
    int64_t *offsets;
    self->nodes[node] = (hr_node){.length = lists};
    HR_TRY(hr_gather_offsets(self, node, lists, &offsets, err));
    for (int64_t i = 1; i <= lists; i++) offsets[i] = i * width;
    return HR_OK;
}

static hr_status write_mask(hr_gatherer *self, size_t node, const hr_runs *elements,
                            hr_error *err) {
    char *to;
    HR_TRY(hr_gather_begin_numbers(self, node, HR_BOOL, elements->total, &to, err));
    for (const hr_run *run = hr_runs_begin(elements); run != hr_runs_end(elements);
         to += run++->count)
        memset(to, run->kind == HR_DATA_RUN, (size_t)run->count);
    return hr_gather_end_numbers(self, node, HR_BOOL, err);
}

static hr_status gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                        hr_error *err) {
    const padded_plan *padded = step->plan;
    const hr_padding *padding = &padded->padding;
    int64_t longest = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        for (int64_t i = 0; i < run->count; i++) {
            int64_t length = hr_list_elements(step, run, i).count;
            if (length > longest) longest = length;
        }
    }
    int64_t width = hr_pad_width(padding, longest);
    hr_runs *elements = hr_gather_child_runs(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        for (int64_t i = 0; i < run->count; i++) {
            hr_run own = hr_list_elements(step, run, i);
            own.count = hr_pad_length(padding, own.count);
            hr_run rest = {.count = width - own.count, .kind = HR_PADDING_RUN};
            hr_runs_add(elements, padding->on_left ? rest : own);
            hr_runs_add(elements, padding->on_left ? own : rest);
        }
    }
    HR_TRY(hr_gather(self, step->children, elements, err));
    HR_TRY(write_offsets(self, step->node, runs->total, width, err));
    if (!padded->mask) return HR_OK;
    HR_TRY(write_offsets(self, padded->mask, runs->total, width, err));
    return write_mask(self, padded->mask + 1, elements, err);
}

const hr_field_kind hr_padded_kind = {
    .flags = HR_FIELD_PAD_LEFT,
    .check = check,
    .applies = applies,
    .plan = plan,
    .plan_size = sizeof(padded_plan),
    .gather = gather,
};
