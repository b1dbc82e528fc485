#ifndef HR_BINDING_SCHEDULE_H
#define HR_BINDING_SCHEDULE_H

#include "module.h"

#include "loader/host.h"

/* An iterator over a Schedule's next epoch; returned owned. */
hr_iter *begin_epoch(PyObject *schedule, hr_pool *pool, const hr_iter_options *options);

PyObject *make_permutation(PyObject *module, PyObject *arguments);

#endif
