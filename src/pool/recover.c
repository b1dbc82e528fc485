/* Recovers from the loss of a worker.
 *
 * The worker's job is retried: first on another forked worker, then on a spawned worker. After a
 * deadlock, but never after a crash, it is finally tried in the consumer, which has the threads
 * that a fork lacks. If the spawned worker is lost too, or the retries run out, the sample is taken
 * to be the cause. */
#include "pool/internal.h"

typedef struct loss {
    bool deadlocked;
    bool was_killed;      /* so the fork cannot be the cause */
    bool had_task;        /* it was not starting or idle */
    int64_t position;     /* in its job */
    hr_bytes description; /* one sentence, without its full stop */
    const char *output;
} loss;

static void warn(hr_pool *pool, const hr_bytes *description, const char *action) {
    hr_bytes text = {0};
    hr_bytes_print(&text, "%s. %s", hr_bytes_text(description), action);
    hr_pool_warn(pool, false, &text);
    hr_bytes_free(&text);
}

static void go_inline(hr_pool *pool, hr_worker_slot *worker, hr_job *job) {
    worker->start_mode = HR_START_INLINE;
    pool->warned_of_deadlock = true;
    if (atomic_exchange(&pool->resources->start_mode, HR_START_INLINE) != HR_START_INLINE) {
        hr_bytes text = {0};
        hr_bytes_print(&text, "%s. It needs a lock or a thread that does not exist after a fork",
                       job && job->loss.size ? job->loss.data : "Forked workers deadlock");
        if (pool->spawn_rejection.size)
            hr_bytes_print(&text, ", and a clean interpreter cannot be used (%s)",
                           pool->spawn_rejection.data);
        warn(pool, &text,
             "From now on the training process fetches the batches of such workers itself.");
        hr_bytes_free(&text);
    }
    if (job) job->loss.size = 0;
}

void hr_reject_spawn(hr_pool *pool, hr_worker_slot *worker, const char *why) {
    if (pool->spawn_verdict != HR_SPAWN_REJECTED) hr_bytes_print(&pool->spawn_rejection, "%s", why);
    pool->spawn_verdict = HR_SPAWN_REJECTED;
    hr_validation_end(pool, worker);
    atomic_compare_exchange_strong(&pool->resources->start_mode, &(hr_start_mode){HR_START_SPAWN},
                                   HR_START_DEFAULT);
    hr_queue *queue;
    hr_job *job = hr_first_job_for(pool, worker, &queue);
    if (job) job->tries_spawn = false;
    worker->start_mode = HR_START_DEFAULT;
    if (worker->may_go_inline) go_inline(pool, worker, job);
}

void hr_note_recovery(hr_pool *pool, const hr_worker_slot *worker, hr_job *job) {
    bool first_batch = job->task.kind == HR_TASK_BATCH && pool->safe_task.iterator == 0;
    if (first_batch && job->status == HR_OK && pool->options.launcher.can_spawn &&
        hr_task_count(&job->task, HR_OMITTED) == 0 &&
        hr_task_copy(&pool->safe_task, &job->task, NULL) != HR_OK)
        pool->safe_task.iterator = 0;
    if (job->loss.size == 0) return;

    if (job->lost_after_fork && worker->start_mode == HR_START_SPAWN) {
        pool->resources->may_go_inline = worker->may_go_inline;
        pool->warned_of_deadlock |= job->by_deadlock;
        if (atomic_exchange(&pool->resources->start_mode, HR_START_SPAWN) != HR_START_SPAWN)
            warn(pool, &job->loss,
                 "The data does not survive a fork, so from now on workers start as clean "
                 "interpreters. multiprocessing_context=\"spawn\" does that from the start.");
    } else if (!job->by_deadlock || !pool->warned_of_deadlock) {
        pool->warned_of_deadlock |= job->by_deadlock;
        warn(pool, &job->loss, "It has been replaced, and its batches have been made again.");
    }
    job->loss.size = 0;
}

/* Switches the worker to the next fallback (spawn, then inline), if one applies. Returns whether it
 * did. */
