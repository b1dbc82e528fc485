/* Plans, from their descriptions in Python. */
#ifndef HR_BINDING_PLANS_H
#define HR_BINDING_PLANS_H

#include "module.h"

#include "loader/plan.h"
#include "pool/pool.h"

/* description: one of the tuples in _plans.py, which the caller keeps alive for the plan. */
hr_plan *new_plan(module_state *state, PyObject *description, const hr_pool_options *pool,
                  bool ordered);

PyObject *skip_batches(PyObject *module, PyObject *arguments);

#endif
