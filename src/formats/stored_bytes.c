#include "formats/stored_bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static hr_status fail_short(hr_error *err) {
    return hr_fail(err, HR_DATA, "the file ends too soon");
}

static hr_status check_unchanged(const hr_chunk_file *file, hr_error *err) {
    struct stat now;
    if (fstat(file->fd, &now) != 0) return hr_fail_os(err, errno, "checking the file");
    uint64_t modified_ns =
        (uint64_t)now.st_mtim.tv_sec * 1000000000 + (uint64_t)now.st_mtim.tv_nsec;
    if (now.st_size == file->found.size && modified_ns == (uint64_t)file->found.modified_ns)
        return HR_OK;
    return hr_fail(err, HR_DATA, "the file has changed since the array was opened");
}

static hr_status open_in(hr_chunk_file *file, const char *folder, hr_error *err) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, file->found.name) >= (int)sizeof path)
        return hr_fail_os(err, ENAMETOOLONG, "opening the file");
    do file->fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    while (file->fd < 0 && errno == EINTR);
    if ((file->is_open = file->fd >= 0)) return check_unchanged(file, err);
    if (errno != ENOENT) return hr_fail_os(err, errno, "opening the file");
    return file->found.size < 0 ? HR_OK : hr_fail(err, HR_DATA, "the file has vanished");
}

hr_status hr_chunk_file_open(hr_chunk_file *file, const hr_stored_array *array, int64_t chunk,
                             hr_error *err) {
    if (!array->folder || array->fetch) return HR_OK;
    hr_stored_file found = array->file_of(array->context, chunk);
    if (file->found.name && strcmp(file->found.name, found.name) == 0) return HR_OK;
    hr_chunk_file_close(file);
    file->found = found;
    hr_status status = open_in(file, array->folder, err);
    if (status != HR_OK) hr_chunk_file_close(file);
    return status;
}

static hr_status read_file(int fd, int64_t offset, size_t size, char *to, size_t *done,
                           hr_error *err) {
    while (*done < size) {
        ssize_t got = pread(fd, to + *done, size - *done, (off_t)(offset + (int64_t)*done));
        if (got == 0) return fail_short(err);
        if (got < 0 && errno != EINTR) return hr_fail_os(err, errno, "reading the file");
        if (got > 0) *done += (size_t)got;
    }
    return HR_OK;
}

hr_status hr_chunk_file_read(const hr_chunk_file *file, const hr_stored_array *array, int64_t chunk,
                             int64_t offset, size_t size, char *to, size_t *done, hr_error *err) {
    *done = 0;
    if (array->fetch) return array->fetch(array->context, chunk, offset, (int64_t)size, to, err);
    if (!array->folder) return read_file(array->fd, offset, size, to, done, err);
    if (!file->is_open) return fail_short(err);
    hr_status status = read_file(file->fd, offset, size, to, done, err);
    HR_TRY(check_unchanged(file, err)); /* which would be the better explanation */
    return status;
}

void hr_chunk_file_close(hr_chunk_file *file) {
    if (file->is_open) close(file->fd);
    *file = (hr_chunk_file){0};
}
