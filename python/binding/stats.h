/* A loader's statistics, and the keys of its slow samples, as Python objects. */
#ifndef HR_BINDING_STATS_H
#define HR_BINDING_STATS_H

#include "module.h"

#include "loader/host.h"

/* A dict; see SharedResources.stats in _core.pyi. */
PyObject *read_stats(hr_statistics *statistics);

/* Sets a slow sample's key. False on failure; only an interruption is then left set. */
bool identify_sample(module_state *state, const hr_task *task, int64_t position, hr_slow *sample);

/* For tp_traverse: visits the keys, which may refer to their loader. */
int visit_slow_keys(hr_statistics *statistics, visitproc visit, void *arg);

#endif
