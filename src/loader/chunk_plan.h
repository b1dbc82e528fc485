/* The state of a plan with loads, which plan_chunks.c and chunk_look_ahead.c share. */
#ifndef HR_LOADER_CHUNK_PLAN_H
#define HR_LOADER_CHUNK_PLAN_H

#include "loader/lazy_tables.h"
#include "loader/plan.h"

typedef struct batch {
    struct batch *next;
    hr_status status;
    int64_t step;
    hr_task task; /* it owns the hr_chunk_set that it needs */
} batch;

typedef struct chunk_use {
    hr_chunk *chunk; /* borrowed from the batches ahead; NULL if none of them needs it */
    int64_t first_step;
    int64_t last_step;
    int64_t first_row;    /* how many rows of the plan come before its first batch */
    int64_t seen_at;      /* the step whose needs were last listed with it */
    int64_t next_to_load; /* or -1 */
    int64_t load;
    int64_t kept_until;  /* see hr_row_use; 0 unless the plan has its own reference to the chunk */
    hr_chunk *inherited; /* borrowed from the previous preload; or NULL */
    hr_chunk *preloaded; /* borrowed from the plan's own preload; or NULL */
} chunk_use;

/* The chunks that are kept for one source of a mixture. */
typedef struct kept_chunks {
    hr_bytes numbers; /* of int64_t */
    int64_t until;    /* none of them can go before this */
} kept_chunks;

typedef struct chunk_plan {
    hr_plan plan;
    hr_plan *order;
    hr_lazy_tables tables;
    int64_t reach;       /* how many rows it looks ahead: a window, or a few chunks */
    int64_t far_reach;   /* and how many to announce chunks */
    int64_t most_held;   /* rows of their chunks, at which it looks no further either */
    int64_t window_rows; /* the reaches of all its tables together */
    size_t early_loads;
    bool order_has_ended;

    batch *first;
    batch **end;
    int64_t steps;
    int64_t delivered;
    int64_t rows_seen;
    int64_t rows_ahead;
    int64_t rows_held;

    hr_bytes row_chunks; /* of int64_t: for each row of the newest batch, its chunk or -1 */
    uint64_t *needed;    /* a bit for each chunk, set only while a batch's needs are listed */

    chunk_use *uses;
    int64_t to_load; /* the first of a list in the order of need, or -1 */
    int64_t *last_to_load;
    hr_bytes round;      /* of int64_t: chunks that have left that list, in falling order */
    int64_t round_step;  /* at which one of them is first needed */
    hr_chunk_set *early; /* being loaded before they are needed */

    kept_chunks *kept; /* for each source of a mixture; or NULL */

    hr_bytes unannounced; /* of int64_t: chunks in the order of need */
    int64_t announced_to; /* the last step whose chunks have been announced */

    hr_preload *previous; /* until the first look-ahead has taken its chunks */
    hr_preload *preload;
    int64_t last_step;  /* of the epoch, once the look-ahead has passed it; otherwise INT64_MAX */
    int64_t epoch_rows; /* `rows_seen` at that step */
    bool is_in_next_epoch;
} chunk_plan;

/* Looks one more batch ahead. Returns HR_OK, HR_END, HR_INTERRUPTED or HR_NO_MEMORY. */
hr_status hr_chunks_look_further(chunk_plan *self);

/* In a mixture, tells the task which source its next chunk belongs to. */
hr_status hr_chunks_note_source(const chunk_plan *self, const hr_lazy_table *own, hr_task *task);

/* No batch in the look-ahead needs that chunk any more. */
void hr_chunks_end_use(chunk_plan *self, int64_t number);

/* Lets go of the chunks that a source has passed, once it has given `now` rows. */
void hr_chunks_release_passed(chunk_plan *self, kept_chunks *kept, int64_t now);

/* Drops the previous epoch's preload, once the look-ahead has taken its chunks. */
void hr_chunks_forget_previous(chunk_plan *self);

#endif
