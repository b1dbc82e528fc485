/* A Python dataset as a source of the engine. */
#ifndef HR_BINDING_SOURCE_H
#define HR_BINDING_SOURCE_H

#include "module.h"

#include "pool/source.h"

/* Its owner keeps the objects alive, and sets them to NULL, under the GIL, before it lets go: so
 * the garbage collector sees every reference, and a thread that outlives the owner finds none. */
typedef struct python_source {
    hr_source source;
    module_state *state;
    PyObject *config;
    PyObject *process_launcher; /* of processes, or NULL */
    struct fetcher *fetchers;   /* of the workers in this process; guarded by the GIL */
} python_source;

python_source *new_source(module_state *state, PyObject *config, PyObject *process_launcher);

/* Ends the owner's part. Accepts NULL. */
void disown_source(python_source *self);

/* Wraps the current exception, which it clears, in a Failure. place: where it was raised, or "". */
PyObject *catch_failure(module_state *state, const char *place);

/* Shows the collector what idle workers in this process hold, which may lead back to their pool.
 * self: may be NULL. */
int visit_workers(const python_source *self, visitproc visit, void *arg);

#endif
