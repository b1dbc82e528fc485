/* What is done about a lost worker.
 *
 * Its job is tried again, on workers that are ever less like it: another fork; then a clean
 * program; and after a deadlock, never a crash, the consumer itself, where the missing threads
 * live. If a clean worker fares no better, or the retries run out, the sample is to blame. */
#include "pool/internal.h"

typedef struct loss {
    bool deadlocked;
    bool put_down;    /* from outside, so that forking cannot be the cause */
    bool at_work;     /* and not starting or idle */
    int64_t position; /* in its job */
    hr_bytes story;   /* one sentence, without its full stop */
    const char *words;
} loss;

static void tell(hr_pool *pool, const hr_bytes *story, const char *sequel) {
    hr_bytes text = {0};
    hr_bytes_print(&text, "%s. %s", hr_bytes_text(story), sequel);
    hr_pool_notify(pool, false, &text);
    hr_bytes_free(&text);
}

static void go_inline(hr_pool *pool, hr_worker_slot *worker_slot, hr_job *job) {
    worker_slot->way = HR_WAY_INLINE;
    pool->told_of_deadlock = true;
    if (atomic_exchange(&pool->resources->way, HR_WAY_INLINE) != HR_WAY_INLINE) {
        hr_bytes text = {0};
        hr_bytes_print(&text, "%s. It needs a lock or a thread that a fork leaves behind",
                       job && job->loss.size ? job->loss.data : "Forked workers deadlock");
        if (pool->why_futile.size)
            hr_bytes_print(&text, ", and a clean worker will not do (%s)", pool->why_futile.data);
        tell(pool, &text, "From now on the training process does such workers' fetching itself.");
        hr_bytes_free(&text);
    }
    if (job) job->loss.size = 0;
}

void hr_give_up_on_clean(hr_pool *pool, hr_worker_slot *worker_slot, const char *why) {
    if (pool->clean != HR_CLEAN_FUTILE) hr_bytes_print(&pool->why_futile, "%s", why);
    pool->clean = HR_CLEAN_FUTILE;
    hr_validation_end(pool, worker_slot);
    atomic_compare_exchange_strong(&pool->resources->way, &(hr_way){HR_WAY_CLEAN}, HR_WAY_USUAL);
    hr_queue *queue;
    hr_job *job = hr_first_job_for(pool, worker_slot, &queue);
    if (job) job->went_clean = false;
    worker_slot->way = HR_WAY_USUAL;
    if (worker_slot->may_go_inline) go_inline(pool, worker_slot, job);
}

void hr_note_recovery(hr_pool *pool, const hr_worker_slot *worker_slot, hr_job *job) {
    bool first_batch = job->task.kind == HR_TASK_BATCH && pool->survivor.iterator == 0;
    if (first_batch && job->status == HR_OK && pool->options.launcher.can_start_clean &&
        hr_task_count(&job->task, HR_OMITTED) == 0 &&
        hr_task_copy(&pool->survivor, &job->task, NULL) != HR_OK)
        pool->survivor.iterator = 0;
    if (job->loss.size == 0) return;

    if (job->cost_a_fork && worker_slot->way == HR_WAY_CLEAN) {
        pool->resources->may_go_inline = worker_slot->may_go_inline;
        pool->told_of_deadlock |= job->by_deadlock;
        if (atomic_exchange(&pool->resources->way, HR_WAY_CLEAN) != HR_WAY_CLEAN)
            tell(pool, &job->loss,
                 "The data does not survive a fork, so from now on workers start as clean "
                 "interpreters. multiprocessing_context=\"spawn\" does that from the start.");
    } else if (!job->by_deadlock || !pool->told_of_deadlock) {
        pool->told_of_deadlock |= job->by_deadlock;
        tell(pool, &job->loss, "It has been replaced, and its batches have been made again.");
    }
    job->loss.size = 0;
}

