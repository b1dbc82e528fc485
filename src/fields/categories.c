#include "fields/categories.h"

#include "fields/convert.h"

#include <math.h>

/* 1 for a value that is not a float. */
static double as_float(const hr_arrow_type *type, hr_value value) {
    double number = 1;
    if (type->layout == HR_NUMBERS && hr_types[type->element].kind == 'f' &&
        value.size == (size_t)type->width)
        hr_convert(&number, HR_FLOAT64, value.data, type->element, 1);
    return number;
}

bool hr_value_is_nan(const hr_arrow_type *type, hr_value value) {
    return isnan(as_float(type, value));
}

hr_value hr_category_of(const hr_arrow_type *type, hr_value value) {
    double number = as_float(type, value);
    if (number == 0) value.data = "\0\0\0\0\0\0\0\0";
    if (isnan(number)) value.data = "\xff\xff\xff\xff\xff\xff\xff\xff";
    return value;
}

hr_status hr_categories_take(hr_step *step, const hr_field_options *options, hr_error *err) {
    const int64_t *offsets = options->category_offsets;
    step->has_categories = offsets;
    step->has_unknown = options->unknown;
    if (options->unknown) step->unknown = *options->unknown;
    for (int64_t i = 0; offsets && i < options->n_categories; i++) {
        int64_t size = offsets[i] < 0 || offsets[i + 1] < 0 ? -1 : offsets[i + 1] - offsets[i];
        if (size < 0 || (size && !options->category_bytes))
            return hr_fail(err, HR_INVALID, "category_offsets must rise, within category_bytes");
        hr_value value = {size ? options->category_bytes + offsets[i] : "", (size_t)size};
        int64_t code = options->category_codes ? options->category_codes[i] : i;
        HR_TRY(hr_vocabulary_add(&step->vocabulary, hr_category_of(step->from, value), code, err));
    }
    return HR_OK;
}

static hr_status add_value(hr_step *step, hr_value value, hr_error *err) {
    value = hr_category_of(step->from, value);
    if (hr_value_is_nan(step->from, value)) return HR_OK;
    return hr_vocabulary_add(&step->vocabulary, value, (int64_t)step->vocabulary.count, err);
}

/* Whether it, or a step below it that is not in a dictionary, still needs categories. */
static bool is_open(const hr_step *step) {
    if (step->action == HR_LOOK_UP || step->action == HR_STACK) return false;
    for (size_t i = 0; i < step->n_children; i++)
        if (is_open(&step->children[i])) return true;
    return step->action == HR_ENCODE && !step->has_categories && step->from->layout != HR_NULLS;
}

/* Follows the rows down, so that nothing counts that lies outside a slice or beneath a null. */
static hr_status collect(hr_step *step, const hr_array *array, hr_range elements, hr_error *err) {
    const hr_arrow_type *from = step->from;
    if (!is_open(step)) return HR_OK;
    for (int64_t i = elements.start; elements.count--; i++) {
        if (hr_array_is_null(from, array, i)) continue;
        if (step->action == HR_ENCODE) HR_TRY(add_value(step, hr_array_value(from, array, i), err));
        for (size_t k = 0; k < step->n_children; k++) {
            hr_range parts = from->layout == HR_STRUCTS ? (hr_range){array->offset + i, 1}
                                                        : hr_array_range(from, array, i);
            hr_step *child = &step->children[k];
            HR_TRY(collect(child, array->children[child->member], parts, err));
        }
    }
    return HR_OK;
}

/* An array that is whole is a chunk or a dictionary, all of whose elements count. */
static hr_status visit(hr_step *step, const hr_array *array, bool is_whole, hr_error *err) {
    if (is_whole) HR_TRY(collect(step, array, (hr_range){0, array->length}, err));
    for (size_t i = 0; i < step->n_children; i++) {
        hr_step *child = &step->children[i];
        if (child->action == HR_STACK) continue;
        HR_TRY(visit(child, hr_array_child(step->from, array, child->member),
                     step->action == HR_LOOK_UP, err));
    }
    return HR_OK;
}

hr_status hr_categories_collect(hr_step *root, const hr_table *table, hr_error *err) {
    for (int64_t i = 0; table->resident && i < table->n_chunks; i++)
        HR_TRY(visit(root, &table->resident->chunks[i]->array, true, err));
    return HR_OK;
}
