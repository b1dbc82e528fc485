/* What is done about the shared locks of a worker that has ended.
 *
 * They are released, so that nobody waits for ever. But what they guard may be half changed, so a
 * lost worker that held one is not replaced: the epoch fails.
 *
 * The consumer may itself be waiting for such a lock, and then does not supervise. So a pool whose
 * workers take locks has a thread, the lock monitor, which does nothing but release them. */
#include "os/clock.h"
#include "os/mappings.h"
#include "pool/internal.h"

#include <signal.h>

enum {
    DOUBT_MS = 10000,
};

/* A lost worker was taking or releasing it, and so most likely only waiting; or had kept permits.
 * It is not released, and is an error only if it stays locked and work stops. */
typedef struct doubtful_lock {
    uint64_t id;
    int waited_ms;
    hr_error failure;
} doubtful_lock;

/* NULL if this process does not have it open; then it was the worker's own. */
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

void hr_release_locks_of(hr_pool *pool, hr_worker_slot *worker_slot) {
    hr_lock_record *record = &hr_worker_status_of(pool, worker_slot)->locks;
    for (hr_held_lock *lock = record->locks; lock < record->locks + HR_MOST_HELD_LOCKS; lock++) {
        int held = lock->held > 0 ? atomic_exchange(&lock->held, 0) : 0;
        sem_t *semaphore = held ? find_semaphore(lock->id) : NULL;
        if (!semaphore) continue;
        worker_slot->left_a_lock = true;
        if (held > lock->most) held = lock->most; /* a recursive lock is one permit */
        while (held-- && value_of(semaphore) < lock->most) sem_post(semaphore);
    }
}

static void describe(hr_error *failure, const char *story, const char *finding, const char *words) {
    (void)hr_fail(failure, HR_WORKER,
                  "%.400s. %s What the lock guards may be half changed, so the worker is not "
                  "replaced, and the epoch cannot go on.%s%.400s",
                  story, finding, *words ? "\n" : "", words);
}

bool hr_fail_for_locks(hr_pool *pool, hr_worker_slot *worker_slot, const char *story,
                       const char *words) {
    if (worker_slot->left_a_lock && pool->failure.status == HR_OK)
        describe(&pool->failure, story, "It held a multiprocessing lock, which has been released.",
                 words);
    const hr_lock_record *record = &hr_worker_status_of(pool, worker_slot)->locks;
    if (record->remote > 0)
        describe(&pool->failure, story,
                 "It held a lock of a multiprocessing.Manager, which stays locked.", words);
    for (int i = 0; i < HR_MOST_HELD_LOCKS; i++) {
        if (!record->locks[i].changing && !record->locks[i].kept) continue;
        doubtful_lock doubt = {.id = record->locks[i].id};
        describe(&doubt.failure, story,
                 "It may have held a multiprocessing lock, which has not been free since.", words);
        if (hr_bytes_append(&pool->doubtful_locks, &doubt, sizeof doubt, NULL) != HR_OK)
            pool->failure = doubt.failure;
    }
    if (pool->failure.status != HR_OK) pool->must_stop = true;
    return pool->failure.status != HR_OK;
}

static bool is_in_order(hr_pool *pool, uint64_t id) {
    for (const hr_worker_slot *worker_slot = pool->worker_slots;
         worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++)
        if (hr_lock_record_holds(&hr_worker_status_of(pool, worker_slot)->locks, id)) return true;
    sem_t *semaphore = find_semaphore(id);
    return !semaphore || value_of(semaphore) > 0;
}

void hr_review_doubtful_locks(hr_pool *pool, int slept_ms) {
    doubtful_lock *doubts = (doubtful_lock *)pool->doubtful_locks.data;
    size_t kept = 0;
    for (size_t i = 0; i < pool->doubtful_locks.size / sizeof *doubts; i++) {
        if (is_in_order(pool, doubts[i].id)) continue;
        doubts[i].waited_ms += slept_ms;
        if (doubts[i].waited_ms >= DOUBT_MS && pool->stalled_ms >= DOUBT_MS) {
            pool->failure = doubts[i].failure;
            pool->must_stop = true;
        }
        doubts[kept++] = doubts[i];
    }
    pool->doubtful_locks.size = kept * sizeof *doubts;
}

static void *monitor_locks(void *argument) {
    hr_pool *pool = argument;
    hr_pool_lock(pool);
    while (!pool->stopped) {
        for (hr_worker_slot *worker_slot = pool->worker_slots;
             worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++) {
            if (worker_slot->kind != HR_PROCESS ||
                !hr_lock_record_holds_any(&hr_worker_status_of(pool, worker_slot)->locks) ||
                hr_child_running(&worker_slot->child))
                continue;
            hr_release_locks_of(pool, worker_slot);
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
    for (const hr_worker_slot *worker_slot = pool->worker_slots;
         worker_slot < pool->worker_slots + pool->n_worker_slots; worker_slot++)
        is_needed |= hr_worker_status_of(pool, worker_slot)->locks.is_used;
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
