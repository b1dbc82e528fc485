/* Which kernels this processor can run. */
#ifndef HR_BASE_CPU_H
#define HR_BASE_CPU_H

#include <stdbool.h>

#ifdef __x86_64__
/* Marks a function that may be called only if hr_cpu_has_avx2. */
#define HR_AVX2 __attribute__((target("avx2,fma,f16c")))
#endif

/* Whether the CPU has AVX2, FMA and F16C. Always false if the environment has HEADRACE_SCALAR=1 at
 * the first call. */
bool hr_cpu_has_avx2(void);

#endif
