/* A worker: claims tasks, lets the source fill their slabs, and publishes the results. The same
 * code runs in a process, in a thread and in the consumer. */
#ifndef HR_POOL_WORKER_H
#define HR_POOL_WORKER_H

#include "pool/task_table.h"

/* A slab that the consumer has sent. It is mapped when it is first needed. */
typedef struct hr_received_slab {
    uint64_t serial;
    int fd;
    hr_slab *slab;
} hr_received_slab;

typedef struct hr_worker {
    hr_task_table *task_table;
    hr_worker_status *status;
    hr_source *source;
    int channel;             /* -1 in the consumer */
    hr_received_slab *slabs; /* by slot; NULL in the consumer's process */

    /* Called after a load is published, to post the batches that waited for it. */
    void (*after_load)(void *context);
    void *context;

    bool has_opened;
    hr_status opened; /* the result of opening the source */
    hr_error open_error;
    void *state;
    hr_task task;
    hr_writer writer;
} hr_worker;

void hr_worker_init(hr_worker *worker, hr_task_table *task_table, hr_worker_status *worker_status,
                    hr_source *source, int channel);

/* Does the task that is stored in the slab, and writes its outcome there. Returns HR_OK, or
 * HR_INTERRUPTED if there is no outcome. */
hr_status hr_worker_do(hr_worker *worker, hr_slab *slab);

/* Claims, does and publishes the task that hr_task_table_find returned, unless another worker
 * claimed it first. */
hr_status hr_worker_take(hr_worker *worker, int slot, hr_slot_state slot_state);

/* Works until the pool stops, then closes the source. Returns HR_OK, or the error that stopped
 * it. */
hr_status hr_worker_run(hr_worker *worker);

void hr_worker_close(hr_worker *worker);

/* The main loop of a worker process, after hr_os_become_worker. Returns like hr_worker_run. */
hr_status hr_worker_serve(hr_source *source, int channel);

/* In a process that has called hr_worker_serve, returns its worker status. Returns NULL in any
 * other process, including its children. */
hr_worker_status *hr_own_worker_status(void);

#endif
