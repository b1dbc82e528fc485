/* The rows of a matrix as lists of tokens, in the order of their scores. The step makes an array of
 * those lists, and its child pads and writes it as if it were a column of the table. */
#include "base/options.h"
#include "fields/matrix_input.h"
#include "fields/ranking.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum {
    NO_TOKEN = -1,
};

typedef struct ranks_plan {
    hr_matrix_input input;
    int32_t *tokens;
    double *scales; /* or NULL */
    int32_t first;  /* these two may be NO_TOKEN */
    int32_t last;
    size_t most_ranked; /* in a row, without those two */
    hr_arrow_type lists;
    hr_arrow_type token;
} ranks_plan;

typedef struct ranks_scratch {
    hr_matrix_scratch input;
    hr_bytes row;     /* the arrays of a ranked_row */
    hr_bytes offsets; /* these two are the buffers of the batch's lists */
    hr_bytes tokens;
} ranks_scratch;

static hr_status read_options(hr_ranks_options *ours, const hr_field_options *options,
                              hr_error *err) {
    HR_TRY(hr_options_read(ours, sizeof *ours, options->ranks, "hr_ranks_options", err));
    if (!ours->tokens || !options->width)
        return hr_fail(err, HR_INVALID, "ranks need tokens, and a width");
    if (ours->first) HR_TRY(hr_check_range("the first token", *ours->first, 0, INT32_MAX, err));
    if (ours->last) HR_TRY(hr_check_range("the last token", *ours->last, 0, INT32_MAX, err));
    if (options->max_length && options->max_length <= !!ours->first + !!ours->last)
        return hr_fail(err, HR_INVALID, "max_length leaves no room for a ranked token");
    return HR_OK;
}

static hr_status check(hr_given_field *field, hr_error *err) {
    const hr_field_options *options = &field->options;
    if (!options->ranks) return HR_OK;
    hr_field_options own = {.flags = options->flags & HR_FIELD_PAD_LEFT,
                            .type = options->type,
                            .padding = options->padding,
                            .multiple_of = options->multiple_of,
                            .max_length = options->max_length,
                            .mask = options->mask,
                            .lengths = options->lengths,
                            .width = options->width,
                            .inputs = options->inputs,
                            .ranks = options->ranks};
    if (!hr_field_has_only(options, own))
        return hr_fail(err, HR_INVALID,
                       "a field with ranks takes only a width, inputs, a type and padding");
    hr_ranks_options ours;
    return read_options(&ours, options, err);
}

static bool applies(const hr_arrow_type *from, const hr_request *request) {
    (void)from;
    return request->options->ranks;
}

static hr_status copy_tokens(ranks_plan *ranks, const hr_ranks_options *given, size_t width,
                             hr_error *err) {
    ranks->tokens = malloc(width * sizeof *ranks->tokens);
    if (given->scales) ranks->scales = malloc(width * sizeof *ranks->scales);
    if (!ranks->tokens || (given->scales && !ranks->scales))
        return hr_fail_memory(err, "a table's fields");
    memcpy(ranks->tokens, given->tokens, width * sizeof *ranks->tokens);
    for (size_t i = 0; given->scales && i < width; i++) {
        double scale = ranks->scales[i] = given->tokens[i] < 0 ? 1 : given->scales[i];
        if (!(scale > 0 && isfinite(scale)))
            return hr_fail(err, HR_INVALID, "scales[%zu] is %g, but must be positive and finite", i,
                           scale);
    }
    return HR_OK;
}

static hr_status plan(hr_planner *planner, hr_step *step, const hr_request *request,
                      hr_error *err) {
    hr_field_options options = *request->options;
    hr_ranks_options ours;
    ranks_plan *ranks = step->plan;
    HR_TRY(read_options(&ours, &options, err));
    HR_TRY(hr_matrix_plan(planner, step, &options, HR_FLOAT64, err));
    HR_TRY(copy_tokens(ranks, &ours, (size_t)options.width, err));
    ranks->first = ours.first ? *ours.first : NO_TOKEN;
    ranks->last = ours.last ? *ours.last : NO_TOKEN;
    ranks->most_ranked =
        options.max_length ? (size_t)options.max_length - !!ours.first - !!ours.last : SIZE_MAX;

    ranks->token = (hr_arrow_type){HR_NUMBERS, HR_INT32, sizeof(int32_t), .format = (char *)"i"};
    ranks->lists = (hr_arrow_type){HR_LISTS, .width = sizeof(int64_t), .format = (char *)"+L",
                                   .n_children = 1, .children = &ranks->token};
    options.width = 0;
    options.inputs = NULL;
    options.ranks = NULL;
    if (!options.type) options.type = HR_INT64;
    step->has_bitmap = false;
    HR_TRY(hr_step_add_children(step, 1, err));
    step->children->from = &ranks->lists;
    hr_request lists = {request->name, request->path, .options = &options};
    return hr_step_plan(planner, step->children, &lists, err);
}

