/* The number of CPUs, and a thread's use of them. Each call makes at least one system call. */
#ifndef HR_OS_USAGE_H
#define HR_OS_USAGE_H

#include <stdint.h>

/* How many CPUs this thread can keep busy: those in its affinity mask, or the process's cgroup
 * quota (rounded up) if that is smaller. At least 1. Thread-safe. The quota is read at most about
 * once a second, so frequent calls are cheap. */
int hr_os_usable_cpus(void);

/* How long this thread has run on a CPU. */
int64_t hr_os_on_cpu_ns(void);

/* How long this thread has waited for a CPU while ready to run; 0 if the system does not say. */
int64_t hr_os_queued_ns(void);

#endif
