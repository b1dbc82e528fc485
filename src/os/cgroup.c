/* /proc/self/cgroup gives the path of our cgroup in each hierarchy. /proc/self/mountinfo says where
 * a hierarchy is mounted, and which of its cgroups is the root of that mount. */
#include "os/cgroup.h"

#include "os/clock.h"

#include <errno.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    REFRESH_MS = 1000,
};

typedef struct controller {
    const char *name;
    int64_t (*read_limit)(const char *folder, bool is_v2); /* INT64_MAX if there is none */
} controller;

typedef struct cgroup {
    controller controller;
    bool is_v2;
    const char *path; /* within its hierarchy */
} cgroup;

typedef struct mount_entry {
    char *root; /* the path, within the hierarchy, that is mounted */
    char *point;
    const char *type;
    const char *options; /* for v1, these name the controllers */
} mount_entry;

static int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    return length > 0 && length < PATH_MAX ? fopen(path, "re") : NULL;
}

/* Reads a file of `count` positive numbers. "max" and -1, which mean no limit, give false. */
static bool read_numbers(const char *folder, const char *name, long long *numbers, int count) {
    FILE *file = open_in(folder, name);
    if (!file) return false;
    char text[64];
    size_t size = fread(text, 1, sizeof text, file);
    fclose(file);
    if (size == sizeof text) return false;
    text[size] = '\0';
    char *rest = text;
    for (int i = 0; i < count; i++) {
        errno = 0;
        numbers[i] = strtoll(rest, &rest, 10);
        if (errno || numbers[i] <= 0) return false;
    }
    return rest + strspn(rest, "\n") == text + size;
}

static int64_t read_quota(const char *folder, bool is_v2) {
    long long numbers[2]; /* the CPU time allowed in each period, and the period */
    bool found = is_v2 ? read_numbers(folder, "cpu.max", numbers, 2)
                       : read_numbers(folder, "cpu.cfs_quota_us", &numbers[0], 1) &&
                             read_numbers(folder, "cpu.cfs_period_us", &numbers[1], 1);
    return found ? (numbers[0] - 1) / numbers[1] + 1 : INT64_MAX;
}

static int64_t read_bytes(const char *folder, const char *name) {
    long long bytes;
    return read_numbers(folder, name, &bytes, 1) ? bytes : INT64_MAX;
}

/* Above memory.high, the kernel slows a cgroup down until it is of no use. */
static int64_t read_memory_limit(const char *folder, bool is_v2) {
    if (!is_v2) return read_bytes(folder, "memory.limit_in_bytes");
    return smaller(read_bytes(folder, "memory.max"), read_bytes(folder, "memory.high"));
}

/* Whether a comma-separated list has the name. "cpuset" and "cpuacct" are not "cpu". */
static bool lists(const char *list, const char *name) {
    size_t length = strlen(name);
    for (const char *at = list; (at = strstr(at, name)); at++)
        if ((at == list || at[-1] == ',') && (at[length] == ',' || at[length] == '\0')) return true;
    return false;
}

/* mountinfo writes a space as \040, and likewise a tab, a newline and a backslash. */
static void unescape(char *text) {
    for (const char *from = text; *from; text++) {
        bool is_escape = from[0] == '\\' && strspn(from + 1, "01234567") >= 3;
        *text = (char)(is_escape ? (from[1] - '0') * 64 + (from[2] - '0') * 8 + from[3] - '0'
                                 : from[0]);
        from += is_escape ? 4 : 1;
    }
    *text = '\0';
}

/* "id parent device root point options [tag ...] - type source options" */
static bool parse_mount(char *line, mount_entry *mount) {
    for (int i = 0; i < 3; i++) strsep(&line, " ");
    mount->root = strsep(&line, " ");
    mount->point = strsep(&line, " ");
    while (line && strcmp(strsep(&line, " "), "-") != 0) continue;
    mount->type = strsep(&line, " ");
    strsep(&line, " ");
    mount->options = strsep(&line, " \n");
    if (!mount->root || !mount->point || !mount->type || !mount->options) return false;
    unescape(mount->root);
    unescape(mount->point);
    return true;
}

