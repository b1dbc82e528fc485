#include "os/channel.h"

#include "os/clock.h"
#include "os/fork.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

typedef union one_descriptor {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
} one_descriptor;

static int make_channel(int ends[2]) {
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
}

hr_status hr_channel_open(int ends[2], hr_error *err) {
    return hr_os_open_private(make_channel, ends, "opening a channel to a worker", err);
}

static hr_status from_errno(const char *action, hr_error *err) {
    if (errno == EPIPE || errno == ECONNRESET) return HR_END;
    if (errno == EINTR) return HR_INTERRUPTED;
    if (errno == EAGAIN) return HR_TIMEOUT;
    return hr_fail_os(err, errno, action);
}

hr_status hr_channel_send(int channel, const void *data, size_t size, int fd, hr_error *err) {
    struct iovec part = {(void *)data, size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    one_descriptor control = {.space = {0}};
    if (fd >= 0) {
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    if (sendmsg(channel, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) return HR_OK;
    return from_errno("writing to a worker's channel", err);
}

hr_status hr_channel_receive(int channel, void *data, size_t *size, int *fd, bool wait,
                             hr_error *err) {
    struct iovec part = {data, *size};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    one_descriptor control = {.space = {0}};
    if (fd) {
        *fd = -1;
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    *size = 0;
    ssize_t received = recvmsg(channel, &message, MSG_CMSG_CLOEXEC | (wait ? 0 : MSG_DONTWAIT));
    if (received < 0) return from_errno("reading from a worker's channel", err);
    if (received == 0) return HR_END;
    *size = (size_t)received;
    if (fd && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    else if (fd && (message.msg_flags & MSG_CTRUNC))
        return hr_fail_os(err, EMFILE, "receiving shared memory");
    return HR_OK;
}

void hr_channel_hang_up(int channel) {
    shutdown(channel, SHUT_WR);
}

hr_status hr_channel_wait(struct pollfd *channels, size_t count, int timeout_ms) {
    for (size_t i = 0; i < count; i++) channels[i].events = POLLIN;
    if (poll(channels, count, timeout_ms) >= 0) return HR_OK;
    bool interrupted = errno == EINTR;
    /* If poll itself has failed, let the caller try every channel. */
    for (size_t i = 0; i < count; i++) channels[i].revents = interrupted ? 0 : POLLIN;
    if (interrupted) return HR_INTERRUPTED;
    if (timeout_ms) hr_os_sleep_us(1000);
    return HR_OK;
}
