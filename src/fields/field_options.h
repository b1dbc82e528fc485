/* Checking a field's options, as far as that needs no column. */
#ifndef HR_FIELDS_FIELD_OPTIONS_H
#define HR_FIELDS_FIELD_OPTIONS_H

#include <headrace/table.h>

#include <stdbool.h>

/* stack: receives the field's own, if it has one; `ours` then points to it. */
hr_status hr_field_options_read(hr_field_options *ours, hr_stack_options *stack,
                                const hr_field_options *given, hr_error *err);

/* Whether they ask anything of a column's numbers, codes or lists. */
bool hr_field_options_have_values(const hr_field_options *options);

#endif
