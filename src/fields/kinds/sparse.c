/* Two kinds for the rows of a matrix: `dense` writes their zeros too, and `sparse` does not. */
#include "base/by_size.h"
#include "base/copy.h"
#include "fields/matrix_input.h"

#include <math.h>

enum {
    LINE = 64,
    TILE = 64 * LINE, /* small enough to fill one while the last goes out to memory */
};

static const hr_sparse_plan *rows_of(const hr_step *step) {
    return &((const hr_matrix_input *)step->plan)->rows;
}

/* The parts of the next row that have not been prefetched yet. */
typedef struct lookahead {
    hr_value parts[2];
} lookahead;

static lookahead look_ahead(const hr_step *step, const hr_runs *runs, const hr_run *run) {
    if (run + 1 == hr_runs_end(runs)) return (lookahead){0};
    hr_entries next = hr_matrix_peek(step->plan, run + 1);
    return (lookahead){{{next.indices, next.count * hr_types[next.index_type].size},
                        {next.values, next.count * hr_types[next.value_type].size}}};
}

HR_ALWAYS_INLINE void fetch_some(hr_value *part, size_t size) {
    for (; size >= LINE && part->size >= LINE; size -= LINE, part->size -= LINE, part->data += LINE)
        __builtin_prefetch(part->data, 0, 2);
}

/* A dense row is nearly all zeros. Each tile of it is made in the cache, and `drain` copies it out
 * and clears it, so the batch's memory is written once and never read. Meanwhile the next row is
 * prefetched. */
HR_ALWAYS_INLINE void write_dense(char *to, hr_sparse_row row, size_t width, hr_drain_fn *drain,
                                  lookahead next, size_t size) {
    _Alignas(LINE) char tile[TILE] = {0};
    size_t tiles = width * size / TILE + 1;
    size_t shares[] = {next.parts[0].size / tiles + LINE, next.parts[1].size / tiles + LINE};
    size_t entry = 0;
    for (size_t first = 0, count; first < width; first += count) {
        count = (TILE - (uintptr_t)(to + first * size) % LINE) / size; /* to a line's end */
        if (count > width - first) count = width - first;
        for (; entry < row.count && (size_t)row.indices[entry] < first + count; entry++)
            memcpy(tile + ((size_t)row.indices[entry] - first) * size, row.values + entry * size,
                   size);
        fetch_some(&next.parts[0], shares[0]);
        fetch_some(&next.parts[1], shares[1]);
        drain(to + first * size, tile, count * size);
    }
}

static hr_status gather_dense(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                              hr_error *err) {
    const hr_sparse_plan *plan = rows_of(step);
    size_t width = (size_t)plan->width;
    size_t size = hr_types[plan->type].size;
    size_t total;
    if (__builtin_mul_overflow((size_t)runs->total, width * size, &total))
        return hr_fail_memory(err, "a batch");
    void *memory;
    self->nodes[step->node + 1] = (hr_node){.length = (int64_t)(total / size)};
    HR_TRY(hr_gather_buffer(self, step->node + 1, 1, total, &memory, err));
    hr_drain_fn *drain = hr_drainer(total);
    hr_copy_fn *copy = hr_copier(total);
    bool is_copy = ((const hr_matrix_input *)step->plan)->form == HR_DENSE_ROWS &&
                   plan->total == 0 && !plan->takes_log1p;
    char *to = memory;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        for (int64_t i = 0; i < run->count; i++, to += width * size) {
            if (is_copy) {
                HR_TRY(hr_matrix_copy(self, step, run, i, to, copy, err));
                continue;
            }
            hr_sparse_row row;
            HR_TRY(hr_matrix_read(self, step, run, i, &row, err));
            HR_BY_SIZE(size, write_dense, to, row, width, drain, look_ahead(step, runs, run));
        }
    }
    return HR_OK;
}

/* The nodes that follow the list's own. */
enum {
    PAIRS = 1,
    INDICES,
    VALUES,
};

static hr_status reserve_sparse(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                                hr_error *err) {
    const hr_sparse_plan *plan = rows_of(step);
    size_t count = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        for (int64_t i = 0; i < run->count; i++) {
            hr_entries entries;
            HR_TRY(hr_matrix_entries(self, step, run, i, &entries, err));
            if ((count += entries.count) > SIZE_MAX / 16) return hr_fail_memory(err, "a batch");
        }
    }
    for (size_t part = PAIRS; part <= VALUES; part++) self->nodes[step->node + part] = (hr_node){0};
    void *memory;
    size_t size = (size_t)(runs->total + 1) * sizeof(int64_t);
    HR_TRY(hr_gather_buffer(self, step->node, 1, size, &memory, err));
    HR_TRY(hr_gather_buffer(self, step->node + INDICES, 1, count * sizeof(int32_t), &memory, err));
    size = count * hr_types[plan->type].size;
    return hr_gather_buffer(self, step->node + VALUES, 1, size, &memory, err);
}

