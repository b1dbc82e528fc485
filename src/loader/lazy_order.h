/* The default order for a lazy table. Saved states depend on it. */
#ifndef HR_LOADER_LAZY_ORDER_H
#define HR_LOADER_LAZY_ORDER_H

#include <headrace/loader.h>

#include "table/table.h"

/* Fills in the options that the user left at zero, so that an epoch reads each chunk once and keeps
 * only a few chunks in memory.
 * block_starts: empty. The options may then point into it. To be freed, even on failure. */
hr_status hr_lazy_order_defaults(const hr_table *table, hr_loader_options *options,
                                 hr_bytes *block_starts, hr_error *err);

#endif
