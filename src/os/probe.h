/* Proving that a process is deadlocked, as opposed to slow. */
#ifndef HR_OS_PROBE_H
#define HR_OS_PROBE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Zero unless every thread of the process waits, with no timeout, on a futex in private memory,
 * and no timer or child's signal is expected. Only its own threads could end such a wait. Otherwise
 * a digest of when each thread last ran: two equal ones prove that none ever will again.
 * Where /proc cannot be read the answer is zero. */
uint64_t hr_os_standstill(pid_t pid);

/* Whether this process has other threads, which a fork would leave behind; true if unknown. */
bool hr_os_has_other_threads(void);

#endif
