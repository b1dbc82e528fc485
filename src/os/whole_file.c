#include "os/whole_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static hr_status fail(hr_error *err, int code) {
    if (code == EMFILE || code == ENFILE || code == ENOMEM)
        return hr_fail_os(err, code, "reading a file");
    return hr_fail(err, HR_DATA, "cannot read the file: %s", strerror(code));
}

static hr_status read_all(int fd, size_t limit, hr_bytes *contents, hr_error *err) {
    struct stat status;
    if (fstat(fd, &status) != 0) return fail(err, errno);
    if (!S_ISREG(status.st_mode)) return hr_fail(err, HR_DATA, "it is not a regular file");
    size_t size = (size_t)status.st_size;
    if (size > limit)
        return hr_fail(err, HR_DATA, "the file has %zu bytes, and the limit is %zu", size, limit);
    contents->size = 0;
    if (!hr_bytes_extend(contents, size)) return hr_fail_memory(err, "a file's contents");
    for (contents->size = 0; contents->size < size;) {
        ssize_t count = read(fd, contents->data + contents->size, size - contents->size);
        if (count == 0) break; /* it has shrunk */
        if (count < 0 && errno != EINTR) return fail(err, errno);
        if (count > 0) contents->size += (size_t)count;
    }
    return HR_OK;
}

hr_status hr_read_whole_file(const char *path, size_t limit, hr_bytes *contents, hr_error *err) {
    int fd;
    do fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    while (fd < 0 && errno == EINTR);
    if (fd < 0) return fail(err, errno);
    hr_status status = read_all(fd, limit, contents, err);
    close(fd);
    return status;
}
