#include "os/probe.h"

#include "base/random.h"
#include "os/mappings.h"

#include <dirent.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    LINE = 256,
};

/* Returns the text after `label` on the first line that starts with it, or NULL. */
static char *read_entry(pid_t pid, pid_t thread, const char *name, const char *label,
                        char line[LINE]) {
    snprintf(line, LINE, "/proc/%d/task/%d/%s", (int)pid, (int)thread, name);
    FILE *file = fopen(line, "re");
    if (!file) return NULL;
    char *found = NULL;
    while (!found && fgets(line, LINE, file))
        if (strncmp(line, label, strlen(label)) == 0) found = line + strlen(label);
    fclose(file);
    return found;
}

static bool read_status(pid_t pid, pid_t thread, const char *label, int base, uint64_t *value) {
    char line[LINE];
    const char *text = read_entry(pid, thread, "status", label, line);
    if (text) *value = strtoull(text, NULL, base);
    return text != NULL;
}

bool hr_os_for_each_thread(pid_t pid, bool (*callback)(pid_t pid, pid_t thread, void *context),
                           void *context) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", (int)pid);
    DIR *threads = opendir(path);
    if (!threads) return false;
    bool continues = true;
    for (struct dirent *entry; continues && (entry = readdir(threads));)
        if (entry->d_name[0] != '.')
            continues = callback(pid, (pid_t)strtol(entry->d_name, NULL, 10), context);
    closedir(threads);
    return continues;
}

hr_thread_state hr_os_futex_state(uint64_t operation, uint64_t timeout) {
    int command = (int)operation & FUTEX_CMD_MASK;
    if (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET && command != FUTEX_LOCK_PI)
        return HR_THREAD_ACTIVE;
    return timeout ? HR_THREAD_SLEEPING : HR_THREAD_BLOCKED;
}

static hr_thread_state read_state(pid_t pid, pid_t thread) {
    char line[LINE]; /* the call's number, then its arguments; or "running" */
    char *rest = read_entry(pid, thread, "syscall", "", line);
    if (!rest) return HR_THREAD_ACTIVE;
    long call = strtol(rest, &rest, 10);
    uint64_t argument[4];
    for (int i = 0; i < 4; i++) argument[i] = strtoull(rest, &rest, 16);
    if (call == SYS_clock_nanosleep && argument[1] == TIMER_ABSTIME) return HR_THREAD_SLEEPING;
    if (call != SYS_futex) return HR_THREAD_ACTIVE;
    /* Many waits on private memory do not set the flag. */
    bool is_private =
        (argument[1] & FUTEX_PRIVATE_FLAG) || hr_os_is_private_memory(pid, argument[0]);
    return is_private ? hr_os_futex_state(argument[1], argument[3]) : HR_THREAD_ACTIVE;
}

static bool read_sleeps(pid_t pid, pid_t thread, uint64_t *sleeps) {
    return read_status(pid, thread, "voluntary_ctxt_switches:", 10, sleeps);
}

static bool add_other_thread(pid_t pid, pid_t thread, void *context) {
    uint64_t *signature = context;
    uint64_t sleeps;
    if (thread == pid) return true;
    if (read_state(pid, thread) != HR_THREAD_BLOCKED || !read_sleeps(pid, thread, &sleeps))
        return false;
    *signature = hr_random(*signature + (uint64_t)thread, sleeps);
    return true;
}

bool hr_os_read_threads(pid_t pid, hr_threads *out) {
    *out = (hr_threads){0};
    char line[LINE];
    uint64_t caught;
    /* On a system that does not count context switches, the count stays 0. */
    if (!read_entry(pid, pid, "syscall", "", line) ||
        !read_status(pid, pid, "SigCgt:", 16, &caught) ||
        !read_sleeps(pid, pid, &out->main_signature) || out->main_signature == 0)
        return false;
    out->main = read_state(pid, pid);
    out->others_are_blocked = out->main != HR_THREAD_ACTIVE && !(caught & HR_EXTERNAL_SIGNALS) &&
                              hr_os_for_each_thread(pid, add_other_thread, &out->others_signature);
    return true;
}

static bool is_asleep(pid_t pid, pid_t thread, void *context) {
    (void)context;
    char line[LINE];
    const char *state = read_entry(pid, thread, "status", "State:", line);
    return state && state[strspn(state, " \t")] == 'S';
}

bool hr_os_is_asleep(pid_t pid) {
    return hr_os_for_each_thread(pid, is_asleep, NULL);
}

void hr_os_signal_main_thread(pid_t pid, int number) {
    syscall(SYS_tgkill, pid, pid, number);
}

int hr_os_count_threads(void) {
    uint64_t threads;
    return read_status(getpid(), getpid(), "Threads:", 10, &threads) ? (int)threads : INT_MAX;
}