static hr_status gather_sparse(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                               hr_error *err) {
    const hr_sparse_plan *plan = rows_of(step);
    HR_TRY(reserve_sparse(self, step, runs, err));
    hr_node *nodes = &self->nodes[step->node];
    int64_t *offset = hr_writer_memory(self->writer, nodes->buffers[1]);
    int32_t *indices = hr_writer_memory(self->writer, nodes[INDICES].buffers[1]);
    char *values = hr_writer_memory(self->writer, nodes[VALUES].buffers[1]);
    size_t size = hr_types[plan->type].size;
    *offset = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        for (int64_t i = 0; i < run->count; i++, offset++) {
            hr_sparse_row row;
            HR_TRY(hr_matrix_read(self, step, run, i, &row, err));
            offset[1] = *offset + (int64_t)row.count;
            if (row.count == 0) continue;
            memcpy(indices + *offset, row.indices, row.count * sizeof *indices);
            memcpy(values + (size_t)*offset * size, row.values, row.count * size);
        }
    }
    for (size_t part = PAIRS; part <= VALUES; part++) nodes[part].length = *offset;
    return HR_OK;
}

static hr_status check(hr_given_field *field, hr_error *err) {
    const hr_field_options *options = &field->options;
    hr_field_options own = {.flags = options->flags & (HR_FIELD_SPARSE | HR_FIELD_LOG1P),
                            .type = options->type,
                            .width = options->width,
                            .normalize = options->normalize,
                            .inputs = options->inputs};
    if (!own.width && (own.flags || own.normalize != 0))
        return hr_fail(err, HR_INVALID,
                       "normalize, HR_FIELD_SPARSE and HR_FIELD_LOG1P need a width");
    if (own.width && !options->ranks && !hr_field_has_only(options, own))
        return hr_fail(err, HR_INVALID,
                       "sparse rows take no codes, fill, padding or options of other fields");
    if (!(own.normalize >= 0 && isfinite(own.normalize)))
        return hr_fail(err, HR_INVALID, "normalize must be finite, and not negative");
    return hr_matrix_check(field, err);
}

static hr_type type_of(const hr_field_options *options) {
    return options->type ? options->type : HR_FLOAT32;
}

static hr_status plan_rows(hr_planner *planner, hr_step *step, const hr_field_options *options,
                           hr_error *err) {
    hr_type type = type_of(options);
    bool changes_values = options->normalize != 0 || (options->flags & HR_FIELD_LOG1P);
    if (type == HR_BOOL || (hr_types[type].kind != 'f' && changes_values))
        return hr_fail(err, HR_DATA, "these sparse rows cannot be %s", hr_types[type].name);
    return hr_matrix_plan(planner, step, options, type, err);
}

static bool wants_dense(const hr_arrow_type *from, const hr_request *request) {
    (void)from;
    return request->options->width;
}

static hr_status plan_dense(hr_planner *planner, hr_step *step, const hr_request *request,
                            hr_error *err) {
    const hr_field_options *options = request->options;
    HR_TRY(plan_rows(planner, step, options, err));
    HR_TRY(hr_planner_add_fixed_lists(planner, request->name, options->width, err));
    return hr_schema_add(planner->schema, "item", hr_schema_node_of(type_of(options)), err);
}

const hr_field_kind hr_dense_kind = {
    .flags = HR_FIELD_LOG1P,
    .check = check,
    .applies = wants_dense,
    .plan = plan_dense,
    .plan_size = sizeof(hr_matrix_input),
    .gather = gather_dense,
    .scratch_size = sizeof(hr_matrix_scratch),
    .free_scratch = hr_matrix_scratch_free,
};

static bool wants_sparse(const hr_arrow_type *from, const hr_request *request) {
    (void)from;
    return request->options->flags & HR_FIELD_SPARSE;
}

static hr_status plan_sparse(hr_planner *planner, hr_step *step, const hr_request *request,
                             hr_error *err) {
    const hr_field_options *options = request->options;
    HR_TRY(plan_rows(planner, step, options, err));
    hr_schema_node rows = {.format = "+L", .n_buffers = 2, .n_children = 1, .is_sparse = true};
    HR_TRY(hr_schema_add(planner->schema, request->name, rows, err));
    hr_schema_node pairs = {.format = "+s", .n_buffers = 1, .n_children = 2};
    HR_TRY(hr_schema_add(planner->schema, "item", pairs, err));
    HR_TRY(hr_schema_add(planner->schema, "index", hr_schema_node_of(HR_INT32), err));
    return hr_schema_add(planner->schema, "value", hr_schema_node_of(type_of(options)), err);
}

const hr_field_kind hr_sparse_kind = {
    .flags = HR_FIELD_SPARSE,
    .applies = wants_sparse,
    .plan = plan_sparse,
    .plan_size = sizeof(hr_matrix_input),
    .gather = gather_sparse,
    .scratch_size = sizeof(hr_matrix_scratch),
    .free_scratch = hr_matrix_scratch_free,
};
