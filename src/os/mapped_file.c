#include "os/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    KEPT_BYTES = 64 << 20, /* of pages that have been read, before they are released */
    MOST_DESCRIPTORS = 64,
    LEAST_COPIED = 4096,
    MOST_COPIED = 64 << 10,
    COPY_MARGIN = 16, /* the next read often ends a little later */
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static hr_bytes open_files; /* of hr_mapped_file *, by falling address, as the kernel gives them */
static atomic_long least_shared_bytes; /* since pages were last released */
static size_t exempt_bytes;            /* of the files that keep their pages; needs the lock */
static atomic_long n_descriptors;
static atomic_bool is_in_use;
static atomic_bool has_set_handler; /* in this process */
static struct sigaction earlier_action;
/* A thread's first use of a _Thread_local variable may allocate, which a handler must not do. */
static pthread_key_t guard_key;

static hr_mapped_file **files_in(const hr_bytes *list) {
    return (hr_mapped_file **)list->data;
}

static size_t count_of(const hr_bytes *list) {
    return list->size / sizeof(hr_mapped_file *);
}

static bool contains(const hr_mapped_file *file, const void *address) {
    return (uintptr_t)address - (uintptr_t)file->data < file->size;
}

/* Lets the read go on, over zeros. The guard then discards its result. */
static bool recover(const void *address) {
    const hr_file_guard *guard = pthread_getspecific(guard_key);
    for (size_t i = 0; guard && i < count_of(&guard->files); i++) {
        hr_mapped_file *file = files_in(&guard->files)[i];
        if (!contains(file, address)) continue;
        file->is_lost = true; /* before another thread can see the zeros */
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
        return mmap(file->data, file->size, PROT_READ, flags, -1, 0) != MAP_FAILED;
    }
    return false;
}

/* Any other signal goes to the earlier handler, by putting that back. The next guard replaces it
 * again, if the process survives. */
static void on_bus_error(int signal, siginfo_t *info, void *context) {
    (void)context;
    int saved = errno;
    bool is_fault = info->si_code > 0;
    if (!is_fault || !recover(info->si_addr)) {
        sigaction(signal, &earlier_action, NULL);
        earlier_action.sa_handler = SIG_DFL; /* in case that one passes the signal back */
        has_set_handler = false;
        if (!is_fault) raise(signal); /* a fault happens again by itself */
    }
    errno = saved;
}

static void take_lock(void) {
    pthread_mutex_lock(&lock);
}

static void release_lock(void) {
    pthread_mutex_unlock(&lock);
}

/* A handler that the program sets after ours is left in place. But workers, PyTorch's too, set
 * their own when they start, and faulthandler.disable() can remove ours. */
static void set_handler(void) {
    struct sigaction now;
    sigaction(SIGBUS, NULL, &now);
    if (has_set_handler && now.sa_handler != SIG_DFL) return;
    take_lock();
    sigaction(SIGBUS, NULL, &now);
    if (now.sa_sigaction != on_bus_error) {
        struct sigaction ours = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        earlier_action = now;
        sigaction(SIGBUS, &ours, NULL);
    }
    has_set_handler = true;
    release_lock();
}

static void after_fork_in_child(void) {
    has_set_handler = false;
    release_lock();
}

static void set_up(void) {
    is_in_use = pthread_key_create(&guard_key, NULL) == 0 &&
                pthread_atfork(take_lock, release_lock, after_fork_in_child) == 0;
}

/* The position of the first open file that begins at or below the address. Needs the lock. */
static size_t position_of(const void *address) {
    size_t first = 0;
    for (size_t end = count_of(&open_files); first < end;) {
        size_t middle = first + (end - first) / 2;
        if ((uintptr_t)files_in(&open_files)[middle]->data > (uintptr_t)address)
            first = middle + 1;
        else
            end = middle;
    }
    return first;
}

