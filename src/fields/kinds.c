/* The table of all kinds of field. */
#include "base/options.h"
#include "fields/kind.h"

/* A step gets the first kind that applies, so the order matters. */
static const hr_field_kind *const kinds[] = {
    /* This wraps the step that the column would get if it were stored. */
    &hr_computed_kind,

    /* These take a whole column. */
    &hr_stack_kind,
    &hr_ranks_kind,
    &hr_sparse_kind,
    &hr_dense_kind,

    /* This takes the innermost lists, as the axes of an image. */
    &hr_raw_image_kind,

    /* These wrap a step for the values inside. */
    &hr_dictionary_kind,
    &hr_padded_kind,
    &hr_fixed_list_kind,
    &hr_even_list_kind,
    &hr_list_kind,

    /* These take the values inside any lists. The last applies to everything. */
    &hr_image_kind,
    &hr_struct_kind,
    &hr_codes_kind,
    &hr_bytes_kind,
    &hr_numbers_kind,
};

enum {
    N_KINDS = sizeof kinds / sizeof(void *),
};

const hr_field_kind *hr_field_kind_for(const hr_arrow_type *from, const hr_request *request) {
    size_t i = 0;
    while (!kinds[i]->applies(from, request)) i++;
    return kinds[i];
}

bool hr_field_has_only(const hr_field_options *options, hr_field_options own) {
    own.struct_size = options->struct_size;
    own.path = options->path;
    /* Options structs have no padding. */
    return memcmp((const char *)options, (const char *)&own, sizeof own) == 0;
}

/* Checks the options that belong to no single kind. */
static hr_status check_shared(const hr_field_options *options, hr_error *err) {
    uint32_t known_flags = HR_FIELD_AS_STORED;
    for (size_t i = 0; i < N_KINDS; i++) known_flags |= kinds[i]->flags;
    if (!options->path) return hr_fail(err, HR_INVALID, "a field needs a path");
    if (options->flags & ~known_flags)
        return hr_fail(err, HR_INVALID, "a field's flags have an unknown bit");
    if (options->type &&
        ((unsigned)options->type >= HR_N_TYPES || hr_types[options->type].size == 0))
        return hr_fail(err, HR_INVALID, "a field's type must be numeric");
    if ((options->flags & HR_FIELD_AS_STORED) &&
        !hr_field_has_only(options, (hr_field_options){.flags = HR_FIELD_AS_STORED}))
        return hr_fail(err, HR_INVALID, "a field with HR_FIELD_AS_STORED takes no other option");
    return HR_OK;
}

hr_status hr_given_field_read(hr_given_field *field, const hr_field_options *given, hr_error *err) {
    HR_TRY(hr_options_read(&field->options, sizeof field->options, given, "hr_field_options", err));
    HR_TRY(check_shared(&field->options, err));
    for (size_t i = 0; i < N_KINDS; i++)
        if (kinds[i]->check) HR_TRY(kinds[i]->check(field, err));
    return HR_OK;
}
