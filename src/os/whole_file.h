/* Reading a file that a table's row names, which may be anything. */
#ifndef HR_OS_WHOLE_FILE_H
#define HR_OS_WHOLE_FILE_H

#include "base/bytes.h"

/* Replaces `contents` with those of a regular file of at most `limit` bytes. It never waits for a
 * pipe or a device. Returns HR_DATA if the file is to blame; the message does not name it. */
hr_status hr_read_whole_file(const char *path, size_t limit, hr_bytes *contents, hr_error *err);

#endif
