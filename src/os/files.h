/* A forked child shares each open file's offset with its parent and siblings, so one process's read
 * silently moves the position of the others. These functions give the child offsets of its own. */
#ifndef HR_OS_FILES_H
#define HR_OS_FILES_H

#include "base/bytes.h"

/* Records each regular file that is open only for reading, and its offset. Call it before the fork,
 * because the parent may go on reading afterwards. Files that are open for writing are left out,
 * because they rely on the shared offset. */
hr_status hr_files_list(hr_bytes *files, hr_error *err);

/* In the child: opens those files again, with the same descriptor numbers. */
void hr_files_reopen(const hr_bytes *files);

#endif
