#ifndef HR_OS_CLOCK_H
#define HR_OS_CLOCK_H

#include <pthread.h>
#include <stdint.h>

/* Milliseconds on a clock that never goes back. */
int64_t hr_os_now_ms(void);

void hr_os_sleep_us(int64_t microseconds);

/* A condition variable whose timed waits follow that clock. */
void hr_os_cond_init(pthread_cond_t *cond);
void hr_os_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, int timeout_ms);

#endif
