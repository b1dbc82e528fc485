/* A stopwatch: where a worker's time goes within one task.
 *
 * A sample may take only a microsecond, so laps are counted in ticks. Their length comes from the
 * clock, which is read at both ends of the task. */
#ifndef HR_BATCH_STOPWATCH_H
#define HR_BATCH_STOPWATCH_H

#include <headrace/stats.h>

#include "os/clock.h"

#include <stdbool.h>

enum {
    HR_NOWHERE = -1, /* a position: at no sample in particular */
};

typedef enum hr_task_phase {
    HR_FETCHING,
    HR_COLLATING,
} hr_task_phase;

typedef struct hr_lap {
    int64_t position;
    int64_t time;
} hr_lap;

/* In nanoseconds, on the clock of hr_os_now_ns. */
typedef struct hr_timing {
    int64_t ready_at; /* when the worker had opened its source */
    int64_t began_at;
    int64_t ended_at;
    int64_t fetching; /* the rest is collating */
    int64_t on_cpu;
    int64_t queued;  /* for a CPU */
    int64_t samples; /* that were timed one by one */
    uint32_t n_slowest;
    hr_lap slowest[HR_MOST_SLOWEST]; /* slowest first */
} hr_timing;

/* A zeroed one is ready. */
typedef struct hr_stopwatch {
    hr_timing timing; /* until it stops, `fetching` and the laps are in ticks */
    int64_t first_tick;
    int64_t phase_tick;
    int64_t lap_tick;
    hr_task_phase phase;
    int64_t position;
    int64_t quick_ticks; /* a lap of no more than these is not worth keeping */

    /* The use of CPUs is dear to ask for. Most tasks are taken to be like the last one gauged. */
    bool is_load;
    bool is_gauged;
    int64_t gauged_at;
    double on_cpu_share;
    double queued_share;
} hr_stopwatch;

/* A load starts as fetching, and any other task as collating. */
void hr_stopwatch_start(hr_stopwatch *watch, bool is_load);

void hr_stopwatch_keep(hr_stopwatch *watch, hr_lap lap);

/* Ends the lap of one sample, if any, and begins that of another. A lap is always fetching. */
static inline void hr_stopwatch_lap(hr_stopwatch *watch, int64_t position) {
    if (position == watch->position) return;
    int64_t tick = hr_os_ticks();
    if (watch->position != HR_NOWHERE) {
        hr_lap lap = {watch->position, tick - watch->lap_tick};
        watch->timing.samples++;
        if (watch->phase != HR_FETCHING) watch->timing.fetching += lap.time;
        if (lap.time > watch->quick_ticks) hr_stopwatch_keep(watch, lap);
    }
    watch->position = position;
    watch->lap_tick = tick;
}

/* The sample whose lap has begun turns out not to exist. */
static inline void hr_stopwatch_cancel_lap(hr_stopwatch *watch) {
    watch->position = HR_NOWHERE;
}

/* Ends the lap too. */
void hr_stopwatch_turn_to(hr_stopwatch *watch, hr_task_phase phase);

/* Completes watch->timing. */
void hr_stopwatch_stop(hr_stopwatch *watch);

#endif
