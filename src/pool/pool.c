/* Creating, stopping and freeing a pool. */
#include "base/options.h"
#include "os/clock.h"
#include "os/fork.h"
#include "pool/idle.h"
#include "pool/internal.h"

#include <stdlib.h>

void hr_pool_lock(hr_pool *pool) {
    pthread_mutex_lock(&pool->mutex);
}

void hr_pool_unlock(hr_pool *pool) {
    pthread_mutex_unlock(&pool->mutex);
}

void *hr_pool_begin_wait(hr_pool *pool) {
    hr_pool_unlock(pool);
    return pool->options.host ? pool->options.host->before_waiting() : NULL;
}

void hr_pool_end_wait(hr_pool *pool, void *token) {
    if (pool->options.host) pool->options.host->after_waiting(token);
    hr_pool_lock(pool);
}

void hr_pool_drop_ref(hr_pool *pool) {
    if (!hr_refs_drop(&pool->refs)) return;
    for (hr_queue *next; pool->queues; pool->queues = next) {
        next = pool->queues->next;
        hr_queue_free(pool->queues);
    }
    for (hr_job *next; pool->jobs_to_free; pool->jobs_to_free = next) {
        next = pool->jobs_to_free->next;
        hr_job_release(pool->jobs_to_free);
    }
    for (hr_worker_slot *worker = pool->workers; worker < pool->workers + pool->n_workers;
         worker++) {
        hr_job_release(worker->validation_job);
        hr_bytes_free(&worker->output);
        hr_bytes_free(&worker->loss);
        free(worker->sent);
    }
    hr_task_free(&pool->safe_task);
    hr_bytes_free(&pool->spawn_rejection);
    hr_bytes_free(&pool->uncertain_locks);
    hr_bytes_free(&pool->warnings);
    hr_region_close(&pool->task_table_memory);
    hr_resources_release(pool->resources);
    hr_source_release(pool->source);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->mutex);
    free((void *)pool->posted);
    free(pool->channels);
    free(pool);
}

static hr_status allocate(hr_pool *pool, hr_error *err) {
    const hr_launcher *launcher = &pool->options.launcher;
    bool shared = launcher->kind == HR_PROCESS;
    HR_TRY(hr_resources_take_slab_pool(pool->resources, hr_pool_max_in_flight(pool), shared,
                                       &pool->slab_pool, err));
    int n_slots = pool->slab_pool->n_slots;
    HR_TRY(hr_task_table_create(&pool->task_table_memory, pool->n_workers, n_slots, shared, err));
    pool->task_table = (hr_task_table *)pool->task_table_memory.base;
    if (pool->options.workers == 0) HR_TRY(hr_region_inherit(&pool->task_table_memory, true, err));
    pool->task_table->may_skip = pool->options.may_skip;
    pool->posted = (hr_job **)calloc((size_t)n_slots, sizeof(hr_job *));
    pool->channels = calloc((size_t)pool->n_workers, sizeof *pool->channels);
    if (!pool->posted || !pool->channels) return hr_fail_memory(err, "a pool");
    for (hr_worker_slot *worker = pool->workers; shared && worker < pool->workers + pool->n_workers;
         worker++) {
        worker->start_mode = launcher->forks ? pool->resources->start_mode : HR_START_DEFAULT;
        worker->may_go_inline = pool->resources->may_go_inline;
        worker->sent = calloc((size_t)n_slots, sizeof *worker->sent);
        if (!worker->sent) return hr_fail_memory(err, "a pool");
    }
    return HR_OK;
}

/* The training loop waits for this at the start of an epoch, so it is timed. */
static hr_status start_workers(hr_pool *pool, hr_error *err) {
    const hr_pool_options *options = &pool->options;
    hr_statistics *statistics = pool->resources->statistics;
    bool are_threads = options->launcher.kind == HR_THREAD;
    hr_statistics_set_workers(
        statistics, (hr_worker_setup){options->workers, are_threads, options->persistent});
    hr_statistics_pause(statistics);
    hr_timed_call call = hr_statistics_enter(statistics);
    hr_pool_lock(pool);
    hr_status status = hr_start_missing_workers(pool, true, err);
    hr_pool_unlock(pool);
    int64_t now = hr_os_now_ns();
    call.starting = now - call.began_at;
    hr_statistics_leave(statistics, &call, now);
    return status;
}