/* Each array has room for the entries of one row. */
typedef struct ranked_row {
    uint64_t *keys;
    int32_t *tokens;
    uint32_t *order; /* the entries that are not zero and have a token */
    uint32_t *spare;
    size_t count; /* of those */
} ranked_row;

static hr_status refuse_nan(const ranks_plan *ranks, hr_sparse_row row, hr_error *err) {
    for (size_t i = 0; i < row.count; i++) {
        double value;
        memcpy(&value, row.values + i * sizeof value, sizeof value);
        if (isnan(value) && ranks->tokens[row.indices[i]] >= 0)
            return hr_fail(err, HR_DATA, "its value at index %" PRId32 " is NaN, which has no rank",
                           row.indices[i]);
    }
    return HR_OK;
}

static hr_status score(const ranks_plan *ranks, hr_sparse_row row, hr_bytes *scratch,
                       ranked_row *out, hr_error *err) {
    scratch->size = 0;
    uint64_t *keys =
        hr_bytes_extend(scratch, (row.count + 1) * (sizeof *keys + 3 * sizeof(uint32_t)));
    if (!keys) return hr_fail_memory(err, "a sparse row");
    int32_t *tokens = (int32_t *)(keys + row.count);
    uint32_t *order = (uint32_t *)tokens + row.count;
    const double *scales = ranks->scales;
    const int32_t *token_of = ranks->tokens;
    size_t count = 0;
    bool has_nan = false;
    for (size_t i = 0; i < row.count; i++) {
        double value;
        memcpy(&value, row.values + i * sizeof value, sizeof value);
        int32_t index = row.indices[i];
        int32_t token = tokens[i] = token_of[index];
        keys[i] = hr_ranking_key(scales ? value / scales[index] : value);
        order[count] = (uint32_t)i;
        count += (value != 0) & (token >= 0);
        has_nan |= isnan(value) != 0;
    }
    *out = (ranked_row){keys, tokens, order, order + row.count, count};
    return has_nan ? refuse_nan(ranks, row, err) : HR_OK;
}

static hr_status add_tokens(const ranks_plan *ranks, hr_sparse_row row, ranks_scratch *scratch,
                            hr_error *err) {
    ranked_row ranked = {0};
    HR_TRY(score(ranks, row, &scratch->row, &ranked, err));
    size_t count = ranked.count < ranks->most_ranked ? ranked.count : ranks->most_ranked;
    hr_rank(ranked.keys, ranked.order, ranked.spare, ranked.count, count);
    int32_t *to = hr_bytes_extend(&scratch->tokens, (count + 2) * sizeof *to);
    if (!to) return hr_fail_memory(err, "a batch");
    if (ranks->first != NO_TOKEN) *to++ = ranks->first;
    for (size_t i = 0; i < count; i++) *to++ = ranked.tokens[ranked.order[i]];
    if (ranks->last != NO_TOKEN) *to++ = ranks->last;
    scratch->tokens.size = (size_t)((char *)to - scratch->tokens.data);
    return HR_OK;
}

static hr_status gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                        hr_error *err) {
    ranks_scratch *scratch = hr_gather_scratch(self, step);
    scratch->offsets.size = scratch->tokens.size = 0;
    int64_t *offsets =
        hr_bytes_extend(&scratch->offsets, ((size_t)runs->total + 1) * sizeof *offsets);
    if (!offsets) return hr_fail_memory(err, "a batch");
    hr_array tokens = {.buffers = (const void *[]){NULL, NULL}};
    hr_array lists = {.buffers = (const void *[]){NULL, offsets},
                      .children = (hr_array *[]){&tokens}};
    hr_runs *rows = hr_gather_child_runs(self, step);
    *offsets = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        hr_runs_add(rows, (hr_run){&lists, lists.length, run->count, run->position, HR_DATA_RUN});
        for (int64_t i = 0; i < run->count; i++) {
            hr_sparse_row row;
            HR_TRY(hr_matrix_read(self, step, run, i, &row, err));
            hr_status status = add_tokens(step->plan, row, scratch, err);
            if (status != HR_OK) return hr_gather_blame(self, step->path, run, status);
            offsets[++lists.length] = (int64_t)(scratch->tokens.size / sizeof(int32_t));
        }
    }
    tokens.length = offsets[lists.length];
    tokens.buffers[1] = scratch->tokens.data;
    return hr_gather(self, step->children, rows, err);
}

static void free_plan(void *plan) {
    free(((ranks_plan *)plan)->tokens);
    free(((ranks_plan *)plan)->scales);
}

static void free_scratch(void *scratch) {
    ranks_scratch *self = scratch;
    hr_matrix_scratch_free(&self->input);
    hr_bytes_free(&self->row);
    hr_bytes_free(&self->offsets);
    hr_bytes_free(&self->tokens);
}

const hr_field_kind hr_ranks_kind = {
    .check = check,
    .applies = applies,
    .plan = plan,
    .plan_size = sizeof(ranks_plan),
    .free_plan = free_plan,
    .gather = gather,
    .scratch_size = sizeof(ranks_scratch),
    .free_scratch = free_scratch,
};