/* In a cgroup namespace, a path outside the namespace starts with "/..". Returns their length. */
static size_t leading_parents(const char *path) {
    size_t length = 0;
    while (strncmp(path + length, "/..", 3) == 0 && (!path[length + 3] || path[length + 3] == '/'))
        length += 3;
    return length;
}

/* The part of a cgroup's path below the root of a mount, or NULL if it is not below that root. */
static const char *path_below(const char *path, const char *mount_root) {
    size_t length = strcmp(mount_root, "/") == 0 ? 0 : strlen(mount_root);
    if (strncmp(path, mount_root, length) == 0 && (!path[length] || path[length] == '/'))
        return leading_parents(path + length) ? NULL : path + length;
    /* A mount from outside our namespace. Its root is an ancestor, so that limit applies, but the
     * names of the cgroups in between are hidden. */
    return leading_parents(mount_root) == length && leading_parents(path) < length ? "" : NULL;
}

static int64_t limit_in_mount(const char *root, const mount_entry *mount, cgroup group) {
    bool is_its_hierarchy = group.is_v2 ? strcmp(mount->type, "cgroup2") == 0
                                        : strcmp(mount->type, "cgroup") == 0 &&
                                              lists(mount->options, group.controller.name);
    const char *below = is_its_hierarchy ? path_below(group.path, mount->root) : NULL;
    if (!below) return INT64_MAX;
    char folder[PATH_MAX];
    int length = snprintf(folder, sizeof folder, "%s%s%s", root, mount->point, below);
    if (length < 0 || length >= PATH_MAX) return INT64_MAX;
    char *after_point = folder + (size_t)length - strlen(below);
    int64_t limit = group.controller.read_limit(folder, group.is_v2);
    for (char *slash; (slash = strrchr(after_point, '/'));) {
        *slash = '\0';
        limit = smaller(limit, group.controller.read_limit(folder, group.is_v2));
    }
    return limit;
}

/* A hierarchy may be mounted several times, and each mount may show different ancestors. */
static int64_t limit_of(const char *root, cgroup group) {
    FILE *mounts = open_in(root, "proc/self/mountinfo");
    if (!mounts) return INT64_MAX;
    int64_t limit = INT64_MAX;
    char *line = NULL;
    size_t capacity = 0;
    for (mount_entry mount; getline(&line, &capacity, mounts) > 0;)
        if (parse_mount(line, &mount)) limit = smaller(limit, limit_in_mount(root, &mount, group));
    free(line);
    fclose(mounts);
    return limit;
}

static int64_t find_limit(const char *root, controller wanted) {
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups) return INT64_MAX;
    int64_t limit = INT64_MAX;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, groups) > 0) {
        char *rest = line; /* "id:controllers:path", with no controllers for v2 */
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        const char *path = strsep(&rest, "\n");
        if (!path || path[0] != '/') continue;
        cgroup group = {.controller = wanted, .is_v2 = controllers[0] == '\0', .path = path};
        if (group.is_v2 || lists(controllers, wanted.name))
            limit = smaller(limit, limit_of(root, group));
    }
    free(line);
    fclose(groups);
    return limit;
}

typedef struct cached_limit {
    _Atomic int64_t value;
    _Atomic int64_t expires_at; /* stored after `value`, so `value` is set if this is */
} cached_limit;

/* A running container can be resized, so the cached value expires. Threads that race here only
 * repeat the work. */
static int64_t recent_limit(const char *root, controller wanted, cached_limit *cache) {
    if (root[0]) return find_limit(root, wanted);
    int64_t now = hr_os_now_ms();
    if (now >= cache->expires_at) {
        cache->value = find_limit(root, wanted);
        cache->expires_at = now + REFRESH_MS;
    }
    return cache->value;
}

int hr_cgroup_cpu_quota(const char *root) {
    static cached_limit cache;
    return (int)smaller(recent_limit(root, (controller){"cpu", read_quota}, &cache), INT_MAX);
}

int64_t hr_cgroup_memory_limit(const char *root) {
    static cached_limit cache;
    return recent_limit(root, (controller){"memory", read_memory_limit}, &cache);
}
