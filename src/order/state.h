/* A cursor as a JSON object, with the rules that it depends on: the stored format of a loader's
 * state, which docs/order.md describes. */
#ifndef HR_ORDER_STATE_H
#define HR_ORDER_STATE_H

#include "order/cursor.h"

/* Replaces the text, which ends in a zero byte that its size does not count. */
hr_status hr_state_write(const hr_cursor *cursor, hr_bytes *text, hr_error *err);

/* Moves the cursor to a saved place. With `any_seed` it takes on the state's seed.
 * Returns HR_DATA for a state that is damaged or of another order; then the cursor stays. */
hr_status hr_state_read(hr_cursor *cursor, const char *text, bool any_seed, hr_error *err);

#endif
