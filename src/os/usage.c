#include "os/usage.h"

#include "os/cgroup.h"

#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum {
    MAX_CPUS = 8192,         /* Linux's limit; sched_getaffinity refuses a mask that is too small */
    LEAST_COPIED = 32 << 20, /* less than this is not worth a measurement */
};

hr_affinity hr_os_affinity(void) {
#ifdef __linux__
    cpu_set_t mask[MAX_CPUS / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof mask, mask) == 0) {
        int first = 0;
        while (first < MAX_CPUS && !CPU_ISSET_S((size_t)first, sizeof mask, mask)) first++;
        return (hr_affinity){first, CPU_COUNT_S(sizeof mask, mask)};
    }
#endif
    long online = sysconf(_SC_NPROCESSORS_ONLN);
    return (hr_affinity){0, online > 0 ? (int)online : 1};
}

int hr_os_usable_cpus(void) {
    int cpus = hr_os_affinity().cpus;
    int quota = hr_cgroup_cpu_quota("");
    return quota < cpus ? quota : cpus;
}

int hr_os_permitted_cpus(void) {
#ifdef __linux__
    /* The kernel cuts a mask down to the cpuset, which it has no call to report. */
    cpu_set_t own[MAX_CPUS / CPU_SETSIZE];
    cpu_set_t all[MAX_CPUS / CPU_SETSIZE];
    memset(all, 0xFF, sizeof all);
    if (sched_getaffinity(0, sizeof own, own) == 0 && sched_setaffinity(0, sizeof all, all) == 0) {
        int cpus = hr_os_usable_cpus();
        sched_setaffinity(0, sizeof own, own);
        return cpus;
    }
#endif
    return hr_os_usable_cpus();
}

/* The number after the first `label` in a short file; 0 if there is none. */
static int64_t number_after(const char *label, const char *path) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    char text[4096];
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    const char *found = strstr(text, label);
    return found ? strtoll(found + strlen(label), NULL, 10) : 0;
}

static int64_t read_clock(clockid_t clock) {
    struct timespec used = {0};
    clock_gettime(clock, &used);
    return (int64_t)used.tv_sec * 1000000000 + used.tv_nsec;
}

static struct rusage usage_of_thread(void) {
    struct rusage usage = {0};
#ifdef __linux__
    getrusage(RUSAGE_THREAD, &usage);
#endif
    return usage;
}

hr_usage hr_os_usage(bool with_reads) {
    hr_usage usage = {.disk_blocks = usage_of_thread().ru_inblock};
    if (with_reads) usage.bytes_read = number_after("rchar:", "/proc/thread-self/io");
    /* This has the time on a CPU (as of the last tick), the time queued, and the time slices. */
    usage.queued = number_after(" ", "/proc/thread-self/schedstat");
    usage.process_on_cpu = read_clock(CLOCK_PROCESS_CPUTIME_ID);
    usage.on_cpu = read_clock(CLOCK_THREAD_CPUTIME_ID);
    return usage;
}

/* Sizes are in bytes, and each page fault counts as a page. */
static _Thread_local struct {
    pid_t pid;
    int64_t inherited;
    int64_t faults_before;
    int64_t next_check; /* in faults */
    int64_t copied;
} copies;

static int64_t size_in_status(const char *label) {
    return 1024 * number_after(label, "/proc/self/status");
}

static int64_t faults_so_far(void) {
    return usage_of_thread().ru_minflt * sysconf(_SC_PAGESIZE);
}

void hr_os_watch_copies(void) {
    copies.pid = getpid();
    copies.inherited = size_in_status("RssAnon:");
    copies.faults_before = faults_so_far();
    copies.next_check = LEAST_COPIED;
    copies.copied = 0;
}

/* The anonymous memory that another process also maps. This walks the page tables. smaps_rollup
 * would be no quicker, and would include the slabs. */
static int64_t shared_anonymous_memory(void) {
    FILE *file = fopen("/proc/self/smaps", "re");
    if (!file) return 0;
    int64_t shared = 0;
    int64_t in_mapping = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        const char *colon = strchr(line, ':');
        int64_t size = colon ? 1024 * strtoll(colon + 1, NULL, 10) : 0;
        if (strncmp(line, "Shared_", 7) == 0 && !strstr(line, "Hugetlb")) in_mapping += size;
        if (strncmp(line, "Anonymous:", 10) != 0) continue;
        shared += size < in_mapping ? size : in_mapping;
        in_mapping = 0;
    }
    fclose(file);
    return shared;
}

int64_t hr_os_copied_bytes(void) {
    if (copies.pid != getpid()) return 0;
    int64_t faults = faults_so_far() - copies.faults_before;
    if (faults < copies.next_check) return copies.copied;

    /* A fault that adds no page has copied one, or has brought one that was freed again. */
    int64_t added = size_in_status("RssAnon:") - copies.inherited + size_in_status("RssShmem:");
    int64_t at_most = faults - (added > 0 ? added : 0);
    copies.next_check = faults + LEAST_COPIED / 2;
    if (at_most < copies.copied + LEAST_COPIED / 2) return copies.copied;

    int64_t shared = shared_anonymous_memory(); /* none, if the process was not forked */
    int64_t copied = shared ? copies.inherited - shared + (added < 0 ? added : 0) : 0;
    if (copied > at_most) copied = at_most;
    bool is_growing = copied - copies.copied > faults / 16 && copied > faults / 4;
    copies.next_check = is_growing ? faults + faults / 4 : 4 * faults;
    if (copied > copies.copied) copies.copied = copied;
    return copies.copied;
}
