/* Lists that are padded to one length along one axis, with an optional mask and lengths. The step
 * writes the nodes of the lists down to that axis. Its child writes their elements and the padding.
 */
#include "base/options.h"
#include "fields/kinds/list.h"
#include "fields/pad.h"

#include <inttypes.h>

typedef struct padded_plan {
    hr_padding padding; /* without its value */
    size_t axis;
    size_t mask;    /* the mask's first node, or 0 */
    size_t lengths; /* their node, or 0 */
} padded_plan;

static hr_status check(hr_given_field *field, hr_error *err) {
    const hr_field_options *options = &field->options;
    if (!options->padding &&
        (options->mask || options->lengths || options->pad_axis || options->multiple_of ||
         options->max_length || (options->flags & HR_FIELD_PAD_LEFT)))
        return hr_fail(err, HR_INVALID,
                       "mask, lengths, pad_axis, multiple_of, max_length and HR_FIELD_PAD_LEFT "
                       "need padding");
    HR_TRY(hr_check_range("multiple_of", options->multiple_of, 0, INT32_MAX, err));
    return hr_check_range("max_length", options->max_length, 0, INT64_MAX, err);
}

/* A struct is left to its own kind, whose error gives better advice. */
static bool applies(const hr_arrow_type *from, const hr_request *request) {
    return request->options->padding && !request->is_padded && from->layout != HR_STRUCTS;
}

static hr_status find_axis(const hr_arrow_type *type, int64_t given, size_t *axis, hr_error *err) {
    int64_t axes = 0;
    for (; hr_holds_lists(type); type = type->children) axes++;
    if (axes == 0) return hr_fail(err, HR_DATA, "it holds no lists, so it cannot be padded");
    if (given < -axes || given >= axes)
        return hr_fail(err, HR_DATA,
                       "it has no axis %" PRId64 " to pad: those of one row are 0 to %" PRId64,
                       given, axes - 1);
    *axis = (size_t)(given < 0 ? given + axes : given);
    if (*axis < HR_MAX_PADDED_AXES) return HR_OK;
    return hr_fail(err, HR_DATA, "only its first %d axes can be padded", HR_MAX_PADDED_AXES);
}

static hr_status plan_lists(hr_planner *planner, hr_step *step, const hr_request *request,
                            size_t axis, hr_error *err) {
    const hr_arrow_type *type = step->from;
    for (size_t depth = 0; depth <= axis; depth++, type = type->children) {
        const char *name = depth ? "item" : request->name;
        HR_TRY(depth < axis && type->layout == HR_FIXED_LISTS
                   ? hr_planner_add_fixed_lists(planner, name, type->width, err)
                   : hr_list_add_even(planner, name, err));
    }
    HR_TRY(hr_step_add_children(step, 1, err));
    step->children->from = type;
    hr_request elements = {"item", request->path, request->options, .is_padded = true};
    return hr_step_plan(planner, step->children, &elements, err);
}

/* Tells the schema how to widen the lists from the node `first` on, as a mixture of tables must.
 * value: of the type of the last node; NULL for zeros. */
static void describe_padding(hr_schema *schema, size_t first, size_t axis, bool on_left,
                             const void *value) {
    hr_schema_node *nodes = (hr_schema_node *)schema->nodes.data;
    size_t last = hr_schema_size(schema) - 1;
    for (size_t node = first; node < last; node++) {
        nodes[node].is_other_axis = nodes[node].is_padded && node != first + axis;
        nodes[node].pads_left = on_left;
        if (value) memcpy(nodes[node].padding, value, hr_types[nodes[last].type].size);
    }
}