/* Whether there is a step to take beyond forking again; if so, takes it. */
static bool escalate(hr_pool *pool, hr_worker_slot *worker_slot, hr_job *job, const loss *lost) {
    const hr_pool_options *options = &pool->options;
    if (!options->launcher.forks || !options->retries || worker_slot->way != HR_WAY_USUAL ||
        lost->put_down)
        return false;
    worker_slot->may_go_inline = lost->deadlocked && worker_slot->left_threads_behind;
    hr_way known = pool->resources->way;
    bool is_known = known == HR_WAY_CLEAN || (known == HR_WAY_INLINE && worker_slot->may_go_inline);
    if (!is_known && job->task.attempt < 2) return false;
    if (!lost->deadlocked &&
        (job->task.attempt > options->retries || pool->resources->fork_is_innocent))
        return false;

    if (options->launcher.can_start_clean && pool->clean != HR_CLEAN_FUTILE &&
        known != HR_WAY_INLINE) {
        worker_slot->way = HR_WAY_CLEAN;
        job->went_clean = true;
        hr_validation_begin(pool, worker_slot, job, worker_slot->may_go_inline);
        return true;
    }
    if (worker_slot->may_go_inline) go_inline(pool, worker_slot, job);
    return worker_slot->may_go_inline;
}

static bool leave_out(hr_pool *pool, hr_job *job, const loss *lost) {
    if (!pool->options.may_skip || pool->source->is_stream || lost->position == HR_NOWHERE ||
        hr_task_count(&job->task, HR_OMITTED) >= HR_MOST_LETHAL ||
        hr_bytes_append(&job->task.parts[HR_OMITTED], &lost->position, sizeof lost->position,
                        NULL) != HR_OK)
        return false;
    hr_bytes sequel = {0};
    hr_bytes_print(&sequel, "That sample keeps killing workers, and is left out.\n%s", lost->words);
    tell(pool, &lost->story, hr_bytes_text(&sequel));
    hr_bytes_free(&sequel);
    job->task.attempt = 0;
    return true;
}

static void blame(hr_pool *pool, hr_queue *queue, hr_job *job, const loss *lost) {
    int tries = job->task.attempt;
    job->state = HR_FINISHED;
    job->status = HR_WORKER;
    job->is_fatal = !lost->at_work || hr_task_count(&job->task, HR_OMITTED) >= HR_MOST_LETHAL;
    hr_bytes_print(&job->report, "%s. This batch has cost %d worker%s%s%s, and is given up.%s%s",
                   hr_bytes_text(&lost->story), tries, tries == 1 ? "" : "s",
                   job->went_clean ? ", one of them a clean interpreter" : "",
                   hr_task_count(&job->task, HR_OMITTED) ? " after others were left out" : "",
                   *lost->words ? "\n" : "", lost->words);
    if (pool->source->is_stream)
        queue->worker_streams[job->task.worker].over_from = job->task.sequence;
}

static void charge(hr_pool *pool, hr_worker_slot *worker_slot, hr_queue *queue, hr_job *job,
                   const loss *lost) {
    bool same_sample = job->task.attempt == 0 || job->lost_at == lost->position;
    job->task.attempt++;
    job->lost_at = lost->position;
    if (job->loss.size == 0) {
        hr_bytes_print(&job->loss, "%s", hr_bytes_text(&lost->story));
        job->by_deadlock = lost->deadlocked;
        job->cost_a_fork = worker_slot->way == HR_WAY_USUAL && !lost->put_down;
    }
    /* What happens to it next says something of this worker slot only if it stays here. */
    if (job->task.worker == HR_ANY_WORKER && !hr_withdraw(pool, job)) return;
    job->task.worker = worker_slot->id;

    bool failed_clean = job->went_clean && !lost->put_down;
    if (escalate(pool, worker_slot, job, lost)) return;
    /* Leaving a sample out takes knowing which, and may be worth two more workers. */
    bool is_unsure = pool->options.may_skip && !pool->source->is_stream && lost->at_work &&
                     (!same_sample || lost->position == HR_NOWHERE);
    bool tries_again = job->task.attempt - (is_unsure ? 2 : 0) <= pool->options.retries &&
                       !(failed_clean && lost->deadlocked);
    if (tries_again && !failed_clean) return;

    if (failed_clean && !lost->deadlocked) pool->resources->fork_is_innocent = true;
    if (job->went_clean) {
        hr_validation_end(pool, worker_slot);
        worker_slot->way = pool->resources->way == HR_WAY_CLEAN ? HR_WAY_CLEAN : HR_WAY_USUAL;
    }
    if (tries_again) return;
    if (!same_sample || !leave_out(pool, job, lost)) blame(pool, queue, job, lost);
    job->went_clean = false;
    job->loss.size = 0;
}

