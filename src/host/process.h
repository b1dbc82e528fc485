/* Worker processes that a host language starts and runs itself. */
#ifndef HR_HOST_PROCESS_H
#define HR_HOST_PROCESS_H

#include <headrace/source.h>

#include "os/mappings.h" /* to find which data a forked worker shares with its parent */
#include "os/process.h"  /* to fork and to exit */
#include "os/share.h"
#include "os/usage.h"
#include "pool/lock_record.h"

/* A new anonymous file in memory. out: returned owned, for close(). */
hr_status hr_host_memory_file(int *out, hr_error *err);

/* The first call in a new worker process. Ends the process if the consumer has gone. */
void hr_host_become_worker(int lifeline, hr_signals survived);

/* Does tasks until the pool stops. Returns whether the worker ended normally. */
bool hr_host_serve(hr_source *source, int channel);

/* Whether this process has called hr_host_serve. The functions below do nothing unless it has, and
 * are for one thread at a time. */
bool hr_host_is_worker(void);

/* Reports to the consumer what the worker is waiting for, by adding bits to its wait_report. */
void hr_host_report_wait(int report);

/* Counts a lock in another process that the worker has taken (1) or released (-1). */
void hr_host_count_remote_lock(int change);

/* The record of the semaphore at this address. NULL if there is no room, or if the worker does not
 * share it: the shared ones are those that are open when this is first called. */
hr_held_lock *hr_host_find_lock(uintptr_t address);

#endif
