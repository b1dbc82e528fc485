#include "base/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

hr_status(hr_fail)(hr_error *err, hr_status status, const char *format, ...) {
    if (!err) return status;
    err->status = status;
    err->os_error = 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    return status;
}

void hr_error_prefix(hr_error *err, const char *format, ...) {
    if (!err) return;
    char cause[sizeof err->message];
    memcpy(cause, err->message, sizeof cause);
    va_list arguments;
    va_start(arguments, format);
    size_t length = (size_t)vsnprintf(err->message, sizeof err->message, format, arguments);
    va_end(arguments);
    if (length + 3 > sizeof cause) return;
    size_t room = sizeof cause - length;
    snprintf(err->message + length, room, ": %.*s", (int)(room - 3), cause);
}

static const char *suggested_fix(int code) {
    switch (code) {
    case EMFILE:
    case ENFILE:
    case ETOOMANYREFS:
        return "; raise the limit on open files (ulimit -n), or use fewer workers or less prefetch";
    case EAGAIN: return "; raise the limit on processes (ulimit -u), or use fewer workers";
    case ENOMEM:
    case ENOSPC: return "; out of memory: use smaller batches, fewer workers or less prefetch";
    case EFBIG: return "; raise the limit on file size (ulimit -f), which covers shared memory";
    default: return "";
    }
}

void hr_error_from_os(hr_error *err, int code, const char *action) {
    if (!err) return;
    (void)hr_fail(err, HR_SYSTEM, "%s: %s%s", action, strerror(code), suggested_fix(code));
    err->os_error = code;
}