static hr_status remember(hr_mapped_file *file, hr_error *err) {
    pthread_once(&once, set_up);
    if (!is_in_use) return hr_fail_memory(err, "the list of mapped files");
    take_lock();
    size_t at = position_of(file->data);
    bool has_room = hr_bytes_extend(&open_files, sizeof(hr_mapped_file *));
    if (has_room) {
        hr_mapped_file **files = files_in(&open_files);
        for (size_t i = count_of(&open_files) - 1; i > at; i--) files[i] = files[i - 1];
        files[at] = file;
    }
    release_lock();
    return has_room ? HR_OK : hr_fail_memory(err, "the list of mapped files");
}

static void forget(const hr_mapped_file *file) {
    take_lock();
    hr_mapped_file **files = files_in(&open_files);
    size_t at = position_of(file->data);
    size_t count = count_of(&open_files);
    if (at < count && files[at] == file) {
        memmove((void *)(files + at), (void *)(files + at + 1), (count - at - 1) * sizeof *files);
        open_files.size -= sizeof *files;
    }
    if (file->keeps_pages) exempt_bytes -= file->size;
    if (open_files.size == 0) hr_bytes_free(&open_files);
    release_lock();
}

static hr_status map(hr_mapped_file *file, int fd, hr_error *err) {
    if (fstat(fd, &file->as_mapped) != 0) return hr_fail_os(err, errno, "examining a file");
    file->size = (size_t)file->as_mapped.st_size;
    if (file->size == 0)
        return S_ISREG(file->as_mapped.st_mode) ? HR_OK : hr_fail_os(err, ENODEV, "mapping a file");
    void *data = mmap(NULL, file->size, PROT_READ, MAP_SHARED, fd, 0);
    if (data == MAP_FAILED)
        return hr_fail_os(err, errno,
                          errno == ENOMEM ? "mapping a file (see vm.max_map_count and ulimit -v)"
                                          : "mapping a file");
    file->data = data;
    return remember(file, err);
}

