/* A worker: claims tasks, has the source fill their slabs, and publishes them. The same code runs
 * in a process, in a thread and in the consumer. */
#ifndef HR_POOL_WORKER_H
#define HR_POOL_WORKER_H

#include "pool/task_table.h"

/* A slab that the consumer has sent. It is mapped when it is first needed. */
typedef struct hr_mirror {
    uint64_t serial;
    int fd;
    hr_slab *slab;
} hr_mirror;

typedef struct hr_worker {
    hr_task_table *task_table;
    hr_worker_status *worker_status;
    hr_source *source;
    int channel;        /* -1 in the consumer */
    hr_mirror *mirrors; /* by slot; NULL in the consumer's process */

    /* Called after a load is published, so that the batches that waited for it go out. */
    void (*after_load)(void *context);
    void *context;

    bool has_opened;
    hr_status opened; /* how that went */
    hr_error open_error;
    void *state;
    hr_task task;
    hr_writer writer;
} hr_worker;

void hr_worker_init(hr_worker *worker, hr_task_table *task_table, hr_worker_status *worker_status,
                    hr_source *source, int channel);

/* Does the task that lies in the slab, and leaves its outcome there.
 * Returns HR_OK, or HR_INTERRUPTED if there is no outcome. */
hr_status hr_worker_do(hr_worker *worker, hr_slab *slab);

/* Claims, does and publishes the task that hr_task_table_find gave, unless another was quicker. */
hr_status hr_worker_take(hr_worker *worker, int slot, hr_slot_state slot_state);

/* Works until the pool stops, then closes. Returns HR_OK, or why it could not go on. */
hr_status hr_worker_run(hr_worker *worker);

void hr_worker_close(hr_worker *worker);

/* The life of a worker process, once it has become one. Returns as hr_worker_run does. */
hr_status hr_worker_serve(hr_source *source, int channel);

/* The worker status of this process from hr_worker_serve on. NULL in any other, its children
 * included. */
hr_worker_status *hr_worker_own_worker_status(void);

#endif
