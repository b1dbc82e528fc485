#include "os/fork.h"

#include "base/bytes.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static hr_bytes private_fds; /* of int */
static _Atomic uint64_t forks;
static uint64_t fork_depth;

static void before_fork(void) {
    pthread_mutex_lock(&lock);
    forks++;
}

static void in_parent(void) {
    pthread_mutex_unlock(&lock);
}

static void in_child(void) {
    const int *fds = (const int *)private_fds.data;
    for (size_t i = 0; i < private_fds.size / sizeof *fds; i++) close(fds[i]);
    private_fds.size = 0;
    fork_depth++;
    pthread_mutex_unlock(&lock);
}

static void register_fork_handlers(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

uint64_t hr_os_fork_depth(void) {
    pthread_once(&once, register_fork_handlers);
    return fork_depth;
}

uint64_t hr_os_forks(void) {
    pthread_once(&once, register_fork_handlers);
    return forks;
}

/* A daemon may have closed stdin, stdout or stderr. If one of our descriptors got such a number,
 * here or in a worker, printed text would go into a batch. */
static void occupy_standard_descriptors(void) {
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && errno == EBADF && open("/dev/null", O_RDWR) < 0) return;
}

hr_status hr_os_open_private(int (*make)(int fds[2]), int fds[2], const char *action,
                             hr_error *err) {
    pthread_once(&once, register_fork_handlers);
    hr_status status = HR_OK;
    fds[0] = fds[1] = -1;
    pthread_mutex_lock(&lock);
    occupy_standard_descriptors();
    int *entry = hr_bytes_extend(&private_fds, sizeof *entry);
    if (!entry) {
        status = hr_fail_memory(err, "the list of descriptors");
    } else if (make(fds) != 0) {
        status = hr_fail_os(err, errno, action);
        private_fds.size -= sizeof *entry;
        fds[0] = fds[1] = -1;
    } else {
        *entry = fds[0];
    }
    pthread_mutex_unlock(&lock);
    return status;
}

void hr_os_close(int *fd) {
    if (*fd < 0) return;
    pthread_mutex_lock(&lock);
    int *fds = (int *)private_fds.data;
    size_t count = private_fds.size / sizeof *fds;
    for (size_t i = 0; i < count; i++) {
        if (fds[i] != *fd) continue;
        fds[i] = fds[count - 1];
        private_fds.size -= sizeof *fds;
        break;
    }
    close(*fd);
    pthread_mutex_unlock(&lock);
    *fd = -1;
}
