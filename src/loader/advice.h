/* From a loader's figures to what holds it back. */
#ifndef HR_LOADER_ADVICE_H
#define HR_LOADER_ADVICE_H

#include "pool/statistics.h"

/* Sets `bottleneck` and `advice`, from the other members. */
void hr_advise(hr_stats *stats, hr_worker_setup setup);

#endif
