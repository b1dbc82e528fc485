#include "order/mixture.h"

#include "base/options.h"
#include "order/order.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

uint64_t hr_mixture_name_key(const char *name) {
    uint64_t key = 0;
    while (*name) key = hr_random(key, (uint8_t)*name++);
    return key;
}

static hr_status copy_source(hr_mixed_source *source, const hr_mixture_source *given,
                             hr_error *err) {
    HR_TRY(hr_check_range("the number of rows of all sources", source->rows, 0,
                          HR_MAX_ROWS - source->first_row, err));
    HR_TRY(hr_check_range("n_blocks", given->n_blocks, 0, given->block_starts ? source->rows : 0,
                          err));
    HR_TRY(hr_check_range("window_rows", given->window_rows, 0, HR_MAX_ROWS, err));
    if (!(source->name = strdup(given->name))) return hr_fail_memory(err, "a mixture");
    source->key = hr_mixture_name_key(given->name);
    source->window_rows = given->window_rows;
    return hr_bytes_assign(&source->block_starts, given->block_starts,
                           (size_t)given->n_blocks * sizeof(int64_t), err);
}

typedef struct named {
    const char *name;
    size_t index;
} named;

static int compare_names(const void *a, const void *b) {
    return strcmp(((const named *)a)->name, ((const named *)b)->name);
}

static hr_status sort_names(hr_mixture *self, hr_error *err) {
    named *names = calloc(self->n_sources, sizeof *names);
    if (!names) return hr_fail_memory(err, "a mixture");
    for (size_t i = 0; i < self->n_sources; i++) names[i] = (named){self->sources[i].name, i};
    qsort(names, self->n_sources, sizeof *names, compare_names);
    hr_status status = HR_OK;
    for (size_t i = 0; status == HR_OK && i < self->n_sources; i++) {
        self->by_name[i] = names[i].index;
        if (i && compare_names(names + i - 1, names + i) == 0)
            status = hr_fail(err, HR_INVALID, "two sources are named '%.200s'", names[i].name);
    }
    free(names);
    return status;
}

static hr_status find_largest(const hr_mixture *self, const double *weights, double *largest,
                              hr_error *err) {
    *largest = 0;
    for (size_t i = 0; i < self->n_sources; i++) {
        const hr_mixed_source *source = &self->sources[i];
        if (!isfinite(weights[i]) || weights[i] < 0)
            return hr_fail(err, HR_INVALID,
                           "the weight of source '%.200s' is %g, and must be finite, and 0 or more",
                           source->name, weights[i]);
        if (weights[i] > 0 && source->rows == 0)
            return hr_fail(err, HR_INVALID,
                           "source '%.200s' has no rows, so its weight must be 0, and is %g",
                           source->name, weights[i]);
        *largest = fmax(*largest, weights[i]);
    }
    if (*largest > 0) return HR_OK;
    return hr_fail(err, HR_INVALID, "no source has both rows and a weight, so none can be drawn");
}

static hr_status set_weights(hr_mixture *self, hr_phase *phase, const double *weights,
                             hr_error *err) {
    double largest;
    HR_TRY(find_largest(self, weights, &largest, err));
    double sum = 0;
    uint64_t digest = 0;
    for (size_t rank = 0; rank < self->n_sources; rank++) {
        size_t i = self->by_name[rank];
        double ratio = weights[i] / largest;
        uint64_t bits;
        memcpy(&bits, &ratio, sizeof bits);
        if (ratio > 0) digest = hr_random(hr_random(digest, self->sources[i].key), bits);
        sum += ratio;
    }
    phase->digest = hr_finish_digest(digest);
    for (size_t i = 0; i < self->n_sources; i++)
        self->sources[i].largest_share =
            fmax(self->sources[i].largest_share, weights[i] / largest / sum);
    return hr_interleaving_init(&phase->interleaving, weights, self->by_name, self->n_sources, err);
}

static hr_status check_start(const int64_t *starts, size_t phase, hr_error *err) {
    if (phase ? starts[phase] > starts[phase - 1] && starts[phase] <= HR_MAX_ROWS : starts[0] == 0)
        return HR_OK;
    return hr_fail(err, HR_INVALID,
                   "a schedule must start at row 0 and rise, up to 2^60, but its entry %zu starts "
                   "at row %" PRId64,
                   phase, starts[phase]);
}

static hr_status set_phases(hr_mixture *self, const hr_mixture_options *options,
                            const double *sizes, hr_error *err) {
    for (size_t i = 0; i < self->n_phases; i++) {
        hr_phase *phase = &self->phases[i];
        if (options->phase_starts) {
            HR_TRY(check_start(options->phase_starts, i, err));
            phase->start = options->phase_starts[i];
        }
        const double *weights = options->weights ? options->weights + i * self->n_sources : sizes;
        hr_status status = set_weights(self, phase, weights, err);
        if (status != HR_OK && self->n_phases > 1)
            hr_error_prefix(err, "the weights from row %" PRId64, phase->start);
        HR_TRY(status);
    }
    return HR_OK;
}

