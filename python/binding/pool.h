#ifndef HR_BINDING_POOL_H
#define HR_BINDING_POOL_H

#include "source.h"

#include "loader/host.h"

typedef struct pool_object {
    PyObject_HEAD
    PyObject *config;
    PyObject *process_launcher;
    python_source *source;
    hr_pool *pool;
} pool_object;

/* Whether the program is being ended by Ctrl-C or sys.exit, so that workers must stop at once. */
bool is_in_a_hurry(void);

#endif
