/* Recording which of multiprocessing's locks a worker process holds. */
#ifndef HR_BINDING_LOCKS_H
#define HR_BINDING_LOCKS_H

#include "module.h"

/* Only in a worker process. Starts recording, in the worker status, its use of the locks that it
 * was started with. Does nothing if the interpreter implements locks in an unknown way. */
int record_locks(void);

#endif
