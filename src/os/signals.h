/* Which signals a worker process survives.
 *
 * A scheduler may send a signal to every process of a job. If the program handles or ignores that
 * signal, the job goes on and so must its workers; but the handler is the program's alone. */
#ifndef HR_OS_SIGNALS_H
#define HR_OS_SIGNALS_H

#include <stdint.h>

/* Signal n has the bit n - 1. */
typedef struct hr_signals {
    uint64_t caught;
    uint64_t ignored;
} hr_signals;

/* Those of this process; but never SIGTERM, a crash, or one that does no harm by default. */
hr_signals hr_signals_survived(void);

/* Makes them do nothing. */
void hr_signals_survive(hr_signals survived);

/* As hr_signals_survive; and gives every other signal its default action, and unblocks all. */
void hr_signals_reset(hr_signals survived);

#endif
