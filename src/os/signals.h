/* Which signals a worker process survives.
 *
 * A scheduler may send a signal to every process of a job. If the program handles or ignores that
 * signal, the job continues, so its workers must survive too. But they must not run the program's
 * handler. */
#ifndef HR_OS_SIGNALS_H
#define HR_OS_SIGNALS_H

#include <stdint.h>

/* Signal n has the bit n - 1. */
typedef struct hr_signals {
    uint64_t caught;
    uint64_t ignored;
} hr_signals;

/* The signals that this process handles or ignores, except SIGTERM, the signals of a crash, and
 * those that are harmless by default. */
hr_signals hr_signals_survived(void);

/* Makes these signals do nothing. */
void hr_signals_survive(hr_signals survived);

/* Calls hr_signals_survive, gives every other signal its default action, and unblocks all
 * signals. */
void hr_signals_reset(hr_signals survived);

#endif