hr_status hr_pool_new(hr_source *source, hr_resources *resources, const hr_pool_options *options,
                      hr_pool **out, hr_error *err) {
    *out = NULL;
    if (source->ops->load && options->launcher.kind == HR_PROCESS)
        return hr_fail(err, HR_INVALID, "a source that loads chunks needs threads, not processes");
    HR_TRY(hr_check_range("workers", options->workers, 0, HR_MAX_WORKERS, err));
    int n_workers = options->workers ? options->workers : 1;
    hr_pool *pool = malloc(sizeof *pool + (size_t)n_workers * sizeof(hr_worker_slot));
    if (!pool) return hr_fail_memory(err, "a pool");
    *pool = (hr_pool){
        .users = 1,
        .refs = 1,
        .fork_depth = hr_os_fork_depth(),
        .options = *options,
        .source = hr_source_retain(source),
        .resources = hr_resources_retain(resources),
        .task_table_memory = HR_NO_REGION,
        .health_checked_at = hr_os_now_ms(),
        .n_workers = n_workers,
    };
    pthread_mutex_init(&pool->mutex, NULL);
    hr_os_cond_init(&pool->changed);
    for (int id = 0; id < n_workers; id++)
        pool->workers[id] = (hr_worker_slot){.id = id, .channel = -1, .lifeline = -1};

    hr_status status = allocate(pool, err);
    if (status == HR_OK) status = start_workers(pool, err);
    if (status == HR_OK)
        *out = pool;
    else
        hr_pool_release(pool, true);
    return status;
}

hr_source *hr_pool_source(const hr_pool *pool) {
    return pool->source;
}

hr_resources *hr_pool_resources(const hr_pool *pool) {
    return pool->resources;
}

hr_statistics *hr_pool_statistics(const hr_pool *pool) {
    return pool->resources->statistics;
}

const hr_pool_options *hr_pool_get_options(const hr_pool *pool) {
    return &pool->options;
}

int hr_pool_max_in_flight(const hr_pool *pool) {
    return pool->options.workers ? pool->options.workers * pool->options.prefetch : 1;
}

bool hr_pool_is_inherited(const hr_pool *pool) {
    return pool->fork_depth != hr_os_fork_depth();
}

static bool holds_a_slab(const hr_job *jobs) {
    for (const hr_job *job = jobs; job; job = job->next)
        if (job->slab) return true;
    return false;
}

/* Whether the fork happened between two batches. The child does not inherit the slabs. */
static bool is_between_batches(const hr_pool *pool) {
    for (const hr_queue *queue = pool->queues; queue; queue = queue->next)
        if (holds_a_slab(queue->jobs)) return false;
    return !pool->has_supervisor && !pool->waiters && !pool->must_stop &&
           !holds_a_slab(pool->jobs_to_free);
}

void hr_pool_adopt(hr_pool *pool) {
    if (pool->options.workers || !hr_pool_is_inherited(pool) ||
        pthread_mutex_trylock(&pool->mutex) != 0)
        return;
    hr_slab_pool *slab_pool;
    if (is_between_batches(pool) &&
        hr_resources_take_slab_pool(pool->resources, 1, false, &slab_pool, NULL) == HR_OK) {
        pool->slab_pool = slab_pool;
        pool->fork_depth = hr_os_fork_depth();
    }
    hr_pool_unlock(pool);
}

bool hr_pool_is_usable(hr_pool *pool) {
    return !hr_pool_is_inherited(pool) && !pool->must_stop;
}

hr_status hr_pool_failure(hr_pool *pool, hr_error *err) {
    if (hr_pool_is_inherited(pool) || !pool->must_stop) return HR_OK;
    hr_pool_lock(pool);
    hr_status status = pool->failure.status;
    if (status != HR_OK && err) *err = pool->failure;
    hr_pool_unlock(pool);
    return status;
}

hr_child hr_pool_child(hr_pool *pool, int worker) {
    if (hr_pool_is_inherited(pool)) return (hr_child){.state = HR_CHILD_NONE};
    hr_pool_lock(pool);
    hr_child_running(&pool->workers[worker].child);
    hr_child child = pool->workers[worker].child;
    hr_pool_unlock(pool);
    return child;
}

void hr_pool_stop(hr_pool *pool, bool hurry) {
    if (hr_pool_is_inherited(pool)) return;
    hr_pool_lock(pool);
    pool->must_stop = true;
    pool->hurry |= hurry;
    /* If this times out, the current supervisor shuts the pool down when it finishes. */
    if (hr_supervision_begin(pool, 10 * HR_HEALTH_CHECK_MS)) hr_supervision_end(pool);
    hr_pool_unlock(pool);
    hr_pool_release_slabs(pool);
}

hr_pool *hr_pool_retain(hr_pool *pool) {
    hr_refs_add(&pool->users);
    return pool;
}

void hr_pool_release(hr_pool *pool, bool hurry) {
    if (!pool || hr_pool_is_inherited(pool) || !hr_refs_drop(&pool->users)) return;
    hr_pool_stop(pool, hurry);
    hr_pool_drop_ref(pool);
}
