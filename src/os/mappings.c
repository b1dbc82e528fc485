#include "os/mappings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* line: "start-end rwxp offset major:minor inode name" */
static hr_mapping parse_mapping(const char *line) {
    char *rest;
    hr_mapping mapping = {.start = strtoull(line, &rest, 16)};
    mapping.end = strtoull(rest + 1, &rest, 16);
    const char *device = strchr(rest, ':');
    const char *inode = device ? strchr(device, ' ') : NULL;
    if (inode && rest[2] == 'w' && rest[4] == 'p')
        mapping.kind = strtoull(inode, NULL, 10) ? HR_MEMORY_PRIVATE_FILE : HR_MEMORY_PRIVATE;
    return mapping;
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
        hr_mapping mapping = parse_mapping(line);
        if (mapping.kind != HR_MEMORY_COMMON)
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
    return is_inside ? mappings[low].kind : HR_MEMORY_COMMON;
}

bool hr_os_read_memory(void *to, const void *from, size_t size) {
    struct iovec target = {to, size};
    struct iovec origin = {(void *)from, size};
    return process_vm_readv(getpid(), &target, 1, &origin, 1, 0) == (ssize_t)size;
}
