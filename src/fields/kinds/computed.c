/* Computed columns; see table/computed.h. The step wraps the one that stored lists would get.
 *
 * Without a field, it writes that step's nodes itself, so each number is written once. With a
 * field, it writes the batch's rows as an Arrow array, and has that step gather them. */
#include "table/computed.h"

#include "fields/kind.h"

typedef struct computed_plan {
    bool has_field;
} computed_plan;

typedef struct computed_scratch {
    hr_bytes offsets; /* of int64_t: where each row's numbers begin, and then their count */
    hr_bytes numbers;
} computed_scratch;

static bool applies(const hr_arrow_type *from, const hr_request *request) {
    (void)request;
    return from->layout == HR_COMPUTED;
}

static hr_status plan(hr_planner *planner, hr_step *step, const hr_request *request,
                      hr_error *err) {
    const hr_arrow_type *lists = step->from->children;
    if (lists->layout != HR_LISTS && lists->layout != HR_FIXED_LISTS)
        return hr_fail(err, HR_DATA, "it is computed, but does not hold lists");
    ((computed_plan *)step->plan)->has_field =
        !hr_field_has_only(request->options, (hr_field_options){0});
    step->has_bitmap = false;
    HR_TRY(hr_step_wrap(planner, step, request, err));
    if (!hr_step_categories(step, step->path)) return HR_OK;
    return hr_fail(err, HR_DATA, "its rows are computed, so its field must give the categories");
}

/* A column is never inside a list, so each run is one row. */
static hr_status measure(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                         int64_t *offset, hr_error *err) {
    *offset = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++, offset++) {
        if (run->kind != HR_DATA_RUN || run->count != 1)
            return hr_fail(err, HR_INVALID, "a computed column must be one of a table's own");
        const hr_computed_column *column = hr_computed_column_of(run->array);
        int64_t length = column->width;
        hr_status status = HR_OK;
        if (!length)
            status = column->owner->ops->measure(column->owner, run->array->offset + run->start,
                                                 &length, err);
        if (status != HR_OK) return hr_gather_blame(self, step->path, run, status);
        if (length > (INT64_C(1) << 56) - *offset) return hr_fail_memory(err, "a batch");
        offset[1] = *offset + length;
    }
    return HR_OK;
}

static hr_status write_rows(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                            const int64_t *offset, char *numbers, hr_error *err) {
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++, offset++) {
        const hr_computed_column *column = hr_computed_column_of(run->array);
        char *to = numbers + (size_t)*offset * hr_types[column->type].size;
        hr_status status = column->owner->ops->write(column, run->array->offset + run->start,
                                                     offset[1] - *offset, to, err);
        if (status != HR_OK) return hr_gather_blame(self, step->path, run, status);
    }
    return HR_OK;
}

static hr_status write_nodes(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                             const int64_t *offsets, hr_error *err) {
    const hr_arrow_type *lists = step->from->children;
    if (lists->layout == HR_LISTS) {
        int64_t *copy;
        HR_TRY(hr_gather_offsets(self, step->node, runs->total, &copy, err));
        memcpy(copy, offsets, (size_t)(runs->total + 1) * sizeof *copy);
    }
    hr_type type = lists->children->element;
    size_t node = step->node + 1;
    char *numbers;
    self->nodes[node] = (hr_node){0};
    HR_TRY(hr_gather_begin_numbers(self, node, type, offsets[runs->total], &numbers, err));
    HR_TRY(write_rows(self, step, runs, offsets, numbers, err));
    return hr_gather_end_numbers(self, node, type, err);
}

/* In place. */
static void pack_bits(uint8_t *bools, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        bools[i / 8] = (uint8_t)(bools[i] << i % 8 | (i % 8 ? bools[i / 8] : 0));
}

static hr_status apply_field(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                             const int64_t *offsets, hr_error *err) {
    hr_bytes *memory = &((computed_scratch *)hr_gather_scratch(self, step))->numbers;
    hr_type type = step->from->children->children->element;
    int64_t count = offsets[runs->total];
    memory->size = 0;
    char *numbers = hr_bytes_extend(memory, (size_t)(count + 1) * hr_types[type].size);
    if (!numbers) return hr_fail_memory(err, "a batch");
    HR_TRY(write_rows(self, step, runs, offsets, numbers, err));
    if (type == HR_BOOL) pack_bits((uint8_t *)numbers, count);
    hr_array elements = {.length = count, .buffers = (const void *[]){NULL, numbers}};
    hr_array lists = {.length = runs->total,
                      .buffers = (const void *[]){NULL, offsets},
                      .children = (hr_array *[]){&elements}};
    hr_runs *rows = hr_gather_child_runs(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++)
        hr_runs_add(rows, (hr_run){&lists, rows->total, 1, run->position, HR_DATA_RUN});
    return hr_gather(self, step->children, rows, err);
}

static hr_status gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                        hr_error *err) {
    hr_bytes *memory = &((computed_scratch *)hr_gather_scratch(self, step))->offsets;
    memory->size = 0;
    int64_t *offsets = hr_bytes_extend(memory, (size_t)(runs->total + 1) * sizeof *offsets);
    if (!offsets) return hr_fail_memory(err, "a batch");
    HR_TRY(measure(self, step, runs, offsets, err));
    bool has_field = ((const computed_plan *)step->plan)->has_field;
    return (has_field ? apply_field : write_nodes)(self, step, runs, offsets, err);
}

static void free_scratch(void *scratch) {
    hr_bytes_free(&((computed_scratch *)scratch)->offsets);
    hr_bytes_free(&((computed_scratch *)scratch)->numbers);
}

const hr_field_kind hr_computed_kind = {
    .applies = applies,
    .plan = plan,
    .plan_size = sizeof(computed_plan),
    .gather = gather,
    .scratch_size = sizeof(computed_scratch),
    .free_scratch = free_scratch,
};
