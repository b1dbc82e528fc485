#include "base/cpu.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static bool find_avx2(void) {
    const char *scalar = getenv("HEADRACE_SCALAR");
    if (scalar && strcmp(scalar, "1") == 0) return false;
#ifdef __x86_64__
    /* Not every compiler can test for F16C, but it is older than both of these. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return false;
#endif
}

bool hr_cpu_has_avx2(void) {
    static atomic_int answer = -1; /* threads that race here store the same value */
    if (answer < 0) answer = find_avx2();
    return answer;
}
