#include "fields/field_options.h"

#include "base/options.h"
#include "batch/types.h"

#include <math.h>

enum {
    KNOWN_FLAGS = 2 * HR_FIELD_AS_STORED - 1,
};

bool hr_field_options_have_values(const hr_field_options *options) {
    return (options->flags & ~(uint32_t)HR_FIELD_AS_STORED) || options->type || options->fill ||
           options->padding || options->category_offsets || options->unknown;
}

static hr_status check_sparse(const hr_field_options *options, hr_error *err) {
    const uint32_t own_flags = HR_FIELD_SPARSE | HR_FIELD_LOG1P;
    if (!options->width && ((options->flags & own_flags) || options->normalize != 0))
        return hr_fail(err, HR_INVALID,
                       "normalize, HR_FIELD_SPARSE and HR_FIELD_LOG1P need a width");
    if (options->width && ((options->flags & ~own_flags) || options->fill || options->padding ||
                           options->category_offsets || options->unknown))
        return hr_fail(err, HR_INVALID, "sparse rows take no codes, fill or padding");
    if (!(options->normalize >= 0 && isfinite(options->normalize)))
        return hr_fail(err, HR_INVALID, "normalize must be finite, and not negative");
    return hr_check_range("width", options->width, 0, INT32_MAX, err);
}

static hr_status read_stack(hr_field_options *field, hr_stack_options *ours, hr_error *err) {
    if (field->flags || field->padding || field->category_offsets || field->unknown ||
        field->width || field->image)
        return hr_fail(err, HR_INVALID, "a field with a stack takes only a type and a fill");
    HR_TRY(hr_options_read(ours, sizeof *ours, field->stack, "hr_stack_options", err));
    field->stack = ours;
    if (!ours->columns) return hr_fail(err, HR_INVALID, "a stack needs columns");
    return hr_check_range("a stack's n_columns", (int64_t)ours->n_columns, 1, HR_MAX_STACKED, err);
}

hr_status hr_field_options_read(hr_field_options *ours, hr_stack_options *stack,
                                const hr_field_options *given, hr_error *err) {
    HR_TRY(hr_options_read(ours, sizeof *ours, given, "hr_field_options", err));
    if (!ours->path) return hr_fail(err, HR_INVALID, "a field needs a path");
    if (ours->flags & ~(uint32_t)KNOWN_FLAGS)
        return hr_fail(err, HR_INVALID, "a field's flags have a bit that is not known");
    if (ours->type && ((unsigned)ours->type >= HR_N_TYPES || hr_types[ours->type].size == 0))
        return hr_fail(err, HR_INVALID, "a field's type must be one of numbers");
    if ((ours->flags & HR_FIELD_CODES) && (ours->flags & HR_FIELD_DECODE))
        return hr_fail(err, HR_INVALID, "HR_FIELD_CODES and HR_FIELD_DECODE exclude each other");
    if (!ours->padding &&
        (ours->mask || ours->multiple_of || ours->max_length || (ours->flags & HR_FIELD_PAD_LEFT)))
        return hr_fail(err, HR_INVALID,
                       "mask, multiple_of, max_length and HR_FIELD_PAD_LEFT need padding");
    if (!ours->category_offsets && (ours->n_categories || ours->category_codes))
        return hr_fail(err, HR_INVALID, "n_categories and category_codes need category_offsets");
    if (ours->image && (ours->width || hr_field_options_have_values(ours)))
        return hr_fail(err, HR_INVALID, "a field with an image takes no other option");
    if ((ours->flags & HR_FIELD_AS_STORED) &&
        (ours->image || ours->width || hr_field_options_have_values(ours)))
        return hr_fail(err, HR_INVALID, "a field with HR_FIELD_AS_STORED takes no other option");
    if (ours->stack) HR_TRY(read_stack(ours, stack, err));
    HR_TRY(check_sparse(ours, err));
    HR_TRY(hr_check_range("n_categories", ours->n_categories, 0, INT64_MAX, err));
    HR_TRY(hr_check_range("multiple_of", ours->multiple_of, 0, INT32_MAX, err));
    return hr_check_range("max_length", ours->max_length, 0, INT64_MAX, err);
}