static bool try_fallback(hr_pool *pool, hr_worker_slot *worker, hr_job *job, const loss *lost) {
    const hr_pool_options *options = &pool->options;
    if (!options->launcher.forks || !options->retries || worker->start_mode != HR_START_DEFAULT ||
        lost->was_killed)
        return false;
    worker->may_go_inline = lost->deadlocked && worker->forked_with_threads;
    hr_start_mode known = pool->resources->start_mode;
    bool is_known = known == HR_START_SPAWN || (known == HR_START_INLINE && worker->may_go_inline);
    if (!is_known && job->task.attempt < 2) return false;
    if (!lost->deadlocked &&
        (job->task.attempt > options->retries || pool->resources->spawn_crashes_too))
        return false;

    if (options->launcher.can_spawn && pool->spawn_verdict != HR_SPAWN_REJECTED &&
        known != HR_START_INLINE) {
        worker->start_mode = HR_START_SPAWN;
        job->tries_spawn = true;
        hr_validation_begin(pool, worker, job, worker->may_go_inline);
        return true;
    }
    if (worker->may_go_inline) go_inline(pool, worker, job);
    return worker->may_go_inline;
}

static bool skip_sample(hr_pool *pool, hr_job *job, const loss *lost) {
    if (!pool->options.may_skip || pool->source->is_stream || lost->position == HR_NO_SAMPLE ||
        hr_task_count(&job->task, HR_OMITTED) >= HR_MAX_CRASHING_SAMPLES ||
        hr_bytes_append(&job->task.parts[HR_OMITTED], &lost->position, sizeof lost->position,
                        NULL) != HR_OK)
        return false;
    hr_bytes action = {0};
    hr_bytes_print(&action, "That sample keeps killing workers, and is left out.\n%s",
                   lost->output);
    warn(pool, &lost->description, hr_bytes_text(&action));
    hr_bytes_free(&action);
    job->task.attempt = 0;
    return true;
}

static void fail_job(hr_pool *pool, hr_queue *queue, hr_job *job, const loss *lost) {
    int tries = job->task.attempt;
    job->state = HR_FINISHED;
    job->status = HR_WORKER;
    job->is_fatal =
        !lost->had_task || hr_task_count(&job->task, HR_OMITTED) >= HR_MAX_CRASHING_SAMPLES;
    hr_bytes_print(
        &job->report, "%s. This batch was tried on %d worker%s%s%s, and is given up.%s%s",
        hr_bytes_text(&lost->description), tries, tries == 1 ? "" : "s",
        job->tries_spawn ? ", one of them a clean interpreter" : "",
        hr_task_count(&job->task, HR_OMITTED) ? " after other samples were left out" : "",
        *lost->output ? "\n" : "", lost->output);
    if (pool->source->is_stream) queue->streams[job->task.worker].end_sequence = job->task.sequence;
}

static void retry_or_fail(hr_pool *pool, hr_worker_slot *worker, hr_queue *queue, hr_job *job,
                          const loss *lost) {
    bool same_sample = job->task.attempt == 0 || job->lost_at == lost->position;
    job->task.attempt++;
    job->lost_at = lost->position;
    if (job->loss.size == 0) {
        hr_bytes_print(&job->loss, "%s", hr_bytes_text(&lost->description));
        job->by_deadlock = lost->deadlocked;
        job->lost_after_fork = worker->start_mode == HR_START_DEFAULT && !lost->was_killed;
    }
    /* Pin the job to this worker, or its next attempt would say nothing about this worker. */
    if (job->task.worker == HR_ANY_WORKER && !hr_withdraw(pool, job)) return;
    job->task.worker = worker->id;

    bool spawn_failed = job->tries_spawn && !lost->was_killed;
    if (try_fallback(pool, worker, job, lost)) return;
    /* To skip a sample, we must know which one it is. That is worth two more attempts. */
    bool is_unsure = pool->options.may_skip && !pool->source->is_stream && lost->had_task &&
                     (!same_sample || lost->position == HR_NO_SAMPLE);
    bool tries_again = job->task.attempt - (is_unsure ? 2 : 0) <= pool->options.retries &&
                       !(spawn_failed && lost->deadlocked);
    if (tries_again && !spawn_failed) return;

    if (spawn_failed && !lost->deadlocked) pool->resources->spawn_crashes_too = true;
    if (job->tries_spawn) {
        hr_validation_end(pool, worker);
        worker->start_mode =
            pool->resources->start_mode == HR_START_SPAWN ? HR_START_SPAWN : HR_START_DEFAULT;
    }
    if (tries_again) return;
    if (!same_sample || !skip_sample(pool, job, lost)) fail_job(pool, queue, job, lost);
    job->tries_spawn = false;
    job->loss.size = 0;
}

