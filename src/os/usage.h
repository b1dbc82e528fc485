/* The number of CPUs, and what a thread uses. Each call makes at least one system call. */
#ifndef HR_OS_USAGE_H
#define HR_OS_USAGE_H

#include <stdbool.h>
#include <stdint.h>

/* How many CPUs this thread can keep busy: those in its affinity mask, or the process's cgroup
 * quota (rounded up) if that is smaller. At least 1. Thread-safe. The quota is read at most about
 * once a second, so frequent calls are cheap. */
int hr_os_usable_cpus(void);

/* The same, if this thread's affinity mask were as wide as the container allows. It widens the mask
 * for a moment. */
int hr_os_permitted_cpus(void);

typedef struct hr_affinity {
    int first; /* the lowest CPU in the mask */
    int cpus;
} hr_affinity;

hr_affinity hr_os_affinity(void);

/* A thread's totals, with times in nanoseconds. Each is 0 if the system does not say. */
typedef struct hr_usage {
    int64_t on_cpu;
    int64_t queued;         /* waiting for a CPU while ready to run */
    int64_t process_on_cpu; /* of all threads */
    int64_t bytes_read;     /* by read() and the like, which includes a few for this call */
    int64_t disk_blocks;    /* that had to come from a disk, also for mapped files */
} hr_usage;

/* with_reads: whether to find `bytes_read`, which nearly doubles the cost. */
hr_usage hr_os_usage(bool with_reads);

/* Call this in a new process, on the thread that will ask for hr_os_copied_bytes. */
void hr_os_watch_copies(void);

/* How much of the memory that this process shared with its parent has become its own, by copy on
 * write. Measuring that takes milliseconds, so it is done only when page faults suggest a change:
 * the result may be a fifth or 32 MiB too low. */
int64_t hr_os_copied_bytes(void);

#endif
