/* This process's share of the machine: what its container allows, divided among the ranks of the
 * training job that run here. No order may depend on it. Any thread may call these functions.
 *
 * root: put before every path that is read; "" except in tests. */
#ifndef HR_OS_SHARE_H
#define HR_OS_SHARE_H

#include <stdint.h>

/* How many ranks run on this machine, according to the launcher's environment variables. */
int hr_os_local_ranks(void);

/* At least 1. A rank that is confined to its part of the job's CPUs keeps all of that part. */
int hr_os_cpu_share(const char *root);

/* The arithmetic of hr_os_cpu_share.
 * own, job: the CPUs on which this rank may run, and on which all ranks here may run. */
int hr_divide_cpus(int own, int job, int quota, int ranks);

/* In bytes. With an empty root, the limit is read at most about once a second. */
int64_t hr_os_memory_share(const char *root);

/* The size to use for a buffer or queue that usually has this many bytes. With a share of less than
 * 8 GB it is smaller in proportion, down to a sixteenth. */
int64_t hr_os_memory_budget(const char *root, int64_t usual);

#endif