/* Ends the worker if need be, and finds out what there is to know of its loss. */
static loss investigate(hr_pool *pool, hr_worker_slot *worker_slot, bool deadlocked) {
    const hr_worker_status *worker_status = hr_worker_status_of(pool, worker_slot);
    bool was_process = worker_slot->kind == HR_PROCESS;
    if (deadlocked) hr_fetch_stacks(pool, worker_slot, 1);
    hr_worker_slot_vacate(pool, worker_slot);

    loss lost = {.deadlocked = deadlocked, .position = worker_status->position};
    lost.at_work = hr_task_table_claim_of(pool->task_table, worker_slot->id) >= 0;
    lost.put_down = was_process && !deadlocked && hr_child_was_put_down(&worker_slot->child);
    if (was_process)
        hr_bytes_print(&lost.story, "DataLoader worker (pid %d) ", (int)worker_slot->child.pid);
    else
        hr_bytes_print(&lost.story, "DataLoader worker thread %d ", worker_slot->id);
    if (deadlocked)
        hr_bytes_print(&lost.story, "deadlocked");
    else if (worker_status->error.message[0] || !was_process)
        hr_bytes_print(&lost.story, "gave up (%.1000s)", worker_status->error.message);
    else
        hr_child_describe_end(&worker_slot->child, &lost.story);
    hr_bytes_print(&lost.story, " ");
    hr_describe_work(pool, worker_slot, &lost.story);
    lost.words = hr_bytes_text(&worker_slot->words);
    return lost;
}

/* Takes back everything that was posted for the worker, so that it goes out again in order. */
static void take_back_jobs(hr_pool *pool, hr_worker_slot *worker_slot, const loss *lost) {
    int slot = hr_task_table_claim_of(pool->task_table, worker_slot->id);
    if (slot >= 0) hr_take_back(pool, pool->posted[slot], false);
    if (worker_slot->probe) hr_withdraw(pool, worker_slot->probe);
    for (hr_queue *queue = pool->queues; queue; queue = queue->next) {
        for (hr_job *job = queue->jobs; job; job = job->next) {
            if (job->task.worker == worker_slot->id) hr_withdraw(pool, job);
            if (queue->closed && job->state == HR_WAITING &&
                (job->task.worker == worker_slot->id || job->task.worker == HR_ANY_WORKER))
                job->state = HR_FINISHED;
        }
        if (pool->source->is_stream && !queue->closed)
            hr_worker_stream_rewind(queue, worker_slot->id, &lost->story, lost->words);
    }
    /* A wake-up that was meant for any worker may have gone to this one. */
    pool->has_backlog = pool->message_is_due = true;
}

static hr_queue *open_queue_of(hr_pool *pool, const hr_job *job) {
    for (hr_queue *queue = pool->queues; queue; queue = queue->next)
        if (queue->id == job->task.iterator && !queue->closed) return queue;
    return NULL;
}

void hr_recover(hr_pool *pool, hr_worker_slot *worker_slot, bool deadlocked) {
    loss lost = investigate(pool, worker_slot, deadlocked);
    hr_statistics_add_loss(pool->resources->statistics);
    worker_slot->loss.size = 0;
    hr_bytes_print(&worker_slot->loss, "%s", hr_bytes_text(&lost.story));
    int slot = hr_task_table_claim_of(pool->task_table, worker_slot->id);
    hr_job *job = slot >= 0 ? pool->posted[slot] : NULL;
    hr_release_locks_of(pool, worker_slot);
    take_back_jobs(pool, worker_slot, &lost);

    bool in_validation = hr_worker_status_of(pool, worker_slot)->in_validation;
    hr_queue *queue = job ? open_queue_of(pool, job) : NULL;
    if (in_validation || (!job && !worker_slot->has_published))
        job = hr_first_job_for(pool, worker_slot, &queue);

    if (hr_fail_for_locks(pool, worker_slot, hr_bytes_text(&lost.story), lost.words)) {
        /* Nothing is tried again. */
    } else if (in_validation && !deadlocked && !(lost.at_work && worker_slot->probes_the_suspect)) {
        hr_give_up_on_clean(pool, worker_slot, hr_bytes_text(&lost.story));
    } else if (!job || !queue) {
        if (!deadlocked && hr_check_replacement(pool, worker_slot) == HR_OK)
            tell(pool, &lost.story, "It is being replaced; nothing is lost.");
    } else if (!pool->source->is_stream ||
               job->task.sequence < queue->worker_streams[worker_slot->id].over_from) {
        charge(pool, worker_slot, queue, job, &lost);
    }
    hr_bytes_free(&lost.story);
    hr_dispatch(pool);
    pthread_cond_broadcast(&pool->changed);
}
