/* A Python dataset as a source of the engine. */
#ifndef HR_BINDING_SOURCE_H
#define HR_BINDING_SOURCE_H

#include "module.h"

/* The owner keeps these objects alive. Before it releases them, it sets them to NULL under the GIL.
 * So the garbage collector sees every reference, and a thread that outlives the owner finds NULL.
 */
typedef struct python_source {
    hr_source source;
    module_state *state;
    PyObject *config;
    PyObject *process_launcher; /* of processes, or NULL */
    struct fetcher *fetchers;   /* of the workers in this process; guarded by the GIL */
} python_source;

python_source *new_source(module_state *state, PyObject *config, PyObject *process_launcher);

/* The owner calls this to release the source. Accepts NULL. */
void disown_source(python_source *self);

/* Clears the current exception, and describes it as a worker's failure. If the exception must end
 * the worker or reach the training loop, it stays set, and the result is HR_INTERRUPTED. */
hr_status fail_from_exception(hr_worker_kind kind, hr_error *err);

/* Wraps the current exception, which it clears, in a Failure. `where` says what was being done, or
 * is "". */
PyObject *catch_failure(module_state *state, const char *where);

/* For tp_traverse: visits the objects of this process's idle workers, which may refer to the pool.
 * self: may be NULL. */
int visit_workers(const python_source *self, visitproc visit, void *arg);

/* Whether this thread is making a batch or loading chunks for a pool that is stopping. Needs no
 * GIL. */
bool is_worker_stopping(void);

#endif
