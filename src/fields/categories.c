#include "fields/categories.h"

hr_status hr_categories_take(hr_step *step, const hr_field_options *options, hr_error *err) {
    const int64_t *offsets = options->category_offsets;
    step->has_categories = offsets;
    step->has_unknown = options->unknown;
    if (options->unknown) step->unknown = *options->unknown;
    for (int64_t i = 0; offsets && i < options->n_categories; i++) {
        int64_t size = offsets[i] < 0 ? -1 : offsets[i + 1] - offsets[i];
        if (offsets[i + 1] < 0 || size < 0 || (size && !options->category_bytes))
            return hr_fail(err, HR_INVALID, "category_offsets must rise, within category_bytes");
        hr_value value = {size ? options->category_bytes + offsets[i] : "", (size_t)size};
        int64_t code = options->category_codes ? options->category_codes[i] : i;
        HR_TRY(hr_vocabulary_add(&step->vocabulary, value, code, err));
    }
    return HR_OK;
}

static hr_status collect(hr_step *step, const hr_array *array, hr_error *err) {
    hr_vocabulary *vocabulary = &step->vocabulary;
    bool is_open = step->action == HR_ENCODE && !step->has_categories;
    for (int64_t i = 0; is_open && step->from->layout != HR_NULLS && i < array->length; i++)
        if (!hr_array_is_null(step->from, array, i))
            HR_TRY(hr_vocabulary_add(vocabulary, hr_array_value(step->from, array, i),
                                     (int64_t)vocabulary->count, err));
    for (hr_step *child = step->children; child && child < step->children + step->n_children;
         child++)
        HR_TRY(collect(
            child, step->action == HR_LOOK_UP ? array->dictionary : array->children[child->member],
            err));
    return HR_OK;
}

hr_status hr_categories_collect(hr_step *root, const hr_table *table, hr_error *err) {
    for (int64_t i = 0; table->resident && i < table->n_chunks; i++)
        HR_TRY(collect(root, &table->resident->chunks[i]->array, err));
    return HR_OK;
}
