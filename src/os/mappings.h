/* What a process has mapped, and what kind of memory an address is in. */
#ifndef HR_OS_MAPPINGS_H
#define HR_OS_MAPPINGS_H

#include "base/bytes.h"

#include <semaphore.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef enum hr_memory_kind {
    HR_MEMORY_SHARED_OR_READ_ONLY, /* shared or read-only, so a forked child sees the same data */
    HR_MEMORY_PRIVATE,             /* anonymous, so it is cheap and safe to read */
    HR_MEMORY_PRIVATE_FILE,        /* copied on write; a read may wait for storage, or fault */
} hr_memory_kind;

typedef struct hr_mapping {
    uintptr_t start;
    uintptr_t end;
    hr_memory_kind kind;
} hr_mapping;

/* Appends an hr_mapping for each private, writable mapping, sorted by address. If /proc cannot be
 * read, appends one HR_MEMORY_PRIVATE_FILE mapping that covers all memory. */
hr_status hr_mappings_list(hr_bytes *mappings, hr_error *err);

hr_memory_kind hr_mappings_find(const hr_mapping *mappings, size_t count, const void *address);

/* Like memcpy, but returns false instead of faulting, for example past the end of a file that has
 * shrunk. */
bool hr_os_read_memory(void *to, const void *from, size_t size);

/* Whether no other process can reach the memory at that address; false if unknown. */
bool hr_os_is_private_memory(pid_t pid, uint64_t address);

typedef struct hr_named_semaphore {
    sem_t *address;
    uint64_t id; /* the same in every process, and not 0 */
} hr_named_semaphore;

/* Appends an hr_named_semaphore for each one that this process has open, sorted by address. */
void hr_os_list_semaphores(hr_bytes *list);

#endif
