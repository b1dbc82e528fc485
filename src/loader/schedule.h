/* A schedule: a loader's position in its order, which lasts from one iterator to the next.
 *
 * Any thread may deliver the batches of its newest plan. The functions below are for one thread at
 * a time. */
#ifndef HR_LOADER_SCHEDULE_H
#define HR_LOADER_SCHEDULE_H

#include "loader/plan.h"
#include "order/cursor.h"

/* A zeroed one can be freed. */
typedef struct hr_schedule {
    hr_cursor start;  /* of the next plan, unless the newest one has moved on from there */
    hr_cursor loaded; /* set_epoch counts from here: the last state loaded, or epoch 0 */
    hr_cursor now;    /* of the newest plan */
    hr_plan_progress *progress; /* of the newest plan, or NULL */
    int64_t counted;            /* how many batches of `progress` are included in `now` */
    int64_t length;             /* the number of batches in the newest plan */
    int64_t epoch;              /* of the newest plan */
    bool is_resumed;            /* that plan began in the middle of its epoch */
    bool is_peek; /* it may only be a look at one batch, which other ranks do not take */
    bool follows; /* the position is `now`, and not `start` */
    hr_bytes text;
} hr_schedule;

/* source: borrowed for this call only. */
hr_status hr_schedule_init(hr_schedule *schedule, const hr_source *source,
                           const hr_loader_options *options, hr_error *err);

/* Decides where the next plan begins, and sets `start` to that. It is normally the next epoch.
 * After a peek under sharding, it is where the last plan began. Returns HR_INVALID if that peek
 * may as well have been the last step of a resumed epoch. */
hr_status hr_schedule_decide_start(hr_schedule *schedule, hr_error *err);

/* Calls hr_schedule_decide_start, and makes that plan. */
hr_status hr_schedule_open(hr_schedule *schedule, hr_plan **out, hr_error *err);

/* Returns to `start`, as if the newest plan had not been made. */
void hr_schedule_forget_plan(hr_schedule *schedule);

/* As the hr_loader functions of the same names. With any_seed, the state's seed replaces ours. */
hr_status hr_schedule_set_epoch(hr_schedule *schedule, int64_t epoch, hr_error *err);
hr_status hr_schedule_length(hr_schedule *schedule, int64_t *batches, hr_error *err);
hr_status hr_schedule_save(hr_schedule *schedule, const char **state, hr_error *err);
hr_status hr_schedule_source_rows(hr_schedule *schedule, int64_t *rows, hr_error *err);
hr_status hr_schedule_load(hr_schedule *schedule, const char *state, bool any_seed, hr_error *err);

/* Gives the state at which the next plan would begin, and decides nothing. */
hr_status hr_schedule_save_next(hr_schedule *schedule, const char **state, hr_error *err);

void hr_schedule_free(hr_schedule *schedule);

#endif
