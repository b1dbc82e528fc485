/* The use of CPUs. Each of these takes a system call, or several. */
#ifndef HR_OS_USAGE_H
#define HR_OS_USAGE_H

#include <stdint.h>

/* How many this thread may run on. */
int hr_os_usable_cpus(void);

/* For how long this thread has run on one. */
int64_t hr_os_on_cpu_ns(void);

/* For how long it has been ready, and waited for one; zero where the system does not say. */
int64_t hr_os_queued_ns(void);

#endif
