/* The limits that Linux control groups (v1 or v2) put on this process. */
#ifndef HR_OS_CGROUP_H
#define HR_OS_CGROUP_H

#include <stdint.h>

/* Returns the smallest quota of this process's cgroup and its visible ancestors, in CPUs, rounded
 * up. Returns INT_MAX if there is none. Files that are missing or damaged count as no quota.
 * root: put before every path that is read; "" except in tests. With "", the answer may be up to
 *       a second old. */
int hr_cgroup_cpu_quota(const char *root);

/* The same for the limit on memory, in bytes. Returns INT64_MAX if there is none. */
int64_t hr_cgroup_memory_limit(const char *root);

#endif