static hr_status plan(hr_planner *planner, hr_step *step, const hr_request *request,
                      hr_error *err) {
    const hr_field_options *options = request->options;
    padded_plan *padded = step->plan;
    HR_TRY(find_axis(step->from, options->pad_axis, &padded->axis, err));
    padded->padding = (hr_padding){
        .on_left = options->flags & HR_FIELD_PAD_LEFT,
        .multiple_of = options->multiple_of ? options->multiple_of : 1,
        .max_length = options->max_length ? options->max_length : INT64_MAX,
    };
    step->has_bitmap = false; /* a null list is all padding */
    HR_TRY(plan_lists(planner, step, request, padded->axis, err));
    describe_padding(planner->schema, step->node, padded->axis, padded->padding.on_left,
                     options->padding);
    if (options->mask) {
        padded->mask = hr_schema_size(planner->schema);
        HR_TRY(hr_list_add_even(planner, options->mask, err));
        HR_TRY(hr_schema_add(planner->schema, "item", hr_schema_node_of(HR_BOOL), err));
        describe_padding(planner->schema, padded->mask, 0, padded->padding.on_left, NULL);
    }
    if (!options->lengths) return HR_OK;
    padded->lengths = hr_schema_size(planner->schema);
    return hr_schema_add(planner->schema, options->lengths, hr_schema_node_of(HR_INT64), err);
}

/* The shape of each row of one batch, down to the padded axis. */
typedef struct layout {
    const padded_plan *plan;
    hr_usual_length outer[HR_MAX_PADDED_AXES];
    int64_t lists_per_row; /* on the padded axis */
    int64_t width;
    int64_t *lengths; /* of each row, before truncation */
} layout;

/* Follows the first list of each axis. add_lists checks the others. */
static int64_t measure_row(layout *shape, const hr_arrow_type *type, hr_run list) {
    for (size_t depth = 0; depth < shape->plan->axis && list.count; depth++) {
        hr_usual_length_add(&shape->outer[depth], list.count);
        type = type->children;
        list = hr_nullable_list_elements(type, &list, 0);
    }
    return list.count;
}

static hr_status measure(layout *shape, const hr_step *step, const hr_runs *runs, hr_error *err) {
    int64_t longest = 0;
    int64_t *length = shape->lengths;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        for (int64_t i = 0; i < run->count; i++, length++) {
            *length = measure_row(shape, step->from, hr_list_elements(step->from, run, i));
            if (*length > longest) longest = *length;
        }
    }
    shape->width = hr_pad_width(&shape->plan->padding, longest);
    shape->lists_per_row = 1;
    double most = (double)runs->total * ((double)shape->width + 1);
    const hr_arrow_type *type = step->from;
    for (size_t depth = 0; depth < shape->plan->axis; depth++, type = type->children) {
        if (type->layout == HR_FIXED_LISTS) shape->outer[depth].length = type->width;
        most *= (double)shape->outer[depth].length;
        if (most > 0x1p56) return hr_fail_memory(err, "a batch");
        if (runs->total) shape->lists_per_row *= shape->outer[depth].length;
    }
    return HR_OK;
}

static inline void add_padded(const layout *shape, hr_run own, hr_runs *elements) {
    const hr_padding *padding = &shape->plan->padding;
    own.count = hr_pad_length(padding, own.count);
    hr_run rest = {.count = shape->width - own.count, .kind = HR_PADDING_RUN};
    hr_runs_add(elements, padding->on_left ? rest : own);
    hr_runs_add(elements, padding->on_left ? own : rest);
}

/* list: the elements of one list of that type, which is at a depth before the padded axis. */
static hr_status add_lists(const layout *shape, const hr_arrow_type *type, size_t depth,
                           hr_run list, int64_t length, hr_runs *elements, hr_error *err) {
    if (list.count != shape->outer[depth].length)
        return hr_fail_uneven(list.count, shape->outer[depth].length, err);
    for (int64_t i = 0; i < list.count; i++) {
        hr_run inner = hr_nullable_list_elements(type->children, &list, i);
        if (depth + 1 < shape->plan->axis)
            HR_TRY(add_lists(shape, type->children, depth + 1, inner, length, elements, err));
        else if (inner.count == length)
            add_padded(shape, inner, elements);
        else
            return hr_fail(err, HR_DATA,
                           "it is not rectangular: along the padded axis, it has lists of the "
                           "lengths %" PRId64 " and %" PRId64,
                           length, inner.count);
    }
    return HR_OK;
}

