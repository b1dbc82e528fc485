/* Structs, with a child step for each member. The root is the struct of the batch's columns. */
#include "fields/kind.h"

#include <stdio.h>
#include <stdlib.h>

static bool applies(const hr_arrow_type *from, const hr_request *request) {
    (void)request;
    return from->layout == HR_STRUCTS;
}

static hr_status plan_member(hr_planner *planner, hr_step *member, const hr_request *parent,
                             bool is_column, hr_error *err) {
    const char *name = member->from->name;
    size_t size = strlen(parent->path) + strlen(name) + 2;
    char *path = malloc(size);
    if (!path) return hr_fail_memory(err, "a table's fields");
    snprintf(path, size, "%s%s%s", parent->path, is_column ? "" : ".", name);
    const hr_field_options *options =
        hr_is_as_stored(parent) ? parent->options : hr_columns_use(&planner->columns, path);
    hr_status status =
        hr_step_plan(planner, member, &(hr_request){name, path, .options = options}, err);
    free(path);
    return status;
}

static hr_status plan_child(hr_planner *planner, hr_step *step, size_t i, const hr_request *request,
                            hr_error *err) {
    bool is_root = step == &planner->steps->root;
    hr_batch_column column = is_root ? planner->columns.chosen[i] : (hr_batch_column){.member = i};
    hr_step *child = &step->children[i];
    const char *name;
    hr_status status;
    if (column.made_by) {
        const hr_field_options *options = &column.made_by->options;
        *child = (hr_step){.from = step->from, .has_inputs = true};
        name = options->path;
        status = hr_step_plan(planner, child, &(hr_request){name, name, .options = options}, err);
    } else {
        *child = (hr_step){.from = &step->from->children[column.member], .member = column.member};
        name = child->from->name;
        status = plan_member(planner, child, request, is_root, err);
    }
    if (status == HR_DATA) hr_error_prefix(err, "%s '%.200s'", is_root ? "column" : "member", name);
    return status;
}

static hr_status plan(hr_planner *planner, hr_step *step, const hr_request *request,
                      hr_error *err) {
    hr_field_options allowed = {.flags = request->options->flags & HR_FIELD_AS_STORED};
    if (!hr_field_has_only(request->options, allowed))
        return hr_fail(err, HR_DATA, "it holds structs; give the field to their members");
    bool is_root = step == &planner->steps->root;
    step->has_bitmap &= !is_root;
    hr_schema *schema = planner->schema;
    HR_TRY(hr_schema_add(schema, request->name, (hr_schema_node){.format = "+s", .n_buffers = 1},
                         err));
    size_t count = is_root ? planner->columns.n_chosen : step->from->n_children;
    HR_TRY(hr_step_add_children(step, count, err));
    for (size_t i = 0; i < count; i++) {
        HR_TRY(plan_child(planner, step, i, request, err));
        /* A child may add several members, such as its own and a mask. */
        size_t node = step->children[i].node;
        for (; node < hr_schema_size(schema); node = hr_schema_after(schema, node))
            ((hr_schema_node *)schema->nodes.data)[step->node].n_children++;
    }
    return HR_OK;
}

static const hr_runs *runs_of_member(hr_runs *members, const hr_runs *structs, size_t index) {
    for (const hr_run *run = hr_runs_begin(structs); run != hr_runs_end(structs); run++) {
        hr_run member = *run;
        if (run->kind == HR_DATA_RUN) {
            member.array = run->array->children[index];
            member.start += run->array->offset;
        }
        hr_runs_add(members, member);
    }
    return members;
}

static hr_status gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                        hr_error *err) {
    for (size_t i = 0; i < step->n_children; i++) {
        const hr_step *child = &step->children[i];
        const hr_runs *inner = child->has_inputs ? runs
                                                 : runs_of_member(hr_gather_child_runs(self, step),
                                                                  runs, child->member);
        HR_TRY(hr_gather(self, child, inner, err));
    }
    return HR_OK;
}

const hr_field_kind hr_struct_kind = {.applies = applies, .plan = plan, .gather = gather};
