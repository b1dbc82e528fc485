/* A plan: which tasks make up one epoch. Each kind embeds an hr_plan as its first member. */
#ifndef HR_LOADER_PLAN_H
#define HR_LOADER_PLAN_H

#include "batch/task.h"
#include "loader/preload.h"
#include "order/cursor.h"
#include "pool/source.h"
#include "table/table.h"

typedef struct hr_plan hr_plan;

/* These are called by the iterator's thread, with none of our locks held. */
typedef struct hr_plan_ops {
    /* Describes the next task, in `task`, which has only its sequence number set. Returns HR_OK;
     * HR_END; HR_TIMEOUT if there is none until another batch is delivered; HR_INTERRUPTED; or a
     * failure, which is reported when this batch is due. Loads take no sequence number. */
    hr_status (*next)(hr_plan *plan, hr_task *task, hr_error *err);

    /* Optional. The batch was delivered or failed. `status` is HR_END if its stream was over. */
    void (*delivered)(hr_plan *plan, const hr_task *task, hr_status status);

    void (*destroy)(hr_plan *plan);

    /* Optional. The program has asked for a batch after the last. */
    void (*ended)(hr_plan *plan);

    /* Optional. The iterator is closing, and is about to wait for its workers. */
    void (*cancel)(hr_plan *plan);

    /* Optional, and called at most once, after HR_END. If it returns true, `next` goes on to the
     * tasks of the epoch that would normally follow. Those are never delivered. */
    bool (*enter_next_epoch)(hr_plan *plan);
} hr_plan_ops;

struct hr_plan {
    const hr_plan_ops *ops;
    bool keeps_step;         /* with other ranks, so no batch may be skipped */
    int64_t window_rows;     /* the size of its shuffle window, or 0 */
    bool may_skim;           /* it may take only a few rows of each window */
    bool ends_in_window;     /* the next epoch continues where this one stops */
    bool pool_is_busy;       /* set by the iterator: no worker is free for a task that could wait */
    const hr_order *mixture; /* its order, if it is from hr_plan_mixture; otherwise NULL */
    hr_bytes warning;        /* about repeated rows; whoever reports it empties it */
};

/* How far the program has come through a plan. The members are updated in this order. */
typedef struct hr_plan_progress {
    hr_refs refs;
    _Atomic int64_t delivered; /* the batches that were delivered or failed */
    _Atomic int64_t passed;    /* the same, without the failed batches at the end */
    _Atomic bool has_ended;
} hr_plan_progress;

void hr_plan_progress_release(hr_plan_progress *progress); /* accepts NULL */

/* Our order, from a prepared cursor to the end of its epoch. Any worker takes any batch.
 * out, progress: on HR_OK returned owned. */
hr_status hr_plan_order(const hr_cursor *start, hr_plan **out, hr_plan_progress **progress,
                        hr_error *err);

/* The same for the order of a mixture. */
hr_status hr_plan_mixture(const hr_cursor *start, hr_plan **out, hr_plan_progress **progress,
                          hr_error *err);

/* Both count the rows that one of a mixture's sources has given to all ranks. */
typedef struct hr_row_use {
    int64_t now;   /* before a row */
    int64_t until; /* after the last of some rows, in that pass */
} hr_row_use;

/* For row i of the batch that a mixture's plan has just described, and the `later` rows that follow
 * it in its source and its chunk. */
hr_row_use hr_plan_mixture_use(hr_plan *plan, size_t source, size_t i, int64_t later);

/* Another plan's batches of a lazy table or of a mixture that has some, and the loads that they
 * need. Each task owns the hr_chunk_set of its chunks. A load is identified by the number of its
 * first chunk; see lazy_tables.h.
 * order:       taken, even on failure.
 * source:      borrowed for this call only.
 * early_loads: how many loads may run at once for chunks that no batch needs yet. */
hr_status hr_plan_chunks(hr_plan *order, const hr_source *source, int early_loads, hr_plan **out,
                         hr_error *err);

/* Makes a new plan of hr_plan_chunks use the chunks of `previous`, which may be NULL, and
 * leave chunks in `preload`. It takes its own references. */
void hr_plan_chunks_preload(hr_plan *plan, hr_preload *previous, hr_preload *preload);

typedef struct hr_stream_options {
    int worker_streams; /* how many: one for each worker, or one in all */
    int first;          /* the stream that gives the first batch */
    /* The streams take turns until each has ended. Otherwise, a stream that has given a batch is
     * asked again at once. */
    bool in_turn;
    uint64_t seed;
    int64_t epoch;
    const hr_bytes *resume; /* for each stream, the state that it resumes from; copied */
} hr_stream_options;

hr_status hr_plan_stream(const hr_stream_options *options, hr_plan **out, hr_error *err);

#endif
