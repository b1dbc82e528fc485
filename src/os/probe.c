#include "os/probe.h"

#include "base/random.h"

#include <dirent.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LINE = 256,
};

static FILE *open_entry(pid_t pid, long thread, const char *name) {
    char path[80];
    snprintf(path, sizeof path, "/proc/%d/task/%ld/%s", (int)pid, thread, name);
    return fopen(path, "re");
}

/* What follows `label` on the first line that starts with it, or NULL. */
static char *read_entry(pid_t pid, long thread, const char *name, const char *label,
                        char line[LINE]) {
    FILE *file = open_entry(pid, thread, name);
    if (!file) return NULL;
    char *found = NULL;
    while (!found && fgets(line, LINE, file))
        if (strncmp(line, label, strlen(label)) == 0) found = line + strlen(label);
    fclose(file);
    return found;
}

static bool read_status(pid_t pid, long thread, const char *label, int base, uint64_t *value) {
    char line[LINE];
    const char *text = read_entry(pid, thread, "status", label, line);
    if (text) *value = strtoull(text, NULL, base);
    return text != NULL;
}

/* The mapping decides, not FUTEX_PRIVATE_FLAG, which many waits on private memory go without. */
static bool is_private_memory(pid_t pid, uint64_t address) {
    FILE *maps = open_entry(pid, pid, "maps");
    if (!maps) return false;
    bool is_private = false;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) { /* "start-end rwxp ..." */
        char *rest;
        uint64_t start = strtoull(line, &rest, 16);
        uint64_t end = strtoull(rest + 1, &rest, 16);
        if (address >= end) continue;
        is_private = address >= start && rest[4] == 'p';
        break;
    }
    free(line);
    fclose(maps);
    return is_private;
}

static bool waits_for_own_threads(pid_t pid, long thread) {
    char line[LINE]; /* the call's number, then its arguments; or "running" */
    char *rest = read_entry(pid, thread, "syscall", "", line);
    if (!rest || strtol(rest, &rest, 10) != SYS_futex) return false;
    uint64_t argument[4];
    for (int i = 0; i < 4; i++) argument[i] = strtoull(rest, &rest, 16);
    int operation = (int)argument[1] & FUTEX_CMD_MASK;
    bool waits =
        operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET || operation == FUTEX_LOCK_PI;
    return waits && argument[3] == 0 && is_private_memory(pid, argument[0]);
}

/* A handler for a signal that a timer, a device or a helper sends could end any wait. */
static bool expects_a_signal(pid_t pid) {
    uint64_t caught;
    uint64_t unprompted = 1U << (SIGALRM - 1) | 1U << (SIGCHLD - 1) | 1U << (SIGIO - 1) |
                          1U << (SIGUSR1 - 1) | 1U << (SIGUSR2 - 1);
    return !read_status(pid, pid, "SigCgt:", 16, &caught) || (caught & unprompted);
}

uint64_t hr_os_standstill(pid_t pid) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", (int)pid);
    DIR *threads = opendir(path);
    if (!threads) return 0;
    uint64_t digest = 0;
    for (struct dirent *entry; (entry = readdir(threads));) {
        if (entry->d_name[0] == '.') continue;
        long thread = strtol(entry->d_name, NULL, 10);
        uint64_t sleeps;
        if (!waits_for_own_threads(pid, thread) ||
            !read_status(pid, thread, "voluntary_ctxt_switches:", 10, &sleeps)) {
            digest = 0;
            break;
        }
        digest = hr_random(digest + (uint64_t)thread, sleeps) | 1;
    }
    closedir(threads);
    return digest && !expects_a_signal(pid) ? digest : 0;
}

bool hr_os_has_other_threads(void) {
    uint64_t threads;
    return !read_status(getpid(), getpid(), "Threads:", 10, &threads) || threads > 1;
}
