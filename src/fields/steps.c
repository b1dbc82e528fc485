#include "fields/steps.h"

#include "fields/kind.h"
#include "fields/scan.h"

#include <stdio.h>
#include <stdlib.h>

static const char *name_of_other(const char *format) {
    if (strncmp(format, "+u", 2) == 0) return "unions";
    if (strncmp(format, "ti", 2) == 0) return "intervals";
    if (strcmp(format, "+r") == 0) return "run-end encoded values";
    return format[0] == '+' ? "values that are nested over 64 deep" : "values of an unknown type";
}

hr_status hr_step_plan(hr_planner *planner, hr_step *step, const hr_request *request,
                       hr_error *err) {
    if (step->from->layout == HR_OTHER_LAYOUT)
        return hr_fail(err, HR_DATA,
                       "it holds %s (Arrow format '%.40s'), which cannot be batched; select the "
                       "other columns, or convert it first",
                       name_of_other(step->from->format), step->from->format);
    const hr_field_kind *kind = step->kind = hr_field_kind_for(step->from, request);
    step->number = planner->steps->count++;
    step->node = hr_schema_size(planner->schema);
    step->has_bitmap = step->keeps_nulls = planner->keeps_nulls || hr_is_as_stored(request);
    step->path = strdup(request->path);
    if (kind->plan_size) step->plan = calloc(1, kind->plan_size);
    if (!step->path || (kind->plan_size && !step->plan))
        return hr_fail_memory(err, "a table's fields");
    HR_TRY(kind->plan(planner, step, request, err));
    ((hr_schema_node *)planner->schema->nodes.data)[step->node].is_as_stored =
        hr_is_as_stored(request);
    return HR_OK;
}

hr_status hr_step_add_children(hr_step *step, size_t count, hr_error *err) {
    step->children = calloc(count + 1, sizeof *step->children);
    if (!step->children) return hr_fail_memory(err, "a table's fields");
    step->n_children = count;
    return HR_OK;
}

hr_status hr_step_wrap(hr_planner *planner, hr_step *step, const hr_request *request,
                       hr_error *err) {
    HR_TRY(hr_step_add_children(step, 1, err));
    step->children->from = step->from->children;
    return hr_step_plan(planner, step->children, request, err);
}

hr_status hr_planner_add_fixed_lists(hr_planner *planner, const char *name, int64_t width,
                                     hr_error *err) {
    char format[32];
    snprintf(format, sizeof format, "+w:%d", (int)width);
    hr_schema_node lists = {.format = format, .n_buffers = 1, .n_children = 1, .width = width};
    return hr_schema_add(planner->schema, name, lists, err);
}

hr_status hr_steps_plan(hr_steps *steps, const hr_table *table, const hr_table_options *options,
                        hr_schema *schema, hr_error *err) {
    *steps = (hr_steps){.root.from = &table->type};
    hr_planner planner = {steps, schema, .keeps_nulls = options->flags & HR_TABLE_KEEP_NULLS};
    hr_request root = {.name = "", .path = "", .options = &(hr_field_options){0}};
    hr_status status = hr_columns_choose(&planner.columns, &table->type, options, err);
    if (status == HR_OK) status = hr_step_plan(&planner, &steps->root, &root, err);
    if (status == HR_OK) status = hr_columns_check_used(&planner.columns, err);
    if (status == HR_OK) status = hr_schema_finish(schema, err);
    hr_columns_free(&planner.columns);
    return status == HR_OK ? hr_steps_scan(&steps->root, table, err) : status;
}

const struct hr_categories *hr_step_categories(const hr_step *step, const char *path) {
    if (step->categories) return strcmp(step->path, path) == 0 ? step->categories : NULL;
    const struct hr_categories *found = NULL;
    for (size_t i = 0; !found && i < step->n_children; i++)
        found = hr_step_categories(&step->children[i], path);
    return found;
}

static void free_step(hr_step *step) {
    for (size_t i = 0; i < step->n_children; i++) free_step(&step->children[i]);
    if (step->plan && step->kind->free_plan) step->kind->free_plan(step->plan);
    free(step->plan);
    free(step->children);
    free(step->path);
}

void hr_steps_free(hr_steps *steps) {
    free_step(&steps->root);
    *steps = (hr_steps){0};
}
