/* What the kinds that read lists share. */
#ifndef HR_FIELDS_KINDS_LIST_H
#define HR_FIELDS_KINDS_LIST_H

#include "fields/kind.h"

static inline bool hr_holds_lists(const hr_arrow_type *type) {
    return type->layout == HR_LISTS || type->layout == HR_LIST_VIEWS ||
           type->layout == HR_FIXED_LISTS;
}

/* The elements of list i of the run. A run of nulls or of padding has none. */
static inline hr_run hr_list_elements(const hr_arrow_type *type, const hr_run *run, int64_t i) {
    if (run->kind != HR_DATA_RUN) return (hr_run){.position = run->position};
    hr_range range = hr_array_range(type, run->array, run->start + i);
    return (hr_run){run->array->children[0], range.start, range.count, run->position, HR_DATA_RUN};
}

/* The same, for a run of data that may contain nulls. */
static inline hr_run hr_nullable_list_elements(const hr_arrow_type *type, const hr_run *run,
                                               int64_t i) {
    if (run->kind == HR_DATA_RUN && hr_array_is_null(type, run->array, run->start + i))
        return (hr_run){.position = run->position};
    return hr_list_elements(type, run, i);
}

/* Adds a node of large lists that all have one length, which may differ between batches. */
hr_status hr_list_add_even(hr_planner *planner, const char *name, hr_error *err);

/* Writes the offsets of such a node. */
hr_status hr_list_write_even(hr_gatherer *self, size_t node, int64_t lists, int64_t width,
                             hr_error *err);

/* Finds the length that most lists have, if there is one, so that an error blames the odd row and
 * not the others. This is Boyer and Moore's majority vote. A zeroed one is ready. */
typedef struct hr_usual_length {
    int64_t length;
    int64_t lead;
} hr_usual_length;

static inline void hr_usual_length_add(hr_usual_length *usual, int64_t length) {
    if (usual->lead == 0) usual->length = length;
    usual->lead += length == usual->length ? 1 : -1;
}

/* Fails with HR_DATA, for a list that is not padded and does not have the usual length. */
hr_status hr_fail_uneven(int64_t length, int64_t usual, hr_error *err);

#endif
