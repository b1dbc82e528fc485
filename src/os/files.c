#include "os/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct open_file {
    int fd;
    int flags;
    off_t offset;
    dev_t device;
    ino_t inode;
} open_file;

static bool inspect(int fd, open_file *file) {
    struct stat status;
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || (flags & O_ACCMODE) != O_RDONLY) return false;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode)) return false;
    *file = (open_file){fd, flags, lseek(fd, 0, SEEK_CUR), status.st_dev, status.st_ino};
    return file->offset >= 0;
}

hr_status hr_files_list(hr_bytes *files, hr_error *err) {
    DIR *directory = opendir("/proc/self/fd");
    if (!directory) {
        /* Then the files cannot be reopened either. */
        if (errno == ENOENT || errno == EACCES) return HR_OK;
        return hr_fail_os(err, errno, "listing open files");
    }
    hr_status status = HR_OK;
    for (struct dirent *entry; status == HR_OK && (entry = readdir(directory));) {
        open_file file;
        if (entry->d_name[0] != '.' && inspect((int)strtol(entry->d_name, NULL, 10), &file))
            status = hr_bytes_append(files, &file, sizeof file, err);
    }
    closedir(directory);
    return status;
}

static void reopen(const open_file *file) {
    open_file now; /* another thread may have closed it, and reused the number, since the listing */
    if (!inspect(file->fd, &now) || now.device != file->device || now.inode != file->inode) return;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file->fd);
    int fresh = open(path, file->flags & ~O_NOFOLLOW);
    if (fresh < 0) return;
    if (lseek(fresh, file->offset, SEEK_SET) >= 0)
        dup3(fresh, file->fd, fcntl(file->fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
    close(fresh);
}

void hr_files_reopen(const hr_bytes *files) {
    const open_file *all = (const open_file *)files->data;
    for (size_t i = 0; i < files->size / sizeof *all; i++) reopen(&all[i]);
}
