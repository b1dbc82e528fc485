/* How calls report success and failure. */
#ifndef HEADRACE_STATUS_H
#define HEADRACE_STATUS_H

#ifdef __GNUC__
#define HR_NODISCARD __attribute__((warn_unused_result))
#define HR_PRINTF(string, first) __attribute__((format(printf, string, first)))
#else
#define HR_NODISCARD
#define HR_PRINTF(string, first)
#endif

#ifndef HR_API
#define HR_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hr_status {
    HR_OK = 0,
    HR_END,         /* the epoch is over */
    HR_TIMEOUT,     /* nothing came in time; safe to call again */
    HR_INTERRUPTED, /* a signal handler ran; safe to call again */
    HR_INVALID,     /* a bad argument, or a call that the object's state does not allow */
    HR_NO_MEMORY,
    HR_SYSTEM, /* the system refused a resource; os_error has its errno */
    HR_DATA,   /* a row could not be read */
    HR_WORKER, /* a worker was lost and its work could not be recovered */
} hr_status;

/* Filled by a call that fails. Every call also accepts NULL for it. */
typedef struct hr_error {
    hr_status status;
    int os_error;
    char message[1016];
} hr_error;

/* Fills err and returns status, so that a callback can say `return hr_fail(...)`. */
HR_API HR_PRINTF(3, 4) hr_status hr_fail(hr_error *err, hr_status status, const char *format, ...);

/* The library's version, as "major.minor.patch". */
HR_API const char *hr_version(void);

#ifdef __cplusplus
}
#endif
#endif
