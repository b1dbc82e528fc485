/* A long pass over mapped files, which can be stopped. */
#ifndef HR_TOKENS_PASS_H
#define HR_TOKENS_PASS_H

#include <headrace/tokens.h>

#include "os/mapped_file.h"

typedef struct hr_pass {
    hr_should_stop *should_stop; /* or NULL */
    void *context;
    hr_file_guard guard;
    int64_t steps; /* since the last pause */
} hr_pass;

/* Begins a guard on this thread. Call hr_pass_end after it, even if it fails. */
hr_status hr_pass_begin(hr_pass *pass, hr_should_stop *should_stop, void *context, hr_error *err);

/* Checks the files that have been read, lets their pages go, and asks whether to stop. */
hr_status hr_pass_pause(hr_pass *pass, hr_error *err);

/* Counts some steps of work, each about as long as a cache miss, and pauses from time to time. */
static inline hr_status hr_pass_advance(hr_pass *pass, int64_t steps, hr_error *err) {
    return (pass->steps += steps) < 1 << 18 ? HR_OK : hr_pass_pause(pass, err);
}

/* Returns the status of the work, unless a file has changed, which is the better explanation. */
hr_status hr_pass_end(hr_pass *pass, hr_status status, hr_error *err);

#endif
