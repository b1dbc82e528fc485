#include "os/clock.h"

#include <time.h>

int64_t hr_os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t hr_os_now_ms(void) {
    return hr_os_now_ns() / 1000000;
}

void hr_os_sleep_us(int64_t microseconds) {
    struct timespec span = {microseconds / 1000000, microseconds % 1000000 * 1000};
    nanosleep(&span, NULL);
}

void hr_os_cond_init(pthread_cond_t *cond) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(cond, &attributes);
    pthread_condattr_destroy(&attributes);
}

void hr_os_cond_wait(pthread_cond_t *cond, pthread_mutex_t *mutex, int timeout_ms) {
    int64_t deadline = hr_os_now_ms() + timeout_ms + 1;
    struct timespec until = {deadline / 1000, deadline % 1000 * 1000000};
    pthread_cond_timedwait(cond, mutex, &until);
}
