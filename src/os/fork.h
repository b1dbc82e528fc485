/* Keeping our resources out of forked children, whoever forks them. */
#ifndef HR_OS_FORK_H
#define HR_OS_FORK_H

#include "base/error.h"

#include <stdint.h>

/* The number of forks between the first process that called this and the current one. An object
 * that was made at another depth is an inherited copy: its workers, descriptors and locks belong to
 * the parent. */
uint64_t hr_os_fork_depth(void);

/* How many times this process has begun to fork. */
uint64_t hr_os_forks(void);

/* Calls `make`, which fills `fds`, or returns -1 and sets errno. Every forked child will close
 * fds[0]; no fork can happen before that is arranged. On failure both descriptors are -1. */
hr_status hr_os_open_private(int (*make)(int fds[2]), int fds[2], const char *action,
                             hr_error *err);

/* Closes any descriptor of ours and sets it to -1. Does nothing if it is already -1. */
void hr_os_close(int *fd);

#endif
