/* Checks that the batches of two sources can be merged. */
#ifndef HR_FIELDS_AGREEMENT_H
#define HR_FIELDS_AGREEMENT_H

#include "pool/source.h"

typedef struct hr_named_source {
    const char *name;
    const hr_source *source;
} hr_named_source;

/* Finds, for each node of the first's schema, that of the other which has the same path.
 * Returns HR_DATA, naming both sources and the column, if their columns or types differ. */
hr_status hr_match_nodes(hr_named_source first, hr_named_source other, size_t *other_nodes,
                         hr_error *err);

/* For the sources of two tables: returns HR_DATA unless they have found the same categories. */
hr_status hr_match_categories(hr_named_source first, hr_named_source other, hr_error *err);

#endif
