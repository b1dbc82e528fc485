#include "os/mappings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

typedef struct maps_line {
    uint64_t start;
    uint64_t end;
    bool is_writable;
    bool is_private;
    uint64_t inode;
    const char *path;
} maps_line;

static char *skip_field(char *text) {
    text += strcspn(text, " ");
    return text + strspn(text, " ");
}

/* "start-end rwxp offset device inode path" */
static maps_line parse(char *line) {
    maps_line found = {.start = strtoull(line, &line, 16)};
    found.end = strtoull(line + 1, &line, 16);
    found.is_writable = line[2] == 'w';
    found.is_private = line[4] == 'p';
    for (int i = 0; i < 4; i++) line = skip_field(line);
    found.inode = strtoull(line, NULL, 10);
    found.path = skip_field(line);
    return found;
}

hr_status hr_mappings_list(hr_bytes *mappings, hr_error *err) {
    FILE *file = fopen("/proc/self/maps", "re");
    if (!file) {
        hr_mapping all = {0, UINTPTR_MAX, HR_MEMORY_PRIVATE_FILE};
        return hr_bytes_append(mappings, &all, sizeof all, err);
    }
    hr_status status = HR_OK;
    char *line = NULL;
    size_t capacity = 0;
    while (status == HR_OK && getline(&line, &capacity, file) > 0) {
        maps_line found = parse(line);
        hr_mapping mapping = {found.start, found.end,
                              found.inode ? HR_MEMORY_PRIVATE_FILE : HR_MEMORY_PRIVATE};
        if (found.is_writable && found.is_private)
            status = hr_bytes_append(mappings, &mapping, sizeof mapping, err);
    }
    free(line);
    fclose(file);
    return status;
}

hr_memory_kind hr_mappings_find(const hr_mapping *mappings, size_t count, const void *address) {
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (mappings[middle].end <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    bool is_inside = low < count && mappings[low].start <= (uintptr_t)address;
    return is_inside ? mappings[low].kind : HR_MEMORY_SHARED_OR_READ_ONLY;
}

bool hr_os_read_memory(void *to, const void *from, size_t size) {
    struct iovec target = {to, size};
    struct iovec origin = {(void *)from, size};
    return process_vm_readv(getpid(), &target, 1, &origin, 1, 0) == (ssize_t)size;
}

bool hr_os_is_private_memory(pid_t pid, uint64_t address) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/maps", (int)pid);
    FILE *maps = fopen(path, "re");
    if (!maps) return false;
    maps_line found = {0};
    char *line = NULL;
    size_t capacity = 0;
    while (address >= found.end && getline(&line, &capacity, maps) > 0) found = parse(line);
    free(line);
    fclose(maps);
    return found.start <= address && address < found.end && found.is_private;
}

/* The C library keeps each named semaphore in a small file, which is usually already unlinked. */
static bool may_be_semaphore(const maps_line *found) {
    return !found->is_private && found->inode &&
           found->end - found->start == (uint64_t)sysconf(_SC_PAGESIZE) &&
           strstr(found->path, "/shm/");
}

void hr_os_list_semaphores(hr_bytes *list) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0) {
        maps_line found = parse(line);
        if (!may_be_semaphore(&found)) continue;
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        hr_named_semaphore semaphore = {(sem_t *)(uintptr_t)found.start, found.inode};
        if (hr_bytes_append(list, &semaphore, sizeof semaphore, NULL) != HR_OK) break;
    }
    free(line);
    fclose(maps);
}
