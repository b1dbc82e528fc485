#include "os/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

bool hr_disk_is_memory(int fd) {
    struct statfs found;
    if (fstatfs(fd, &found) != 0) return false;
    return found.f_type == TMPFS_MAGIC || (uint32_t)found.f_type == RAMFS_MAGIC;
}

void hr_disk_expect_random_reads(int fd) {
    (void)posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    int flags = fcntl(fd, F_GETFL);
    if (flags >= 0) (void)fcntl(fd, F_SETFL, flags | O_NOATIME);
}

void hr_disk_prefetch(int fd, int64_t offset, size_t size) {
    (void)posix_fadvise(fd, offset, (off_t)size, POSIX_FADV_WILLNEED);
}

bool hr_disk_read_cached(int fd, int64_t offset, void *data, size_t size) {
    ssize_t count = preadv2(fd, &(struct iovec){data, size}, 1, offset, RWF_NOWAIT);
    /* A file system that cannot tell is taken to have the data at hand. */
    if (count < 0 && errno != EAGAIN) count = pread(fd, data, size, offset);
    return count == (ssize_t)size;
}

hr_status hr_disk_read(int fd, int64_t offset, void *data, size_t size, hr_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, (char *)data + done, size - done, offset + (int64_t)done);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return hr_fail_os(err, count ? errno : EIO, "reading a temporary file");
        done += (size_t)count;
    }
    return HR_OK;
}

hr_status hr_disk_write(int fd, int64_t offset, const void *data, size_t size, hr_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pwrite(fd, (const char *)data + done, size - done, offset + (int64_t)done);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return hr_fail_os(err, count ? errno : EIO, "writing a temporary file");
        done += (size_t)count;
    }
    return HR_OK;
}

static bool is_unchanged(const hr_file_spans *file) {
    struct stat now;
    return stat(file->path, &now) == 0 && now.st_size == file->size &&
           (uint64_t)now.st_mtim.tv_sec * 1000000000 + (uint64_t)now.st_mtim.tv_nsec ==
               (uint64_t)file->modified_ns;
}

hr_status hr_disk_read_spans(const hr_file_spans *file, hr_error *err) {
    int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return hr_fail_os(err, errno, "opening a file");
    bool is_read = true;
    char *to = file->data;
    for (size_t i = 0; is_read && i < file->count; i++) {
        size_t size = (size_t)(file->bounds[2 * i + 1] - file->bounds[2 * i]);
        is_read = hr_disk_read(fd, file->bounds[2 * i], to, size, NULL) == HR_OK;
        to += size;
    }
    close(fd);
    return is_read && is_unchanged(file) ? HR_OK : hr_fail_os(err, EIO, "reading a file");
}
