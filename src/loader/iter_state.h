/* The state of an iterator, which iter.c, iter_events.c and iter_preload.c share. */
#ifndef HR_LOADER_ITER_STATE_H
#define HR_LOADER_ITER_STATE_H

#include "loader/iter.h"

enum {
    /* Skipping is for the odd bad sample. After this many in a row, something else is wrong. */
    MOST_SKIPS_IN_A_ROW = 1024,
};

struct hr_iter {
    hr_refs refs;
    hr_iter_options options;
    hr_pool *pool; /* these three are NULL once the epoch has ended */
    hr_queue *queue;
    hr_plan *plan;
    bool plan_has_ended;
    int64_t planned;
    int in_flight;

    hr_preload *preload; /* or NULL */
    hr_bytes early_jobs; /* of hr_job *: the next epoch's batches that are in the queue */
    int early_batches;   /* how many of that epoch's batches have been planned */
    bool is_in_next_epoch;
    int64_t left_at; /* when the loop's last call returned, or 0 */
    int64_t step_ns; /* the time outside those calls, since the last batch */
    int long_steps;

    hr_statistics *statistics;
    hr_timed_call call;   /* its began_at is 0 unless the loop is in a call that counts */
    int64_t unpacking_at; /* when that call was given its job, or 0 */

    uint32_t slowest_told; /* samples of the front job */
    size_t skips_told;     /* bytes of the front job's records */
    int64_t skips_in_a_row;
    bool any_row_came;
    hr_bytes last_skip;
    hr_bytes text;
};

static inline bool hr_iter_prefetches(const hr_iter *iter) {
    return hr_pool_get_options(iter->pool)->workers > 0;
}

/* iter_events.c. After HR_INTERRUPTED, the next call goes on where this one stopped. */
hr_status hr_iter_report_warnings(hr_iter *iter);
hr_status hr_iter_review(hr_iter *iter, const hr_job *job); /* its skipped and slow samples */

/* iter_preload.c */
void hr_iter_begin_preload(hr_iter *iter);
void hr_iter_time_step(hr_iter *iter); /* after each batch, to decide whether to work ahead */
hr_status hr_iter_submit_early_tasks(hr_iter *iter, int wanted);
void hr_iter_keep_early_batches(hr_iter *iter);

#endif
