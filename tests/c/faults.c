/* Each __wrap_ function stands in for the library's calls to its namesake; see meson.build. */
#include "faults.h"

#include "support.h"

#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static fault armed;
static _Atomic fault_kind armed_kind;
static pid_t armed_in;
static atomic_long calls;

void arm_fault(fault wanted) {
    armed = wanted;
    armed_in = getpid();
    calls = 0;
    shared->fired = 0;
    armed_kind = wanted.kind;
}

bool disarm_fault(void) {
    armed_kind = FAULT_NONE;
    return shared->fired;
}

static bool strikes(fault_kind kind, int code) {
    if (kind != armed_kind || armed.in_workers == (getpid() == armed_in)) return false;
    long call = ++calls;
    if (armed.from_then_on ? call < armed.nth : call != armed.nth) return false;
    shared->fired = 1;
    errno = code;
    return true;
}

// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses, misc-use-internal-linkage)
#define WRAP(type, name, parameters, arguments, kind, code, failure)                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters;                                                                 \
    type __wrap_##name parameters {                                                                \
        return strikes(kind, code) ? (failure) : __real_##name arguments;                          \
    }
#define ALLOCATION(name, parameters, arguments)                                                    \
    WRAP(void *, name, parameters, arguments, FAULT_ALLOCATION, ENOMEM, NULL)
#define CALL(type, name, parameters, arguments, code, failure)                                     \
    WRAP(type, name, parameters, arguments, FAULT_SYSTEM_CALL, code, failure)

// clang-format off
ALLOCATION(malloc, (size_t n), (n))
ALLOCATION(calloc, (size_t n, size_t size), (n, size))
ALLOCATION(realloc, (void *old, size_t n), (old, n))
ALLOCATION(strdup, (const char *text), (text))
CALL(int, fcntl64, (int fd, int what, long value), (fd, what, value), ENOMEM, -1)
CALL(pid_t, fork, (void), (), EAGAIN, -1)
CALL(int, fstat64, (int fd, struct stat *out), (fd, out), ENOMEM, -1)
CALL(int, ftruncate64, (int fd, off_t size), (fd, size), EFBIG, -1)
CALL(int, madvise, (void *at, size_t size, int what), (at, size, what), EAGAIN, -1)
CALL(void *, mmap64, (void *at, size_t size, int access, int flags, int fd, off_t offset),
     (at, size, access, flags, fd, offset), ENOMEM, MAP_FAILED)
CALL(DIR *, opendir, (const char *path), (path), EMFILE, NULL)
CALL(int, pipe2, (int *ends, int flags), (ends, flags), EMFILE, -1)
CALL(int, poll, (struct pollfd *fds, nfds_t n, int timeout), (fds, n, timeout), ENOMEM, -1)
CALL(int, posix_fallocate64, (int fd, off_t at, off_t size), (fd, at, size), ENOSPC, ENOSPC)
CALL(int, pthread_create, (pthread_t *out, void *how, void *(*run)(void *), void *argument),
     (out, how, run, argument), EAGAIN, EAGAIN)
CALL(ssize_t, recvmsg, (int fd, struct msghdr *out, int flags), (fd, out, flags), ENOMEM, -1)
CALL(ssize_t, sendmsg, (int fd, struct msghdr *what, int flags), (fd, what, flags), ENOBUFS, -1)
CALL(int, socketpair, (int a, int b, int c, int *ends), (a, b, c, ends), EMFILE, -1)
// clang-format on

int __real_memfd_create(const char *name, unsigned flags);
int __wrap_memfd_create(const char *name, unsigned flags);
int __wrap_memfd_create(const char *name, unsigned flags) {
    if (strikes(FAULT_NO_MEMFD, EPERM) || strikes(FAULT_SYSTEM_CALL, EMFILE)) return -1;
    return __real_memfd_create(name, flags);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses, misc-use-internal-linkage)
