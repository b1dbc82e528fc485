#ifndef HR_BINDING_SCHEDULE_H
#define HR_BINDING_SCHEDULE_H

#include "module.h"

#include "loader/schedule.h"

/* The plan of a Schedule's next epoch. */
hr_plan *open_schedule(PyObject *schedule);

PyObject *make_permutation(PyObject *module, PyObject *arguments);

#endif
