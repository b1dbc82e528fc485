/* Handles the shared locks of a worker that has ended.
 *
 * The locks are released, so that nobody waits forever. But the data that they protect may be half
 * changed, so a lost worker that held one is not replaced, and the epoch fails.
 *
 * The consumer may itself be waiting for such a lock, and then it cannot supervise. So a pool whose
 * workers take locks has a thread, the lock monitor, whose only job is to release them. */
#include "os/clock.h"
#include "os/mappings.h"
#include "pool/internal.h"

#include <signal.h>

enum {
    UNCERTAIN_LOCK_TIMEOUT_MS = 10000,
};

/* A lock that a lost worker may have held: the worker was taking or releasing it (most likely only
 * waiting), or had kept permits. It is not released. It is an error only if it stays locked and
 * work stops. */
typedef struct uncertain_lock {
    uint64_t id;
    int waited_ms;
    hr_error failure;
} uncertain_lock;

/* Returns NULL if this process does not have it open, which means that it was private to the
 * worker. */
static sem_t *find_semaphore(uint64_t id) {
    hr_bytes list = {0};
    hr_os_list_semaphores(&list);
    const hr_named_semaphore *each = (const hr_named_semaphore *)list.data;
    sem_t *found = NULL;
    for (size_t i = 0; i < list.size / sizeof *each; i++)
        if (each[i].id == id) found = each[i].address;
    hr_bytes_free(&list);
    return found;
}

static int value_of(sem_t *semaphore) {
    int value = 0;
    sem_getvalue(semaphore, &value);
    return value;
}

void hr_release_locks_of(hr_pool *pool, hr_worker_slot *worker) {
    hr_lock_record *record = &hr_worker_status_of(pool, worker)->locks;
    for (hr_held_lock *lock = record->locks; lock < record->locks + HR_MAX_HELD_LOCKS; lock++) {
        int held = lock->held > 0 ? atomic_exchange(&lock->held, 0) : 0;
        sem_t *semaphore = held ? find_semaphore(lock->id) : NULL;
        if (!semaphore) continue;
        worker->left_a_lock = true;
        if (held > lock->max_value) held = lock->max_value; /* a recursive lock is one permit */
        while (held-- && value_of(semaphore) < lock->max_value) sem_post(semaphore);
    }
}

static void describe(hr_error *failure, const char *description, const char *finding,
                     const char *output) {
    (void)hr_fail(
        failure, HR_WORKER,
        "%.400s. %s The data that the lock protects may be half changed, so the worker is not "
        "replaced, and the epoch cannot continue.%s%.400s",
        description, finding, *output ? "\n" : "", output);
}

bool hr_fail_for_locks(hr_pool *pool, hr_worker_slot *worker, const char *description,
                       const char *output) {
    if (worker->left_a_lock && pool->failure.status == HR_OK)
        describe(&pool->failure, description,
                 "It held a multiprocessing lock, which has been released.", output);
    const hr_lock_record *record = &hr_worker_status_of(pool, worker)->locks;
    if (record->remote > 0)
        describe(&pool->failure, description,
                 "It held a lock of a multiprocessing.Manager, which stays locked.", output);
    for (int i = 0; i < HR_MAX_HELD_LOCKS; i++) {
        if (!record->locks[i].changing && !record->locks[i].kept) continue;
        uncertain_lock lock = {.id = record->locks[i].id};
        describe(&lock.failure, description,
                 "It may have held a multiprocessing lock, which has not been free since.", output);
        if (hr_bytes_append(&pool->uncertain_locks, &lock, sizeof lock, NULL) != HR_OK)
            pool->failure = lock.failure;
    }
    if (pool->failure.status != HR_OK) pool->must_stop = true;
    return pool->failure.status != HR_OK;
}

static bool is_free_or_held_by_worker(hr_pool *pool, uint64_t id) {
    for (const hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++)
        if (hr_lock_record_holds(&hr_worker_status_of(pool, worker)->locks, id)) return true;
    sem_t *semaphore = find_semaphore(id);
    return !semaphore || value_of(semaphore) > 0;
}

void hr_check_uncertain_locks(hr_pool *pool, int slept_ms) {
    uncertain_lock *locks = (uncertain_lock *)pool->uncertain_locks.data;
    size_t kept = 0;
    for (size_t i = 0; i < pool->uncertain_locks.size / sizeof *locks; i++) {
        if (is_free_or_held_by_worker(pool, locks[i].id)) continue;
        locks[i].waited_ms += slept_ms;
        if (locks[i].waited_ms >= UNCERTAIN_LOCK_TIMEOUT_MS &&
            pool->stalled_ms >= UNCERTAIN_LOCK_TIMEOUT_MS) {
            pool->failure = locks[i].failure;
            pool->must_stop = true;
        }
        locks[kept++] = locks[i];
    }
    pool->uncertain_locks.size = kept * sizeof *locks;
}

static void *monitor_locks(void *argument) {
    hr_pool *pool = argument;
    hr_pool_lock(pool);
    while (!pool->stopped) {
        for (hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
             worker++) {
            if (worker->kind != HR_PROCESS ||
                !hr_lock_record_holds_any(&hr_worker_status_of(pool, worker)->locks) ||
                hr_child_running(&worker->child))
                continue;
            hr_release_locks_of(pool, worker);
            pool->health_checked_at = 0; /* so that the error comes before any further batch */
        }
        hr_os_cond_wait(&pool->stopping, &pool->mutex, HR_HEALTH_CHECK_MS);
    }
    hr_pool_unlock(pool);
    return NULL;
}

hr_status hr_lock_monitor_start(hr_pool *pool, hr_error *err) {
    if (pool->has_lock_monitor || pool->stopped) return HR_OK;
    bool is_needed = pool->options.launcher.expects_locks;
    for (const hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++)
        is_needed |= hr_worker_status_of(pool, worker)->locks.is_used;
    if (!is_needed) return HR_OK;

    sigset_t all; /* signals are for the program's own threads */
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    hr_os_cond_init(&pool->stopping);
    int code = pthread_create(&pool->lock_monitor, NULL, monitor_locks, pool);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool->has_lock_monitor = code == 0;
    if (code == 0) return HR_OK;
    pthread_cond_destroy(&pool->stopping);
    return hr_fail_os(err, code, "starting a thread to monitor the workers' locks");
}

void hr_lock_monitor_stop(hr_pool *pool) {
    if (!pool->has_lock_monitor) return;
    pool->has_lock_monitor = false;
    pthread_cond_signal(&pool->stopping);
    hr_pool_unlock(pool);
    pthread_join(pool->lock_monitor, NULL);
    hr_pool_lock(pool);
    pthread_cond_destroy(&pool->stopping);
}
