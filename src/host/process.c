#include "host/process.h"

#include "os/fork.h"
#include "os/memory.h"
#include "pool/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

static hr_bytes shared_semaphores; /* of hr_named_semaphore */
static bool semaphores_are_listed;

hr_status hr_host_memory_file(int *out, hr_error *err) {
    int ours;
    HR_TRY(hr_os_memory_file(&ours, err));
    *out = fcntl(ours, F_DUPFD_CLOEXEC, 0);
    hr_status status = *out < 0 ? hr_fail_os(err, errno, "creating a file in memory") : HR_OK;
    hr_os_close(&ours);
    return status;
}

void hr_host_become_worker(int lifeline, hr_signals survived) {
    if (hr_os_become_worker(lifeline, survived, NULL) != HR_OK) hr_os_exit(1);
}

bool hr_host_serve(hr_source *source, int channel) {
    shared_semaphores.size = 0; /* a worker of a worker has inherited its parent's list */
    semaphores_are_listed = false;
    hr_status status = hr_worker_serve(source, channel);
    return status == HR_OK || status == HR_INTERRUPTED;
}

bool hr_host_is_worker(void) {
    return hr_own_worker_status() != NULL;
}

void hr_host_report_wait(int report) {
    hr_worker_status *status = hr_own_worker_status();
    if (status) status->wait_report |= report;
}

void hr_host_count_remote_lock(int change) {
    hr_worker_status *status = hr_own_worker_status();
    if (status && status->locks.remote + change >= 0) status->locks.remote += change;
}

static int compare_addresses(const void *address, const void *semaphore) {
    uintptr_t a = *(const uintptr_t *)address;
    uintptr_t b = (uintptr_t)((const hr_named_semaphore *)semaphore)->address;
    return (a > b) - (a < b);
}

hr_held_lock *hr_host_find_lock(uintptr_t address) {
    hr_worker_status *status = hr_own_worker_status();
    if (!status) return NULL;
    if (!semaphores_are_listed) hr_os_list_semaphores(&shared_semaphores);
    semaphores_are_listed = true;
    size_t count = shared_semaphores.size / sizeof(hr_named_semaphore);
    const hr_named_semaphore *found =
        count ? bsearch(&address, shared_semaphores.data, count, sizeof *found, compare_addresses)
              : NULL;
    return found ? hr_lock_record_entry(&status->locks, found->id) : NULL;
}
