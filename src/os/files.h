/* A forked child shares each open file's offset with its parent and siblings, so that their reads
 * silently land in each other's places. This gives it offsets of its own. */
#ifndef HR_OS_FILES_H
#define HR_OS_FILES_H

#include "base/bytes.h"

/* Before the fork, since the parent may read on afterwards: notes each regular file that is open
 * only for reading, and its offset. Files open for writing rely on the shared offset. */
hr_status hr_files_list(hr_bytes *files, hr_error *err);

/* In the child: opens those files anew, under the same numbers. */
void hr_files_reopen(const hr_bytes *files);

#endif
