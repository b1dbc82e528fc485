#include "os/usage.h"

#include "os/cgroup.h"
#include "os/clock.h"

#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_CPUS = 8192, /* Linux's limit; sched_getaffinity refuses a mask that is too small */
    QUOTA_REFRESH_MS = 1000,
};

static int cpus_in_affinity_mask(void) {
#ifdef __linux__
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof mask, mask) == 0) return CPU_COUNT_S(sizeof mask, mask);
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return online > 0 ? (int)online : 1;
}

/* A running container can be resized, so the cached value expires. Threads that race here only
 * repeat the work. */
static int cached_quota(void) {
    static atomic_int quota;
    static _Atomic int64_t expires_at; /* stored after `quota`, so `quota` is set if this is */
    int64_t now = hr_os_now_ms();
    if (now >= expires_at) {
        quota = hr_cgroup_cpu_quota("");
        expires_at = now + QUOTA_REFRESH_MS;
    }
    return quota;
}

int hr_os_usable_cpus(void) {
    int cpus = cpus_in_affinity_mask();
    int quota = cached_quota();
    return quota < cpus ? quota : cpus;
}

int64_t hr_os_on_cpu_ns(void) {
    struct timespec used = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
}

int64_t hr_os_queued_ns(void) {
    int fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    char line[80] = ""; /* time on a CPU (as of the last tick), time queued, and time slices */
    const char *second = read(fd, line, sizeof line - 1) > 0 ? strchr(line, ' ') : NULL;
    close(fd);
    return second ? strtoll(second, NULL, 10) : 0;
}
