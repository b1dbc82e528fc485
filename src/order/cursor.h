/* A cursor: a place in an order, between two steps. It is the same on every rank.
 *
 * A zeroed cursor is empty, and can be assigned to or freed. A function that fails leaves a cursor
 * at a valid place. */
#ifndef HR_ORDER_CURSOR_H
#define HR_ORDER_CURSOR_H

#include "order/partition.h"

/* Part of a lap, for which the world size and the batching stayed the same. */
typedef struct hr_stage {
    int64_t world;
    int64_t steps;
    hr_batching batching;
} hr_stage;

typedef struct hr_cursor {
    hr_order *order;
    uint64_t seed;
    int64_t epoch;
    int64_t batches; /* that this epoch has had */
    int64_t lap;
    hr_bytes carried;        /* ranges of negative positions, which were rolled over into the lap */
    hr_bytes stages;         /* of hr_stage: the lap so far */
    hr_partition *partition; /* of the last stage, once it has been worked out */
} hr_cursor;

/* Moves to where the epoch begins if each one before it is finished, at this world size and
 * batching. That is counted from `from`, unless it is past there; and then from the very start. */
hr_status hr_cursor_seek(hr_cursor *cursor, const hr_cursor *from, int64_t epoch, hr_error *err);

hr_status hr_cursor_assign(hr_cursor *cursor, const hr_cursor *original, hr_error *err);

/* Works out the lap's partition, without moving. Fails with HR_DATA if the stages are ones that
 * this order cannot have had. */
hr_status hr_cursor_partition(hr_cursor *cursor, hr_error *err);

/* The same for the partition from which the next batch comes. With batches_per_epoch, that moves on
 * from a lap that has no step left. */
hr_status hr_cursor_prepare(hr_cursor *cursor, hr_error *err);

/* Of a prepared cursor: the next step in its partition, and how many batches the epoch has left. */
int64_t hr_cursor_step(const hr_cursor *cursor);
int64_t hr_cursor_left(const hr_cursor *cursor);

/* Takes *steps steps, and counts them down. After an epoch's last it is at the start of the next;
 * and so it is after no step at all, if it is prepared and the epoch has none left. */
hr_status hr_cursor_advance(hr_cursor *cursor, int64_t *steps, hr_error *err);

/* Moves to the epoch after another cursor's. With batches_per_epoch, its rows carry on. */
hr_status hr_cursor_next_epoch(hr_cursor *cursor, const hr_cursor *abandoned, hr_error *err);

/* Gives up the partition's memory, until it is needed again. */
void hr_cursor_drop_partition(hr_cursor *cursor);

void hr_cursor_free(hr_cursor *cursor);

#endif