static int open_to_read(const char *path) {
    int fd;
    do fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    while (fd < 0 && errno == EINTR);
    return fd;
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

hr_status hr_mapped_file_open(const char *path, hr_mapped_file **out, hr_error *err) {
    *out = NULL;
    size_t path_size = strlen(path) + 1;
    hr_mapped_file *file = calloc(1, sizeof *file + path_size);
    if (!file) return hr_fail_memory(err, "a mapped file");
    memcpy(file->path, path, path_size);
    file->fd = -1;
    int fd = open_to_read(path);
    hr_status status = fd < 0 ? hr_fail_os(err, errno, "opening a file") : map(file, fd, err);
    if (fd >= 0) close(fd);
    if (status == HR_OK)
        *out = file;
    else
        hr_mapped_file_close(file);
    return status;
}

static void drop_descriptor(hr_mapped_file *file) {
    if (file->fd >= 0) close(file->fd);
    file->fd = -1;
    n_descriptors--;
}

void hr_mapped_file_keep_descriptor(hr_mapped_file *file) {
    struct rlimit limit;
    if (file->size < KEPT_BYTES || getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    long count = ++n_descriptors;
    if (count <= MOST_DESCRIPTORS && (rlim_t)count <= limit.rlim_cur / 16)
        file->fd = open_to_read(file->path);
    struct stat now;
    if (file->fd < 0 || fstat(file->fd, &now) != 0 || !is_same_file(&now, &file->as_mapped))
        drop_descriptor(file);
}

void hr_mapped_file_close(hr_mapped_file *file) {
    if (file && file->fd >= 0) drop_descriptor(file);
    if (file && file->data) {
        if (is_in_use) forget(file);
        munmap(file->data, file->size);
    }
    free(file);
}

void hr_mapped_file_keep_pages(hr_mapped_file *file) {
    take_lock();
    file->keeps_pages = file->size <= HR_MOST_KEPT_BYTES - exempt_bytes;
    if (file->keeps_pages) exempt_bytes += file->size;
    release_lock();
}

hr_mapped_file *hr_mapped_file_at(const void *address) {
    if (!is_in_use) return NULL;
    take_lock();
    size_t at = position_of(address);
    hr_mapped_file *file = at < count_of(&open_files) ? files_in(&open_files)[at] : NULL;
    if (file && !contains(file, address)) file = NULL;
    release_lock();
    return file;
}

void hr_file_guard_free(hr_file_guard *guard) {
    hr_bytes_free(&guard->files);
    for (size_t i = 0; i < HR_GUARD_COPIES; i++) hr_bytes_free(&guard->copies[i].bytes);
}

hr_status hr_file_guard_add(hr_file_guard *guard, hr_mapped_file *file, hr_error *err) {
    return hr_bytes_append(&guard->files, (const void *)&file, sizeof(hr_mapped_file *), err);
}

static int by_address(const void *a, const void *b) {
    uintptr_t left = (uintptr_t)*(hr_mapped_file *const *)a;
    uintptr_t right = (uintptr_t)*(hr_mapped_file *const *)b;
    return (left > right) - (left < right);
}

static void remove_repeats(hr_bytes *list) {
    hr_mapped_file **files = files_in(list);
    qsort((void *)files, count_of(list), sizeof *files, by_address);
    size_t kept = 1;
    for (size_t i = 1; i < count_of(list); i++)
        if (files[i] != files[kept - 1]) files[kept++] = files[i];
    list->size = kept * sizeof *files;
}

static bool has_changed(const hr_mapped_file *file) {
    const struct stat *then = &file->as_mapped;
    struct stat now;
    if (stat(file->path, &now) != 0 || !is_same_file(&now, then)) return false;
    bool is_touched =
        now.st_mtim.tv_sec != then->st_mtim.tv_sec || now.st_mtim.tv_nsec != then->st_mtim.tv_nsec;
    return now.st_size != then->st_size || (is_touched && !file->may_be_touched);
}

static hr_status check(const hr_file_guard *guard, hr_error *err) {
    for (size_t i = 0; i < count_of(&guard->files); i++) {
        const hr_mapped_file *file = files_in(&guard->files)[i];
        if (has_changed(file))
            return hr_fail(err, HR_DATA, "%s has changed since the table was opened", file->path);
        if (file->is_lost)
            return hr_fail(err, HR_DATA, "cannot read %s: it was truncated, or its storage failed",
                           file->path);
    }
    return HR_OK;
}

/* The part of this process's resident memory that is files or shared memory; 0 if unknown. */
static long shared_bytes(void) {
    char text[128] = {0};
    int fd = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return 0;
    ssize_t count = read(fd, text, sizeof text - 1);
    close(fd);
    long pages = 0;
    char *at = text;
    for (int field = 0; count > 0 && field < 3; field++) pages = strtol(at, &at, 10);
    return pages * sysconf(_SC_PAGESIZE);
}

/* Puts a new mapping of the file in place of the old, in one step for other threads. Before Linux
 * 6.14, MADV_DONTNEED would keep the page tables, which grow with the data. */
void hr_mapped_file_release_pages(const hr_mapped_file *file) {
    if (file->size == 0 || file->is_lost) return;
    void *copy = mremap(file->data, 0, file->size, MREMAP_MAYMOVE);
    if (copy == MAP_FAILED) return;
    if (mremap(copy, file->size, file->size, MREMAP_MAYMOVE | MREMAP_FIXED, file->data) ==
        MAP_FAILED)
        munmap(copy, file->size);
}

/* A page that has been read counts as the process's memory for as long as it is mapped, and some
 * schedulers kill a job for that. A released page stays in the page cache. */
static void release_pages(void) {
    long now = shared_bytes();
    if (now < least_shared_bytes) least_shared_bytes = now;
    if (now - least_shared_bytes <= KEPT_BYTES || pthread_mutex_trylock(&lock) != 0) return;
    for (size_t i = 0; i < count_of(&open_files); i++) {
        hr_mapped_file *file = files_in(&open_files)[i];
        if (atomic_exchange(&file->is_read, false)) hr_mapped_file_release_pages(file);
    }
    pthread_mutex_unlock(&lock);
    least_shared_bytes = shared_bytes();
}

void hr_mapped_file_note_read(hr_mapped_file *file) {
    if (file->keeps_pages) return;
    file->is_read = true;
    release_pages();
}

hr_status hr_file_guard_begin(hr_file_guard *guard, hr_error *err) {
    if (!is_in_use) return HR_OK;
    for (size_t i = 0; i < HR_GUARD_COPIES; i++) guard->copies[i].bytes.size = 0;
    if (guard->files.size) {
        remove_repeats(&guard->files);
        HR_TRY(check(guard, err));
        set_handler();
    }
    return pthread_setspecific(guard_key, guard) == 0 ? HR_OK : hr_fail_memory(err, "a guard");
}

/* The guard's files stay in the order of remove_repeats. */
hr_status hr_file_guard_extend(hr_mapped_file *file, hr_error *err) {
    if (file->size == 0) return HR_OK;
    hr_file_guard *guard = pthread_getspecific(guard_key);
    if (!guard) return hr_fail(err, HR_INVALID, "%s is being read without a guard", file->path);
    size_t count = count_of(&guard->files);
    size_t at = 0;
    for (size_t end = count; at < end;) {
        size_t middle = at + (end - at) / 2;
        const hr_mapped_file *other = files_in(&guard->files)[middle];
        if (other == file) return HR_OK;
        if ((uintptr_t)other < (uintptr_t)file)
            at = middle + 1;
        else
            end = middle;
    }
    if (count == 0) set_handler();
    HR_TRY(hr_file_guard_add(guard, file, err));
    hr_mapped_file **files = files_in(&guard->files);
    memmove((void *)(files + at + 1), (void *)(files + at), (count - at) * sizeof *files);
    files[at] = file;
    return HR_OK;
}

static bool holds(const hr_file_copy *copy, const char *at, size_t size) {
    size_t skipped = (uintptr_t)at - (uintptr_t)copy->from;
    return skipped < copy->bytes.size && size <= copy->bytes.size - skipped;
}

/* After any failure it reads the mapping, whose faults the guard reports. */
const char *hr_file_guard_read(const hr_mapped_file *file, const char *at, size_t size) {
    if (file->fd < 0 || size == 0 || size > MOST_COPIED) return at;
    hr_file_guard *guard = pthread_getspecific(guard_key);
    if (!holds(&guard->copies[guard->last_copy], at, size))
        guard->last_copy = (uintptr_t)at / LEAST_COPIED % HR_GUARD_COPIES;
    hr_file_copy *copy = &guard->copies[guard->last_copy];
    if (holds(copy, at, size)) return copy->bytes.data + (at - copy->from);
    size_t offset = (size_t)(at - file->data);
    size_t wanted = (size > LEAST_COPIED ? size : LEAST_COPIED) + COPY_MARGIN;
    if (wanted > file->size - offset) wanted = file->size - offset;
    copy->bytes.size = 0;
    copy->from = at;
    char *to = hr_bytes_extend(&copy->bytes, wanted);
    if (to && pread(file->fd, to, wanted, (off_t)offset) == (ssize_t)wanted) return to;
    copy->bytes.size = 0;
    return at;
}

hr_status hr_file_guard_end(const hr_file_guard *guard, hr_error *err) {
    if (!is_in_use) return HR_OK;
    pthread_setspecific(guard_key, NULL);
    bool may_release = false;
    for (size_t i = 0; i < count_of(&guard->files); i++) {
        hr_mapped_file *file = files_in(&guard->files)[i];
        if (!file->keeps_pages) file->is_read = may_release = true;
    }
    if (may_release) release_pages();
    return check(guard, err);
}
