/* A schedule: where in its order a loader stands, from one iterator to the next.
 *
 * It follows the batches that its newest plan delivers, on whichever thread; all else is for one
 * thread at a time. */
#ifndef HR_LOADER_SCHEDULE_H
#define HR_LOADER_SCHEDULE_H

#include "loader/plan.h"
#include "order/cursor.h"

/* A zeroed one can be freed. */
typedef struct hr_schedule {
    hr_cursor start;  /* of the next plan, unless the newest one has moved on from there */
    hr_cursor loaded; /* from which set_epoch counts: the last state loaded, or the very start */
    hr_cursor now;    /* of the newest plan */
    hr_tally *tally;  /* of the newest plan, or NULL */
    int64_t counted;  /* of that, in `now` */
    int64_t length;   /* what the tally will come to */
    int64_t epoch;    /* of the newest plan */
    bool is_resumed;  /* that plan began in the middle of its epoch */
    bool is_peek;     /* and so far may be a look at one batch, which other ranks do not take */
    bool follows;     /* it stands at `now` */
    hr_bytes text;
} hr_schedule;

hr_status hr_schedule_init(hr_schedule *schedule, int64_t rows, const hr_loader_options *options,
                           hr_error *err);

/* Decides where the next plan begins, which `start` then shows: at the next epoch, or after a peek
 * under sharding at the same position as the last plan. */
hr_status hr_schedule_decide_start(hr_schedule *schedule, hr_error *err);

/* Settles, and makes that plan. */
hr_status hr_schedule_open(hr_schedule *schedule, hr_plan **out, hr_error *err);

/* Stands at `start` again, as if the newest plan had not been made. */
void hr_schedule_forget_plan(hr_schedule *schedule);

/* These are as their namesakes in the public header. With any_seed, a state brings its own. */
hr_status hr_schedule_set_epoch(hr_schedule *schedule, int64_t epoch, hr_error *err);
hr_status hr_schedule_length(hr_schedule *schedule, int64_t *batches, hr_error *err);
hr_status hr_schedule_save(hr_schedule *schedule, const char **state, hr_error *err);
hr_status hr_schedule_load(hr_schedule *schedule, const char *state, bool any_seed, hr_error *err);

/* Gives the state at which the next plan would begin, and decides nothing. */
hr_status hr_schedule_save_next(hr_schedule *schedule, const char **state, hr_error *err);

void hr_schedule_free(hr_schedule *schedule);

#endif
