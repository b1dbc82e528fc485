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
    double *scales; /* NaN where there is no token */
    int32_t first;  /* these two may be NO_TOKEN */
    int32_t last;
    size_t most_ranked; /* in a row, without those two */
    hr_arrow_type lists;
    hr_arrow_type token;
} ranks_plan;

typedef struct ranks_scratch {
    hr_matrix_scratch input;
    hr_bytes row;     /* the scores and the order of one row */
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
    ranks->scales = malloc(width * sizeof *ranks->scales);
    if (!ranks->tokens || !ranks->scales) return hr_fail_memory(err, "a table's fields");
    for (size_t i = 0; i < width; i++) {
        bool has_token = (ranks->tokens[i] = given->tokens[i]) >= 0;
        double scale = given->scales ? given->scales[i] : 1;
        if (has_token && !(scale > 0 && isfinite(scale)))
            return hr_fail(err, HR_INVALID, "scales[%zu] is %g, but must be positive and finite", i,
                           scale);
        ranks->scales[i] = has_token ? scale : NAN;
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

/* An entry that gets no rank has the score NaN. Returns whether a value may be NaN too. This is
 * written with masks so that compilers vectorise it. */
static bool find_scores(double *restrict scores, hr_sparse_row row, const double *restrict scales) {
    uint64_t carries = 0;
    for (size_t i = 0; i < row.count; i++) {
        uint64_t bits;
        memcpy(&bits, row.values + i * sizeof bits, sizeof bits);
        uint64_t magnitude = bits & INT64_MAX;
        carries |= magnitude + (UINT64_C(1) << 52); /* into the top bit, from infinity on */
        bits |= -((magnitude - 1) >> 63);           /* all ones for a zero, which is NaN */
        double value;
        memcpy(&value, &bits, sizeof value);
        scores[i] = value / scales[row.indices[i]];
    }
    return carries >> 63;
}

static hr_status add_tokens(const ranks_plan *ranks, hr_sparse_row row, ranks_scratch *scratch,
                            hr_error *err) {
    if (row.count > HR_MAX_RANKED)
        return hr_fail(err, HR_DATA, "it has over %d entries to rank", HR_MAX_RANKED);
    scratch->row.size = 0;
    double *scores =
        hr_bytes_extend(&scratch->row, (row.count + 1) * (sizeof *scores + 2 * sizeof(uint32_t)));
    if (!scores) return hr_fail_memory(err, "a sparse row");
    if (find_scores(scores, row, ranks->scales)) HR_TRY(refuse_nan(ranks, row, err));
    uint32_t *order = (uint32_t *)(scores + row.count);
    size_t count = hr_rank(scores, row.count, ranks->most_ranked, order, order + row.count);
    int32_t *to = hr_bytes_extend(&scratch->tokens, (count + 2) * sizeof *to);
    if (!to) return hr_fail_memory(err, "a batch");
    if (ranks->first != NO_TOKEN) *to++ = ranks->first;
    for (size_t i = 0; i < count; i++) *to++ = ranks->tokens[row.indices[order[i]]];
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
