#ifndef HR_OS_CLOCK_H
#define HR_OS_CLOCK_H

#include <pthread.h>
#include <stdint.h>

/* The time on a monotonic clock that is the same in every process. */
int64_t hr_os_now_ns(void);
int64_t hr_os_now_ms(void);

/* A counter that rises at a steady but unknown rate, and is cheaper to read than the clock. */
static inline int64_t hr_os_ticks(void) {
#ifdef __x86_64__
    return (int64_t)__builtin_ia32_rdtsc();
#else
    return hr_os_now_ns();
#endif
}

void hr_os_sleep_us(int64_t microseconds);

/* A condition variable whose timed waits use the monotonic clock. */
void hr_os_cond_init(pthread_cond_t *cond);
void hr_os_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, int timeout_ms);

#endif
