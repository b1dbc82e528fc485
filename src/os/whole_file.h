/* Reading a file whose path comes from a table's row, and so cannot be trusted. */
#ifndef HR_OS_WHOLE_FILE_H
#define HR_OS_WHOLE_FILE_H

#include "base/bytes.h"

/* Replaces `contents` with those of a regular file of at most `limit` bytes. Never blocks on a pipe
 * or a device. Returns HR_DATA if the problem is with the file; the message does not include the
 * path. */
hr_status hr_read_whole_file(const char *path, size_t limit, hr_bytes *contents, hr_error *err);

#endif
