/* Keeping our resources out of forked children, whoever forks them. */
#ifndef HR_OS_FORK_H
#define HR_OS_FORK_H

#include "base/error.h"

#include <stdint.h>

/* Differs between a process and every child forked from it. An object that was made under another
 * lineage is a copy: its workers, descriptors and locks belong to the parent. */
uint64_t hr_os_lineage(void);

/* How many times this process has begun to fork. */
uint64_t hr_os_forks(void);

/* Runs `make`, which fills fds or returns -1 and sets errno, and has the first of them closed in
 * every forked child. No fork can come between the two. On failure both are -1. */
hr_status hr_os_open_private(int (*make)(int fds[2]), int fds[2], const char *action,
                             hr_error *err);

/* Closes any descriptor of ours and sets it to -1, which it also accepts. */
void hr_os_close(int *fd);

#endif