static hr_status add_rows(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                          const layout *shape, hr_runs *elements, hr_error *err) {
    hr_run empty = {.count = shape->lists_per_row * shape->width, .kind = HR_PADDING_RUN};
    const int64_t *length = shape->lengths;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        for (int64_t i = 0; i < run->count; i++, length++) {
            hr_run list = hr_list_elements(step->from, run, i);
            hr_status status = HR_OK;
            if (shape->plan->axis == 0)
                add_padded(shape, list, elements);
            else if (list.count == 0)
                hr_runs_add(elements, empty);
            else
                status = add_lists(shape, step->from, 0, list, *length, elements, err);
            if (status != HR_OK) return hr_gather_blame(self, step->path, run, status);
        }
    }
    return HR_OK;
}

static hr_status write_lists(hr_gatherer *self, const hr_step *step, const layout *shape,
                             int64_t lists, hr_error *err) {
    size_t axis = shape->plan->axis;
    const hr_arrow_type *type = step->from;
    for (size_t depth = 0; depth <= axis; depth++, type = type->children) {
        int64_t width = depth < axis ? shape->outer[depth].length : shape->width;
        self->nodes[step->node + depth] = (hr_node){.length = lists};
        if (depth == axis || type->layout != HR_FIXED_LISTS)
            HR_TRY(hr_list_write_even(self, step->node + depth, lists, width, err));
        lists *= width;
    }
    return HR_OK;
}

static hr_status write_mask(hr_gatherer *self, const layout *shape, int64_t rows, hr_error *err) {
    const hr_padding *padding = &shape->plan->padding;
    size_t node = shape->plan->mask;
    char *to;
    HR_TRY(hr_list_write_even(self, node, rows, shape->width, err));
    HR_TRY(hr_gather_begin_numbers(self, node + 1, HR_BOOL, rows * shape->width, &to, err));
    for (int64_t i = 0; i < rows; i++, to += shape->width)
        hr_pad_mask(padding, to, hr_pad_length(padding, shape->lengths[i]), shape->width);
    return hr_gather_end_numbers(self, node + 1, HR_BOOL, err);
}

static hr_status write_lengths(hr_gatherer *self, const layout *shape, int64_t rows,
                               hr_error *err) {
    char *memory;
    HR_TRY(hr_gather_begin_numbers(self, shape->plan->lengths, HR_INT64, rows, &memory, err));
    int64_t *to = (int64_t *)memory;
    for (int64_t i = 0; i < rows; i++)
        to[i] = hr_pad_length(&shape->plan->padding, shape->lengths[i]);
    return HR_OK;
}

static hr_status gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                        hr_error *err) {
    hr_bytes *scratch = hr_gather_scratch(self, step);
    scratch->size = 0;
    layout shape = {.plan = step->plan};
    shape.lengths = hr_bytes_extend(scratch, ((size_t)runs->total + 1) * sizeof *shape.lengths);
    if (!shape.lengths) return hr_fail_memory(err, "a batch");
    HR_TRY(measure(&shape, step, runs, err));
    hr_runs *elements = hr_gather_child_runs(self, step);
    HR_TRY(add_rows(self, step, runs, &shape, elements, err));
    HR_TRY(hr_gather(self, step->children, elements, err));
    HR_TRY(write_lists(self, step, &shape, runs->total, err));
    if (shape.plan->mask) HR_TRY(write_mask(self, &shape, runs->total, err));
    return shape.plan->lengths ? write_lengths(self, &shape, runs->total, err) : HR_OK;
}

static void free_scratch(void *scratch) {
    hr_bytes_free(scratch);
}

const hr_field_kind hr_padded_kind = {
    .flags = HR_FIELD_PAD_LEFT,
    .check = check,
    .applies = applies,
    .plan = plan,
    .plan_size = sizeof(padded_plan),
    .gather = gather,
    .scratch_size = sizeof(hr_bytes),
    .free_scratch = free_scratch,
};
