/* The cursor of a mixture's order. Positions continue from one epoch to the next, and each step
 * takes consecutive ones. The functions of cursor.h call these. */
#ifndef HR_ORDER_MIXTURE_CURSOR_H
#define HR_ORDER_MIXTURE_CURSOR_H

#include "order/cursor.h"

/* No state or epoch starts later than this, which leaves room for any epoch. */
#define HR_MAX_POSITION (2 * HR_MAX_ROWS)

/* What a state says of one source. */
typedef struct hr_source_state {
    char *name;
    int64_t rows;
    int64_t given;
    int64_t blocks; /* a digest, as in hr_order_options */
    int64_t window_rows;
} hr_source_state;

/* What a cursor keeps of a state that it has loaded. It is immutable. */
struct hr_origin {
    hr_refs refs;
    hr_tally tally;
    hr_bytes absent; /* of hr_source_state, sorted by name: the sources that the mixture lacks */
};

void hr_source_states_free(hr_bytes *states); /* with their names */
void hr_origin_release(hr_origin *origin);    /* accepts NULL */

/* A tally for the cursor's position and later ones. It must be freed, even on failure. */
hr_status hr_mixture_cursor_tally(const hr_cursor *cursor, hr_tally *tally, hr_error *err);

/* The steps that are left in the epoch. */
int64_t hr_mixture_cursor_left(const hr_cursor *cursor);

/* The number of positions in the next steps, which must not go beyond the epoch. */
int64_t hr_mixture_cursor_rows(const hr_cursor *cursor, int64_t steps);

/* Takes that many steps. If none is left then, it moves to the next epoch. */
void hr_mixture_cursor_advance(hr_cursor *cursor, int64_t steps);

/* Takes all steps before a later epoch. Returns false if that is out of reach. */
bool hr_mixture_cursor_skip(hr_cursor *cursor, int64_t epoch);

#endif
