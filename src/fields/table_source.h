/* A table as a source; see hr_source_from_table. */
#ifndef HR_FIELDS_TABLE_SOURCE_H
#define HR_FIELDS_TABLE_SOURCE_H

#include "fields/steps.h"

/* NULL unless it is the source of a table. */
const hr_steps *hr_source_steps(const hr_source *source);

#endif
