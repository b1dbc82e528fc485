#include "pool/launcher.h"

#include "pool/worker.h"

static hr_status start_by_fork(const hr_launch *launch, hr_child *child, hr_error *err) {
    HR_TRY(hr_os_fork(&child->pid, err));
    if (child->pid != 0) return HR_OK;
    hr_status status = hr_os_become_worker(launch->lifeline, hr_signals_survived(), NULL);
    if (status == HR_OK) status = hr_worker_serve(launch->source, launch->channel);
    hr_os_exit(status == HR_OK ? 0 : 1);
}

const hr_launcher hr_inline_launcher = {.kind = HR_INLINE};
const hr_launcher hr_thread_launcher = {.kind = HR_THREAD};
const hr_launcher hr_fork_launcher = {.kind = HR_PROCESS, .start = start_by_fork, .forks = true};
