/* Plans, from their descriptions in Python. */
#ifndef HR_BINDING_PLANS_H
#define HR_BINDING_PLANS_H

#include "module.h"

#include "loader/host.h"

/* Starts an iterator over a plan; returned owned.
 * description: a plan's tuple, which the caller keeps alive for as long as the iterator. */
hr_iter *begin_plan(module_state *state, PyObject *description, hr_pool *pool,
                    const hr_iter_options *options);

PyObject *skip_batches(PyObject *module, PyObject *arguments);

#endif
