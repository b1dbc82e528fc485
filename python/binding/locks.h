/* Noting which of multiprocessing's locks a worker process holds. */
#ifndef HR_BINDING_LOCKS_H
#define HR_BINDING_LOCKS_H

#include "module.h"

/* Only in a worker process. From now on, the locks that it was started with are noted in its worker
 * status. Does nothing in an interpreter whose locks are not made in the way that we know. */
int record_locks(void);

#endif
