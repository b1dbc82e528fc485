/* Sources for a Schedule and for a Gatherer of a mixture. */
#ifndef HR_BINDING_MIXTURE_H
#define HR_BINDING_MIXTURE_H

#include "module.h"

/* A source that has only row numbers, for an order whose rows come from another source.
 * out: on HR_OK returned owned. */
hr_status new_row_numbers(int64_t rows, hr_source **out, hr_error *err);

/* description: a _Mixture; see _core.pyi.
 * out:         on HR_OK returned owned. */
hr_status new_mixture(module_state *state, PyObject *description, hr_source **out, hr_error *err);

#endif
