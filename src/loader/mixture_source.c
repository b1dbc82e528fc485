/* Making a source out of several others, whose columns must agree. */
#include "loader/mixture_source.h"

#include "base/options.h"
#include "batch/convert.h"
#include "fields/agreement.h"
#include "fields/table_source.h"

#include <stdlib.h>

static const char CODES_COLUMN[] = "source";

static void destroy(hr_source *source) {
    for (hr_source **each = source->parts; each && *each; each++) hr_source_release(*each);
    free((void *)source->parts);
    hr_mixture_release(source->mixture);
    free(((mixture_source *)source)->node_of);
    free(source);
}

static hr_status read_source(hr_mixture_source *ours, const hr_mixture_source *given,
                             hr_error *err) {
    HR_TRY(hr_options_read(ours, sizeof *ours, given, "hr_mixture_source", err));
    if (!ours->name || !ours->source)
        return hr_fail(err, HR_INVALID, "it needs a name and a source");
    size_t length = strlen(ours->name);
    if (length > HR_MAX_SOURCE_NAME || !hr_is_utf8(ours->name, length))
        return hr_fail(err, HR_INVALID, "its name must be at most %d bytes of UTF-8",
                       HR_MAX_SOURCE_NAME);
    return ours->source->mixture ? hr_fail(err, HR_INVALID, "it is a mixture itself") : HR_OK;
}

static hr_status take_sources(hr_source *self, const hr_mixture_options *options, hr_error *err) {
    hr_mixture_source *given = calloc(options->n_sources, sizeof *given);
    int64_t *rows = calloc(options->n_sources, sizeof *rows);
    self->parts = (hr_source **)calloc(options->n_sources + 1, sizeof *self->parts);
    hr_status status = given && rows && self->parts ? HR_OK : hr_fail_memory(err, "a mixture");
    for (size_t i = 0; status == HR_OK && i < options->n_sources; i++) {
        if ((status = read_source(&given[i], options->sources[i], err)) != HR_OK) {
            hr_error_prefix(err, "sources[%zu]", i);
        } else {
            self->parts[i] = hr_source_retain(given[i].source);
            rows[i] = given[i].source->rows;
        }
    }
    if (status == HR_OK) status = hr_mixture_new(options, given, rows, &self->mixture, err);
    for (size_t i = 0; status == HR_OK && i < options->n_sources; i++) self->rows += rows[i];
    free(given);
    free(rows);
    return status;
}

static hr_status match_sources(mixture_source *self, hr_error *err) {
    const hr_mixture *mixture = self->source.mixture;
    hr_named_source first = {mixture->sources->name, *self->source.parts};
    hr_named_source first_table = {0};
    self->n_nodes = hr_schema_size(first.source->schema);
    self->node_of = calloc(mixture->n_sources, self->n_nodes * sizeof *self->node_of);
    if (!self->node_of) return hr_fail_memory(err, "a mixture");
    for (size_t i = 0; i < mixture->n_sources; i++) {
        hr_named_source each = {mixture->sources[i].name, self->source.parts[i]};
        if (hr_source_find_column(each.source, CODES_COLUMN) != HR_NO_COLUMN)
            return hr_fail(err, HR_DATA,
                           "source '%.200s' has a column named '%s', which a mixture adds itself; "
                           "select the other columns, or give that one another name",
                           each.name, CODES_COLUMN);
        HR_TRY(hr_match_nodes(first, each, self->node_of + i * self->n_nodes, err));
        self->are_alike &= hr_table_can_fill_from(first.source, each.source);
        if (!hr_source_steps(each.source)) continue;
        if (!first_table.source) first_table = each;
        HR_TRY(hr_match_categories(first_table, each, err));
    }
    return HR_OK;
}

static hr_status make_schema(mixture_source *self, hr_error *err) {
    HR_TRY(hr_schema_new(&self->source.schema, err));
    hr_schema *schema = self->source.schema;
    for (size_t i = 0; i < self->n_nodes; i++) {
        hr_schema_node node = hr_schema_nodes(self->source.parts[0]->schema)[i];
        node.n_children += i == 0;
        HR_TRY(hr_schema_add(schema, node.name, node, err));
    }
    HR_TRY(hr_schema_add(schema, CODES_COLUMN, hr_schema_node_of(HR_INT64), err));
    return hr_schema_finish(schema, err);
}

hr_status hr_source_from_mixture(const hr_mixture_options *options, hr_source **out,
                                 hr_error *err) {
    static const hr_source_ops resident_ops = {.open = hr_mixture_worker_open,
                                               .fill = hr_mixture_worker_fill,
                                               .close = hr_mixture_worker_close,
                                               .destroy = destroy};
    static const hr_source_ops lazy_ops = {.open = hr_mixture_worker_open,
                                           .fill = hr_mixture_worker_fill,
                                           .load = hr_mixture_worker_load,
                                           .close = hr_mixture_worker_close,
                                           .destroy = destroy};
    if (!out) return hr_fail(err, HR_INVALID, "hr_source_from_mixture needs out");
    *out = NULL;
    hr_mixture_options ours;
    HR_TRY(hr_options_read(&ours, sizeof ours, options, "hr_mixture_options", err));
    HR_TRY(hr_check_range("the number of sources", ours.sources ? (int64_t)ours.n_sources : 0, 1,
                          HR_MAX_SOURCES, err));
    mixture_source *self = malloc(sizeof *self);
    if (!self) return hr_fail_memory(err, "a source");
    *self = (mixture_source){.source = {.ops = &resident_ops, .refs = 1}, .are_alike = true};
    hr_status status = take_sources(&self->source, &ours, err);
    if (status == HR_OK) status = match_sources(self, err);
    if (status == HR_OK) status = make_schema(self, err);
    for (size_t i = 0; status == HR_OK && i < ours.n_sources; i++)
        if (self->source.parts[i]->lazy_table) self->source.ops = &lazy_ops;
    if (status == HR_OK)
        *out = &self->source;
    else
        hr_source_release(&self->source);
    return status;
}
