#include "os/memory.h"

#include "base/bytes.h"
#include "os/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* Some C libraries do not define these. A kernel without them returns an error, which only costs
 * speed. */
#ifndef MADV_POPULATE_READ
#define MADV_POPULATE_READ 22
#endif
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum {
    HUGE_PAGE = 2 << 20,
};

static size_t whole_pages(size_t size) {
    return hr_round_up(size ? size : 1, (size_t)sysconf(_SC_PAGESIZE));
}

static int make_memory_file(int fds[2]) {
    fds[0] = memfd_create("headrace", MFD_CLOEXEC);
    if (fds[0] >= 0) return 0;
    if (errno != ENOSYS && errno != EPERM && errno != EACCES) return -1;
    for (unsigned attempt = 0;; attempt++) {
        char name[32];
        snprintf(name, sizeof name, "/headrace-%d-%u", (int)getpid(), attempt);
        fds[0] = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        if (fds[0] >= 0) {
            shm_unlink(name);
            return 0;
        }
        if (errno != EEXIST) return -1;
    }
}

hr_status hr_os_memory_file(int *fd, hr_error *err) {
    int fds[2];
    hr_status status = hr_os_open_private(make_memory_file, fds, "creating shared memory", err);
    *fd = fds[0];
    return status;
}

/* Reserves address space for `size` bytes, aligned so that huge pages can back it. */
static char *reserve_addresses(size_t size) {
    size_t slack = size >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *room = mmap(NULL, size + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED || !slack) return room;
    size_t before = -(uintptr_t)room % HUGE_PAGE;
    if (before) munmap(room, before);
    munmap(room + before + size, slack - before);
    return room + before;
}

static hr_status map(hr_region *region, size_t size, hr_error *err) {
    char *room = reserve_addresses(size);
    if (room == MAP_FAILED) return hr_fail_os(err, errno, "mapping memory");
    int kind = region->shared ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;
    if (mmap(room, size, PROT_READ | PROT_WRITE, kind | MAP_FIXED, region->fd, 0) == MAP_FAILED) {
        hr_status status = hr_fail_os(err, errno, "mapping memory");
        munmap(room, size);
        return status;
    }
    madvise(room, size, MADV_DONTFORK);
    if (size >= HUGE_PAGE) madvise(room, size, MADV_HUGEPAGE);
    if (region->base) {
        if (!region->shared) memcpy(room, region->base, region->size);
        munmap(region->base, region->size);
    }
    region->base = room;
    region->size = size;
    return HR_OK;
}

static hr_status commit(int fd, size_t from, size_t to, hr_error *err) {
    int code;
    do code = posix_fallocate(fd, (off_t)from, (off_t)(to - from));
    while (code == EINTR);
    return code ? hr_fail_os(err, code, "allocating shared memory") : HR_OK;
}

/* With huge pages, a new region is three times as fast to fill, and almost free to map elsewhere
 * and to unmap. Shared memory rarely gets them by default, but a range that has one page in it can
 * be collapsed into a huge page. */
static void ask_for_huge_pages(hr_region *region, size_t from) {
    for (size_t at = from & ~(size_t)(HUGE_PAGE - 1); at + HUGE_PAGE <= region->size;
         at += HUGE_PAGE)
        if (commit(region->fd, at, at + 1, NULL) != HR_OK ||
            ftruncate(region->fd, (off_t)(at + HUGE_PAGE)) != 0 ||
            madvise(region->base + at, HUGE_PAGE, MADV_COLLAPSE) != 0)
            return;
}

static hr_status file_size(int fd, size_t *size, hr_error *err) {
    struct stat status;
    if (fstat(fd, &status) != 0) return hr_fail_os(err, errno, "measuring shared memory");
    *size = (size_t)status.st_size;
    return HR_OK;
}

static hr_status grow_shared(hr_region *region, size_t size, hr_error *err) {
    size_t had = region->size;
    size_t committed; /* perhaps more than we map: another process may have grown it */
    HR_TRY(file_size(region->fd, &committed, err));
    HR_TRY(map(region, size > committed ? size : committed, err));
    if (size > committed) {
        ask_for_huge_pages(region, committed);
        hr_status status = commit(region->fd, committed, size, err);
        if (status != HR_OK) {
            /* If this fails too, the first error is still the one to report. */
            (void)!ftruncate(region->fd, (off_t)committed);
            munmap(region->base + committed, size - committed);
            region->size = committed;
            if (committed == 0) region->base = NULL;
            return status;
        }
    }
    /* One call replaces a page fault for every page. Despite its name, it maps them writable. */
    if (had) madvise(region->base, region->size, MADV_POPULATE_READ);
    return HR_OK;
}

hr_status hr_region_grow(hr_region *region, size_t size, hr_error *err) {
    if (region->base && size <= region->size) return HR_OK;
    if (size > SIZE_MAX / 4) return hr_fail_os(err, ENOMEM, "mapping memory");
    size = whole_pages(size);
    return region->shared ? grow_shared(region, size, err) : map(region, size, err);
}

static hr_status first_mapping(hr_region *region, size_t size, hr_error *err) {
    hr_status status = hr_region_grow(region, size, err);
    if (status != HR_OK) hr_region_close(region);
    return status;
}

hr_status hr_region_create(hr_region *region, size_t size, bool shared, hr_error *err) {
    *region = HR_NO_REGION;
    if (shared) HR_TRY(hr_os_memory_file(&region->fd, err));
    region->shared = shared;
    return first_mapping(region, size, err);
}

hr_status hr_region_attach(hr_region *region, int fd, hr_error *err) {
    *region = (hr_region){.fd = fd, .shared = true};
    HR_TRY(first_mapping(region, 0, err));
    madvise(region->base, region->size, MADV_POPULATE_READ);
    return HR_OK;
}

void hr_region_finalize(hr_region *region, size_t size) {
    size = whole_pages(size);
    if (size < region->size) {
        if (region->shared) (void)!ftruncate(region->fd, (off_t)size);
        munmap(region->base + size, region->size - size);
        region->size = size;
    }
    hr_os_close(&region->fd);
}

hr_status hr_region_inherit(hr_region *region, bool inherit, hr_error *err) {
    if (madvise(region->base, region->size, inherit ? MADV_DOFORK : MADV_DONTFORK) == 0)
        return HR_OK;
    return hr_fail_os(err, errno, "preparing a batch for forked children");
}

void hr_region_discard(hr_region *region) {
    if (region->shared && region->base) madvise(region->base, region->size, MADV_REMOVE);
}

void hr_region_close(hr_region *region) {
    if (region->base) munmap(region->base, region->size);
    hr_os_close(&region->fd);
    *region = HR_NO_REGION;
}
