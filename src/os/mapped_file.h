/* Read-only mappings of files that another program may rewrite while they are in use.
 *
 * A mapping shows what the file holds at this moment, and reading past the end of a truncated file
 * raises SIGBUS. A guard turns both into an error. To do so, a process's first guard installs a
 * handler for SIGBUS, which passes on every signal that does not come from a guarded read. */
#ifndef HR_OS_MAPPED_FILE_H
#define HR_OS_MAPPED_FILE_H

#include "base/bytes.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/stat.h>

enum {
    HR_MOST_KEPT_BYTES = 1 << 30, /* see hr_mapped_file_keep_pages */
    HR_GUARD_COPIES = 256,
};

/* Any thread may use it. */
typedef struct hr_mapped_file {
    char *data; /* NULL if it is empty */
    size_t size;
    int fd; /* -1, unless hr_mapped_file_keep_descriptor has kept one */
    struct stat as_mapped;
    atomic_bool is_lost; /* a read has faulted, and the mapping holds zeros */
    atomic_bool is_read; /* since its pages were last released */
    bool keeps_pages;
    bool may_be_touched; /* its opener may set this: a new time alone is then no change */
    char path[];
} hr_mapped_file;

/* out: on HR_OK returned owned; otherwise NULL. */
hr_status hr_mapped_file_open(const char *path, hr_mapped_file **out, hr_error *err);
void hr_mapped_file_close(hr_mapped_file *file); /* accepts NULL */

/* Takes the pages that have been read out of this process's resident memory. */
void hr_mapped_file_release_pages(const hr_mapped_file *file);

/* For a read outside a guard. Like hr_file_guard_end, it releases pages from time to time. */
void hr_mapped_file_note_read(hr_mapped_file *file);

/* Exempts the file's pages from being released by guards, unless the files that are exempt would
 * then have more than HR_MOST_KEPT_BYTES together. Call it once, before other threads use the file.
 */
void hr_mapped_file_keep_pages(hr_mapped_file *file);

/* Lets hr_file_guard_read avoid the mapping of a large file, unless too many files have a
 * descriptor already. Call it once, before other threads use the file. */
void hr_mapped_file_keep_descriptor(hr_mapped_file *file);

/* The open file whose mapping has this address, or NULL. The caller must keep the memory alive. */
hr_mapped_file *hr_mapped_file_at(const void *address);

typedef struct hr_file_copy {
    const char *from; /* in a mapping */
    hr_bytes bytes;
} hr_file_copy;

/* The files that one thread is about to read. Zeroed, it is empty. */
typedef struct hr_file_guard {
    hr_bytes files; /* of hr_mapped_file * */

    /* What hr_file_guard_read has copied, by the first page. Each column of a batch reads again. */
    hr_file_copy copies[HR_GUARD_COPIES];
    size_t last_copy;
} hr_file_guard;

void hr_file_guard_free(hr_file_guard *guard);

/* A file may be added many times. */
hr_status hr_file_guard_add(hr_file_guard *guard, hr_mapped_file *file, hr_error *err);

/* Returns HR_DATA if a file has been written to since it was mapped. A file that was deleted, or
 * replaced by a rename, is still whole. After HR_OK, the same thread must call hr_file_guard_end.
 */
hr_status hr_file_guard_begin(hr_file_guard *guard, hr_error *err);

/* Adds a file to the guard that this thread has begun, for code that learns only as it goes which
 * files it needs. Call it before each read of the file; it is quick. */
hr_status hr_file_guard_extend(hr_mapped_file *file, hr_error *err);

/* Returns `size` bytes of the mapping from `at`, or a copy that lasts until this thread's next
 * call. For a few scattered pages, a system call is several times as fast as mapping and releasing
 * them. The file must be in this thread's guard. */
const char *hr_file_guard_read(const hr_mapped_file *file, const char *at, size_t size);

/* Returns HR_DATA if what was read since hr_file_guard_begin may be wrong, and otherwise leaves
 * `err` as it is. From time to time it releases the pages that have been read, of all files. */
hr_status hr_file_guard_end(const hr_file_guard *guard, hr_error *err);

#endif
