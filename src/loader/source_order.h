/* The order for a source. Lazy tables and mixtures have defaults of their own. */
#ifndef HR_LOADER_SOURCE_ORDER_H
#define HR_LOADER_SOURCE_ORDER_H

#include "order/order.h"
#include "pool/source.h"

/* As hr_order_new, but fills in the options that the user left at zero, so that a pass reads each
 * chunk once and keeps a bounded number of bytes in memory. */
hr_status hr_source_order(const hr_source *source, const hr_loader_options *given, hr_order **out,
                          hr_error *err);

#endif
