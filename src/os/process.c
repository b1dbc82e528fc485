#include "os/process.h"

#include "os/files.h"
#include "os/fork.h"
#include "os/usage.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static bool is_readable(int fd) {
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    return poll(&wanted, 1, 0) > 0;
}

static void poll_fork_server(hr_child *child) {
    if (!is_readable(child->status_fd)) return;
    int64_t code = 0;
    bool has_code = read(child->status_fd, &code, sizeof code) == sizeof code;
    child->state = has_code ? HR_CHILD_ENDED : HR_CHILD_STATUS_LOST;
    child->exit_code = (int)code;
    hr_os_close(&child->status_fd);
}

static void poll_own_child(hr_child *child) {
    int status;
    pid_t reaped = waitpid(child->pid, &status, WNOHANG);
    if (reaped < 0 && errno == ECHILD) child->state = HR_CHILD_STATUS_LOST;
    if (reaped <= 0) return;
    child->state = HR_CHILD_ENDED;
    child->exit_code = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
}

bool hr_child_running(hr_child *child) {
    if (child->state != HR_CHILD_RUNNING) return false;
    (child->status_fd >= 0 ? poll_fork_server : poll_own_child)(child);
    return child->state == HR_CHILD_RUNNING;
}

void hr_child_signal(hr_child *child, int number) {
    if (hr_child_running(child)) kill(child->pid, number);
}

static const char *signal_note(int number) {
    switch (number) {
    case SIGABRT: return " (SIGABRT)";
    case SIGBUS: return " (SIGBUS; a mapped file has shrunk, or /dev/shm is full)";
    case SIGFPE: return " (SIGFPE)";
    case SIGILL: return " (SIGILL)";
    case SIGINT: return " (SIGINT)";
    case SIGKILL: return " (SIGKILL, which the kernel sends when it runs out of memory)";
    case SIGSEGV: return " (SIGSEGV)";
    case SIGTERM: return " (SIGTERM)";
    default: return "";
    }
}

void hr_child_describe_end(const hr_child *child, hr_bytes *text) {
    int code = child->exit_code;
    if (child->state != HR_CHILD_ENDED)
        hr_bytes_print(text, "exited unexpectedly (its status is unknown: is SIGCHLD ignored?)");
    else if (code >= 0)
        hr_bytes_print(text, "exited unexpectedly with exit code %d", code);
    else
        hr_bytes_print(text, "is killed by signal: %s%s", strsignal(-code), signal_note(-code));
}

bool hr_child_was_killed(const hr_child *child) {
    return child->state == HR_CHILD_ENDED &&
           (child->exit_code == -SIGKILL || child->exit_code == -SIGTERM);
}

static int make_lifeline(int ends[2]) {
    int pipe_ends[2];
    if (pipe2(pipe_ends, O_CLOEXEC) != 0) return -1;
    ends[0] = pipe_ends[1];
    ends[1] = pipe_ends[0];
    return 0;
}

hr_status hr_lifeline_open(int ends[2], hr_error *err) {
    return hr_os_open_private(make_lifeline, ends, "opening a worker's lifeline", err);
}

/* PR_SET_PDEATHSIG is not used: it fires when the forking thread ends, and does not kill the
 * worker's children. The process group need not exist yet, and the kernel will not confuse it with
 * a later group of the same number. */
hr_status hr_lifeline_arm(int end, pid_t worker, hr_error *err) {
    /* Set the owner last: when O_ASYNC is set, gVisor signals at once that the pipe is writable. */
    if (fcntl(end, F_SETSIG, SIGKILL) == 0 && fcntl(end, F_SETFL, O_ASYNC) == 0 &&
        fcntl(end, F_SETOWN, -worker) == 0)
        return HR_OK;
    if (errno == ESRCH) return HR_OK; /* it is already dead, which the health check will find */
    return hr_fail_os(err, errno, "arming a worker's lifeline");
}

hr_status hr_os_become_worker(int lifeline, hr_signals survived, hr_error *err) {
    /* A session, not just a group: a background group that touches the terminal is stopped. */
    if (getsid(0) != getpid() && setsid() < 0) return hr_fail_os(err, errno, "starting a session");
    hr_signals_reset(survived);
    hr_os_watch_copies();
    fcntl(lifeline, F_SETFD, FD_CLOEXEC);
    HR_TRY(hr_lifeline_arm(lifeline, getpid(), err));
    return is_readable(lifeline) ? HR_END : HR_OK;
}

hr_status hr_os_fork(pid_t *pid, hr_error *err) {
    hr_bytes files = {0};
    hr_status status = hr_files_list(&files, err);
    if (status == HR_OK) {
        /* Until the child has reset them, a signal would run the parent's handlers in it. */
        sigset_t all;
        sigset_t before;
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        *pid = fork();
        if (*pid < 0) status = hr_fail_os(err, errno, "forking a worker");
        if (*pid == 0) {
            __fpurge(stdout);
            hr_files_reopen(&files);
        } else {
            pthread_sigmask(SIG_SETMASK, &before, NULL);
        }
    }
    hr_bytes_free(&files);
    return status;
}

void hr_os_exit(int code) {
    /* Only stdout: other streams that a forked worker inherited hold the parent's output. */
    fflush(stdout);
    _exit(code);
}
