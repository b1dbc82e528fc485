/* An iterator: feeds a plan's tasks to a pool, and delivers their results. */
#ifndef HR_LOADER_ITER_H
#define HR_LOADER_ITER_H

#include <headrace/loader.h>

#include "loader/plan.h"
#include "pool/pool.h"

/* A skipped sample, with the details that a host needs to find its key. */
typedef struct hr_skip_event {
    hr_event event;
    const hr_task *task;
    int64_t position;
} hr_skip_event;

/* Any function may be NULL. */
typedef struct hr_listener {
    /* An event of the kind HR_EVENT_SKIPPED is the first member of an hr_skip_event. */
    void (*on_event)(void *context, const hr_event *event);
    /* Called after each event and each wait. If this is set, a signal alone does not end a wait.
     * Returns HR_OK, or HR_INTERRUPTED, which the iterator then returns without losing a batch. */
    hr_status (*check)(void *context);
    void *context;
    /* Sets the key of a slow sample that has no row number, or returns false. Then `check` is
     * called. */
    bool (*identify)(void *context, const hr_task *task, int64_t position, hr_slow *sample);
} hr_listener;

typedef struct hr_iter_options {
    hr_listener listener;
    const hr_source *lazy_source; /* borrowed; if it is set, the iterator also plans its loads */
    bool ordered;
    bool in_turn; /* batch k goes to worker k mod W, even if the plan lets any worker take it */
    int64_t dataset_epoch;   /* goes with each task */
    bool timeout_is_for_any; /* any finished batch restarts the timeout, as in PyTorch */
    hr_preload_options preload;
    hr_preload *previous; /* borrowed: from hr_preload_take, with the same key; or NULL */
} hr_iter_options;

/* Submits the first tasks.
 * pool: the iterator takes a reference of its own, until the epoch ends.
 * plan: taken, even on failure. */
hr_status hr_iter_new(hr_pool *pool, hr_plan *plan, const hr_iter_options *options, hr_iter **out,
                      hr_error *err);

/* These surround each call that the training loop makes, so that it counts as waiting. */
void hr_iter_enter(hr_iter *iter);
void hr_iter_leave(hr_iter *iter);

/* As hr_iter_next, but gives the job, even if it has failed. The job is borrowed until
 * hr_iter_advance. */
hr_status hr_iter_wait(hr_iter *iter, int64_t timeout_ms, hr_job **job, hr_error *err);

/* The job that hr_iter_wait will give, if that is known without waiting or planning; or NULL. */
hr_job *hr_iter_peek(hr_iter *iter);

/* Whether every batch of the plan has been delivered or has failed. An iterator may end sooner. */
bool hr_iter_is_complete(const hr_iter *iter);

/* See hr_slab_lend. */
hr_status hr_iter_lend(hr_iter *iter, hr_job *job, hr_error *err);

/* Counts the job as delivered, and releases it. */
void hr_iter_advance(hr_iter *iter, hr_job *job);

/* Appends each busy worker's sample and stack. */
void hr_iter_report(hr_iter *iter, hr_bytes *text);

/* Ends the epoch early. */
void hr_iter_close(hr_iter *iter, bool hurry);

#endif
