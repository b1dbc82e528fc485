/* A byte stream between the consumer and one worker, which can also carry descriptors. */
#ifndef HR_OS_CHANNEL_H
#define HR_OS_CHANNEL_H

#include "base/error.h"

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>

/* ends[0] is the consumer's, which forked children do not inherit; ends[1] is the worker's. */
hr_status hr_channel_open(int ends[2], hr_error *err);

/* Sends a short message whole, with fd unless that is -1. Never blocks and raises no SIGPIPE.
 * Returns HR_TIMEOUT if there is no room now, HR_END if nobody listens, or a failure. */
hr_status hr_channel_send(int channel, const void *data, size_t size, int fd, hr_error *err);

/* Receives between 1 and *size bytes, and sets *size. fd: NULL, or set to a descriptor that came
 * with them (returned owned) or -1. Returns HR_TIMEOUT if there is nothing and `wait` is false,
 * HR_INTERRUPTED after a signal handler, HR_END once the other end has gone, or a failure. */
hr_status hr_channel_receive(int channel, void *data, size_t *size, int *fd, bool wait,
                             hr_error *err);

/* Lets the other end see HR_END, whoever else holds a copy of this one. */
void hr_channel_hang_up(int channel);

/* Waits until one of the channels has something to receive. Negative descriptors are passed over.
 * Returns HR_OK, also when the time is up, or HR_INTERRUPTED. */
hr_status hr_channel_wait(struct pollfd *channels, size_t count, int timeout_ms);

#endif
