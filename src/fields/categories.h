/* Filling the vocabularies of the steps that make codes. */
#ifndef HR_FIELDS_CATEGORIES_H
#define HR_FIELDS_CATEGORIES_H

#include "fields/steps.h"

bool hr_value_is_nan(const hr_arrow_type *type, hr_value value);

/* The bytes by which a vocabulary knows a value: the same for both zeros, and for every NaN. */
hr_value hr_category_of(const hr_arrow_type *type, hr_value value);

/* With the categories of the step's field, if that has any. */
hr_status hr_categories_take(hr_step *step, const hr_field_options *options, hr_error *err);

/* For all steps that were given none, with the values of the table's resident chunks. */
hr_status hr_categories_collect(hr_step *root, const hr_table *table, hr_error *err);

#endif
