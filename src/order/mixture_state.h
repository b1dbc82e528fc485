/* The state of a mixture's cursor, which holds that of each inner order. This is a stored format,
 * which docs/order.md describes. The functions of state.h call these. */
#ifndef HR_ORDER_MIXTURE_STATE_H
#define HR_ORDER_MIXTURE_STATE_H

#include "order/cursor.h"

hr_status hr_mixture_state_write(const hr_cursor *cursor, hr_bytes *text, hr_error *err);
hr_status hr_mixture_state_read(hr_cursor *cursor, const char *text, bool any_seed, hr_error *err);

#endif
