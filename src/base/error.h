/* Filling in an hr_error. */
#ifndef HR_BASE_ERROR_H
#define HR_BASE_ERROR_H

#include <headrace/status.h>

/* Puts "<context>: " before the message in err. */
HR_PRINTF(2, 3) void hr_error_prefix(hr_error *err, const char *format, ...);

/* Describes the errno `code` of a failed `action`, and adds the usual fix if there is one. */
void hr_error_from_os(hr_error *err, int code, const char *action);

/* These are macros or inline so that compilers and analysers see which status they return. */
#define hr_fail(err, status, ...) ((void)hr_fail(err, status, __VA_ARGS__), (status))
#define hr_context(err, status, ...) (hr_error_prefix(err, __VA_ARGS__), (status))

static inline hr_status hr_fail_os(hr_error *err, int code, const char *action) {
    hr_error_from_os(err, code, action);
    return HR_SYSTEM;
}

static inline hr_status hr_fail_memory(hr_error *err, const char *what) {
    return hr_fail(err, HR_NO_MEMORY, "out of memory for %s", what);
}

/* Returns from the calling function if `call` fails. Only for code with nothing to clean up. */
#define HR_TRY(call)                                                                               \
    do {                                                                                           \
        hr_status hr_tried = (call);                                                               \
        if (hr_tried != HR_OK) return hr_tried;                                                    \
    } while (0)

#endif
