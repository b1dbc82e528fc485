/* A byte stream between the consumer and one worker, which can also carry descriptors. */
#ifndef HR_OS_CHANNEL_H
#define HR_OS_CHANNEL_H

#include "base/error.h"

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>

/* ends[0] is the consumer's, which forked children do not inherit; ends[1] is the worker's. */
hr_status hr_channel_open(int ends[2], hr_error *err);

/* Sends a short message in one piece, with `fd` unless that is -1. Never blocks or raises SIGPIPE.
 * Returns HR_OK, HR_TIMEOUT if the channel is full, HR_END if the other end is closed, or a
 * failure. */
hr_status hr_channel_send(int channel, const void *data, size_t size, int fd, hr_error *err);

/* Receives between 1 and *size bytes, and sets *size.
 * fd: NULL, or set to the descriptor that came with the bytes (returned owned), or to -1.
 * Returns HR_OK, HR_TIMEOUT if there is no data and `wait` is false, HR_INTERRUPTED after a signal
 * handler, HR_END once the other end is closed, or a failure. */
hr_status hr_channel_receive(int channel, void *data, size_t *size, int *fd, bool wait,
                             hr_error *err);

/* Makes the other end see HR_END, even if another process has a copy of this end. */
void hr_channel_hang_up(int channel);

/* Waits until one of the channels has data. Negative descriptors are ignored. Returns HR_OK, also
 * after a timeout, or HR_INTERRUPTED. */
hr_status hr_channel_wait(struct pollfd *channels, size_t count, int timeout_ms);

#endif