/* Stops the worker if it still runs, and collects what is known about its loss. */
static loss examine_loss(hr_pool *pool, hr_worker_slot *worker, bool deadlocked) {
    const hr_worker_status *worker_status = hr_worker_status_of(pool, worker);
    bool was_process = worker->kind == HR_PROCESS;
    if (deadlocked) hr_fetch_stacks(pool, worker, 1);
    hr_worker_slot_stop(pool, worker);

    loss lost = {.deadlocked = deadlocked, .position = worker_status->position};
    lost.had_task = hr_task_table_claim_of(pool->task_table, worker->id) >= 0;
    lost.was_killed = was_process && !deadlocked && hr_child_was_killed(&worker->child);
    if (was_process)
        hr_bytes_print(&lost.description, "DataLoader worker (pid %d) ", (int)worker->child.pid);
    else
        hr_bytes_print(&lost.description, "DataLoader worker thread %d ", worker->id);
    if (deadlocked)
        hr_bytes_print(&lost.description, "deadlocked");
    else if (worker_status->error.message[0] || !was_process)
        hr_bytes_print(&lost.description, "gave up (%.1000s)", worker_status->error.message);
    else
        hr_child_describe_end(&worker->child, &lost.description);
    hr_bytes_print(&lost.description, " ");
    hr_describe_work(pool, worker, &lost.description);
    lost.output = hr_bytes_text(&worker->output);
    return lost;
}

/* Takes back every job that was posted for the worker, so that they are posted again in order. */
static void take_back_jobs(hr_pool *pool, hr_worker_slot *worker, const loss *lost) {
    int slot = hr_task_table_claim_of(pool->task_table, worker->id);
    if (slot >= 0) hr_take_back(pool, pool->posted[slot], false);
    if (worker->validation_job) hr_withdraw(pool, worker->validation_job);
    for (hr_queue *queue = pool->queues; queue; queue = queue->next) {
        for (hr_job *job = queue->jobs; job; job = job->next) {
            if (job->task.worker == worker->id) hr_withdraw(pool, job);
            if (queue->closed && job->state == HR_WAITING &&
                (job->task.worker == worker->id || job->task.worker == HR_ANY_WORKER))
                job->state = HR_FINISHED;
        }
        if (pool->source->is_stream && !queue->closed)
            hr_stream_rewind(queue, worker->id, &lost->description, lost->output);
    }
    /* A wake-up that was meant for any worker may have gone to this one. */
    pool->has_backlog = pool->must_resend = true;
}

static hr_queue *open_queue_of(hr_pool *pool, const hr_job *job) {
    for (hr_queue *queue = pool->queues; queue; queue = queue->next)
        if (queue->id == job->task.iterator && !queue->closed) return queue;
    return NULL;
}

void hr_recover(hr_pool *pool, hr_worker_slot *worker, bool deadlocked) {
    loss lost = examine_loss(pool, worker, deadlocked);
    hr_statistics_add_loss(pool->resources->statistics);
    worker->loss.size = 0;
    hr_bytes_print(&worker->loss, "%s", hr_bytes_text(&lost.description));
    int slot = hr_task_table_claim_of(pool->task_table, worker->id);
    hr_job *job = slot >= 0 ? pool->posted[slot] : NULL;
    hr_release_locks_of(pool, worker);
    take_back_jobs(pool, worker, &lost);

    bool in_validation = hr_worker_status_of(pool, worker)->in_validation;
    hr_queue *queue = job ? open_queue_of(pool, job) : NULL;
    if (in_validation || (!job && !worker->has_published))
        job = hr_first_job_for(pool, worker, &queue);

    if (hr_fail_for_locks(pool, worker, hr_bytes_text(&lost.description), lost.output)) {
        /* Nothing is tried again. */
    } else if (in_validation && !deadlocked && !(lost.had_task && worker->validates_failed_job)) {
        hr_reject_spawn(pool, worker, hr_bytes_text(&lost.description));
    } else if (!job || !queue) {
        if (!deadlocked && hr_check_replacement(pool, worker) == HR_OK)
            warn(pool, &lost.description,
                 pool->source->is_stream ? "It will be replaced if its stream can be resumed."
                                         : "It is being replaced; nothing is lost.");
    } else if (!pool->source->is_stream ||
               job->task.sequence < queue->streams[worker->id].end_sequence) {
        retry_or_fail(pool, worker, queue, job, &lost);
    }
    hr_bytes_free(&lost.description);
    hr_dispatch(pool);
    pthread_cond_broadcast(&pool->changed);
}