static hr_status build(hr_mixture *self, const hr_mixture_options *options,
                       const hr_mixture_source *given, const int64_t *rows, hr_error *err) {
    self->sources = calloc(options->n_sources, sizeof *self->sources);
    self->by_name = calloc(options->n_sources, sizeof *self->by_name);
    size_t n_phases = options->n_phases ? options->n_phases : 1;
    self->phases = calloc(n_phases, sizeof *self->phases);
    if (!self->sources || !self->by_name || !self->phases) return hr_fail_memory(err, "a mixture");
    self->n_sources = options->n_sources;
    self->n_phases = n_phases;
    int64_t all_rows = 0;
    for (size_t i = 0; i < self->n_sources; all_rows += rows[i++]) {
        self->sources[i] = (hr_mixed_source){.rows = rows[i], .first_row = all_rows};
        hr_status status = copy_source(&self->sources[i], &given[i], err);
        if (status != HR_OK) return hr_context(err, status, "source '%.200s'", given[i].name);
    }
    self->epoch_rows = options->rows ? options->rows : all_rows;
    HR_TRY(sort_names(self, err));
    double *sizes = calloc(self->n_sources, sizeof *sizes);
    if (!sizes) return hr_fail_memory(err, "a mixture");
    for (size_t i = 0; i < self->n_sources; i++) sizes[i] = (double)rows[i];
    hr_status status = set_phases(self, options, sizes, err);
    free(sizes);
    return status;
}

hr_status hr_mixture_new(const hr_mixture_options *options, const hr_mixture_source *given,
                         const int64_t *rows, hr_mixture **out, hr_error *err) {
    *out = NULL;
    HR_TRY(hr_check_range("rows", options->rows, 0, HR_MAX_ROWS, err));
    bool has_starts = options->phase_starts;
    HR_TRY(hr_check_range("the number of phases in the schedule", (int64_t)options->n_phases,
                          has_starts, has_starts ? HR_MAX_WEIGHTS / (int64_t)options->n_sources : 1,
                          err));
    hr_mixture *self = malloc(sizeof *self);
    if (!self) return hr_fail_memory(err, "a mixture");
    *self = (hr_mixture){.refs = 1};
    hr_status status = build(self, options, given, rows, err);
    if (status == HR_OK)
        *out = self;
    else
        hr_mixture_release(self);
    return status;
}

size_t hr_mixture_source_of(const hr_mixture *mixture, int64_t row) {
    const hr_mixed_source *found = mixture->sources;
    for (size_t left = mixture->n_sources; left > 1; left -= left / 2)
        found += found[left / 2].first_row <= row ? left / 2 : 0;
    return (size_t)(found - mixture->sources);
}

hr_mixture *hr_mixture_retain(hr_mixture *mixture) {
    if (mixture) hr_refs_add(&mixture->refs);
    return mixture;
}

void hr_mixture_release(hr_mixture *mixture) {
    if (!mixture || !hr_refs_drop(&mixture->refs)) return;
    for (size_t i = 0; i < mixture->n_sources; i++) {
        free(mixture->sources[i].name);
        hr_bytes_free(&mixture->sources[i].block_starts);
    }
    for (size_t i = 0; i < mixture->n_phases; i++)
        hr_interleaving_free(&mixture->phases[i].interleaving);
    free(mixture->sources);
    free(mixture->by_name);
    free(mixture->phases);
    free(mixture);
}

hr_status hr_tally_init(hr_tally *tally, const hr_mixture *mixture, const hr_tally *from,
                        hr_error *err) {
    *tally = from ? *from : (hr_tally){.mixture = mixture};
    tally->given = calloc(mixture->n_sources, sizeof *tally->given);
    if (!tally->given) return hr_fail_memory(err, "a mixture's position");
    if (from) memcpy(tally->given, from->given, mixture->n_sources * sizeof *tally->given);
    return HR_OK;
}

static void add_counts(const hr_tally *tally, int64_t end, int sign, int64_t *counts) {
    hr_interleaving_count(&tally->mixture->phases[tally->phase].interleaving,
                          (uint64_t)tally->since, end - tally->since, sign, counts);
}

static bool is_past_phase(const hr_tally *tally, int64_t position) {
    const hr_mixture *mixture = tally->mixture;
    return tally->phase + 1 < mixture->n_phases &&
           mixture->phases[tally->phase + 1].start <= position;
}

void hr_tally_resume(hr_tally *tally, int64_t position, int64_t digest, int64_t since) {
    while (is_past_phase(tally, position)) tally->phase++;
    tally->since = tally->mixture->phases[tally->phase].digest == digest ? since : position;
    add_counts(tally, position, -1, tally->given);
}

static void enter_phase_of(hr_tally *tally, int64_t position) {
    for (; is_past_phase(tally, position); tally->phase++) {
        int64_t end = tally->mixture->phases[tally->phase + 1].start;
        add_counts(tally, end, 1, tally->given);
        tally->since = end;
    }
}

size_t hr_tally_find(hr_tally *tally, int64_t position, int64_t *given) {
    enter_phase_of(tally, position);
    size_t source = hr_interleaving_find(&tally->mixture->phases[tally->phase].interleaving,
                                         (uint64_t)tally->since, position - tally->since, given);
    *given += tally->given[source];
    return source;
}

void hr_tally_count(hr_tally *tally, int64_t position, int64_t *given) {
    enter_phase_of(tally, position);
    memcpy(given, tally->given, tally->mixture->n_sources * sizeof *given);
    add_counts(tally, position, 1, given);
}

void hr_tally_free(hr_tally *tally) {
    free(tally->given);
    tally->given = NULL;
}
