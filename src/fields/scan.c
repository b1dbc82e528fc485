#include "fields/scan.h"

#include "fields/kind.h"

/* Whether the step, or one below it that is not inside a dictionary, needs the scan. */
static bool needs_rows(const hr_step *step) {
    if (step->from->layout == HR_DICTIONARY) return false;
    for (size_t i = 0; i < step->n_children; i++)
        if (needs_rows(&step->children[i])) return true;
    return step->needs_scan;
}

/* Follows the rows down, so that values outside a slice or beneath a null do not count. */
static hr_status scan_range(hr_step *step, const hr_array *array, hr_range elements,
                            hr_error *err) {
    const hr_arrow_type *from = step->from;
    if (!needs_rows(step)) return HR_OK;
    for (int64_t i = elements.start; elements.count--; i++) {
        if (hr_array_is_null(from, array, i)) continue;
        if (step->needs_scan) HR_TRY(step->kind->scan(step, hr_array_value(from, array, i), err));
        for (size_t k = 0; k < step->n_children; k++) {
            hr_range parts = from->layout == HR_STRUCTS ? (hr_range){array->offset + i, 1}
                                                        : hr_array_range(from, array, i);
            hr_step *child = &step->children[k];
            HR_TRY(scan_range(child, array->children[child->member], parts, err));
        }
    }
    return HR_OK;
}

/* is_whole: the array is a chunk or a dictionary, so all of its elements count. */
static hr_status visit(hr_step *step, const hr_array *array, bool is_whole, hr_error *err) {
    if (is_whole) HR_TRY(scan_range(step, array, (hr_range){0, array->length}, err));
    for (size_t i = 0; i < step->n_children; i++) {
        hr_step *child = &step->children[i];
        HR_TRY(visit(child, hr_array_child(step->from, array, child->member),
                     step->from->layout == HR_DICTIONARY, err));
    }
    return HR_OK;
}

static hr_status refuse_scans(const hr_step *step, hr_error *err) {
    if (step->needs_scan)
        return hr_fail(
            err, HR_INVALID,
            "column '%.200s' becomes codes, and a lazy table cannot find its categories; "
            "give them in its field, or set HR_FIELD_DECODE for a dictionary",
            step->path);
    for (size_t i = 0; i < step->n_children; i++) HR_TRY(refuse_scans(&step->children[i], err));
    return HR_OK;
}

hr_status hr_steps_scan(hr_step *root, const hr_table *table, hr_error *err) {
    if (!table->resident) return refuse_scans(root, err);
    for (int64_t i = 0; i < table->n_chunks; i++)
        HR_TRY(visit(root, &table->resident->chunks[i]->array, true, err));
    return HR_OK;
}
