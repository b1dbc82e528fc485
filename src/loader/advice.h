/* Finding a loader's bottleneck from its statistics. */
#ifndef HR_LOADER_ADVICE_H
#define HR_LOADER_ADVICE_H

#include "pool/statistics.h"

/* Sets `bottleneck` and `advice`, from the other members. */
void hr_advise(hr_stats *stats, hr_worker_setup setup);

#endif
