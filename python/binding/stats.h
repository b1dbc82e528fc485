/* A loader's statistics, and the keys of its slow samples, as Python objects. */
#ifndef HR_BINDING_STATS_H
#define HR_BINDING_STATS_H

#include "module.h"

#include "loader/host.h"

/* A dict; see SharedResources.stats in _core.pyi. */
PyObject *read_stats(hr_statistics *statistics);

/* Gives a slow sample its key. False if that cannot be had; only an interruption is left set. */
bool identify_sample(module_state *state, const hr_task *task, int64_t position, hr_slow *sample);

/* Shows the collector the keys, which may lead back to their loader. */
int visit_slow_keys(hr_statistics *statistics, visitproc visit, void *arg);

#endif
