/* What the kinds that read lists share. */
#ifndef HR_FIELDS_KINDS_LIST_H
#define HR_FIELDS_KINDS_LIST_H

#include "fields/kind.h"

static inline bool hr_holds_lists(const hr_arrow_type *type) {
    return type->layout == HR_LISTS || type->layout == HR_LIST_VIEWS ||
           type->layout == HR_FIXED_LISTS;
}

/* The elements of list i of the run. A null list has none. */
static inline hr_run hr_list_elements(const hr_step *step, const hr_run *run, int64_t i) {
    if (run->kind != HR_DATA_RUN) return (hr_run){.position = run->position};
    hr_range range = hr_array_range(step->from, run->array, run->start + i);
    return (hr_run){run->array->children[0], range.start, range.count, run->position, HR_DATA_RUN};
}

/* Adds a node of large lists, and plans the child step for their elements. */
hr_status hr_list_plan(hr_planner *planner, hr_step *step, const hr_request *request,
                       bool is_padded, hr_error *err);

#endif
