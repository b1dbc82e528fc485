/* A pass over the table before the first batch, for steps that depend on all of their values. Codes
 * use it to find their categories. */
#ifndef HR_FIELDS_SCAN_H
#define HR_FIELDS_SCAN_H

#include "fields/steps.h"

/* Gives each step that has needs_scan its values, apart from nulls, in the order of the table's
 * resident chunks. Inside a dictionary, the step gets all of the dictionary's values.
 * Returns HR_INVALID if the table is lazy and some step needs the scan. */
hr_status hr_steps_scan(hr_step *root, const hr_table *table, hr_error *err);

#endif
