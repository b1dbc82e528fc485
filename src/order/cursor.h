/* A cursor: a point in an order, between two steps. It is the same on every rank.
 *
 * A zeroed cursor is empty, and can be assigned to or freed. A function that fails leaves the
 * cursor valid. */
#ifndef HR_ORDER_CURSOR_H
#define HR_ORDER_CURSOR_H

#include "order/partition.h"

/* A part of a pass during which the world size and the batching stayed the same. */
typedef struct hr_stage {
    int64_t world;
    int64_t steps;
    hr_batching batching;
} hr_stage;

typedef struct hr_origin hr_origin;

typedef struct hr_cursor {
    hr_order *order;
    uint64_t seed;
    int64_t epoch;
    int64_t batches; /* so far in this epoch */
    int64_t pass;
    hr_bytes carried;        /* ranges of negative positions, rolled over into this pass */
    hr_bytes stages;         /* of hr_stage: the pass so far */
    hr_partition *partition; /* of the last stage; NULL until it is computed */

    /* A mixture has these in place of the last four; see mixture_cursor.h. */
    int64_t position;
    int64_t epoch_start; /* the epoch ends options.rows after this position */
    hr_origin *origin;   /* NULL unless it continues from a loaded state */
} hr_cursor;

/* Moves to the start of `epoch`, assuming that every earlier epoch is finished at the current world
 * size and batching. It counts from `from`, or from epoch 0 if `from` is already past that
 * point. */
hr_status hr_cursor_seek(hr_cursor *cursor, const hr_cursor *from, int64_t epoch, hr_error *err);

hr_status hr_cursor_assign(hr_cursor *cursor, const hr_cursor *original, hr_error *err);

/* Computes the partition of the current pass, without moving. Fails with HR_DATA if the stages are
 * impossible for this order. */
hr_status hr_cursor_partition(hr_cursor *cursor, hr_error *err);

/* Computes the partition that has the next batch. With batches_per_epoch, it first moves past any
 * pass that has no step left. */
hr_status hr_cursor_prepare(hr_cursor *cursor, hr_error *err);

/* For a prepared cursor: the next step in its partition, and the batches left in the epoch. */
int64_t hr_cursor_step(const hr_cursor *cursor);
int64_t hr_cursor_left(const hr_cursor *cursor);

/* Takes *steps steps, and counts *steps down. After the last step of an epoch, the cursor is at the
 * start of the next epoch. A prepared cursor whose epoch has no step left also moves there, even if
 * *steps is 0. */
hr_status hr_cursor_advance(hr_cursor *cursor, int64_t *steps, hr_error *err);

/* Moves to the epoch after that of `abandoned`. With batches_per_epoch or a mixture, the new epoch
 * continues with the next unread row. */
hr_status hr_cursor_next_epoch(hr_cursor *cursor, const hr_cursor *abandoned, hr_error *err);

/* Frees the partition. It is computed again when it is needed. */
void hr_cursor_drop_partition(hr_cursor *cursor);

void hr_cursor_free(hr_cursor *cursor);

#endif
