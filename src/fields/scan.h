/* A pass over the table before the first batch, which finds the categories that were not given. */
#ifndef HR_FIELDS_SCAN_H
#define HR_FIELDS_SCAN_H

#include "fields/steps.h"

/* Fills in the `categories` of each step that has them. If there is such a step, it reads every
 * chunk of a lazy table once, and holds one read at a time. Empty chunks do not count. */
hr_status hr_steps_scan(const hr_step *root, const hr_table *table, hr_error *err);

#endif
