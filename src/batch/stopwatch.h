/* A stopwatch: measures where a worker's time goes within one task.
 *
 * A sample may take only a microsecond, so samples are timed in ticks (hr_os_ticks). The length of
 * a tick comes from the clock, which is read at the start and the end of the task. */
#ifndef HR_BATCH_STOPWATCH_H
#define HR_BATCH_STOPWATCH_H

#include <headrace/stats.h>

#include "os/clock.h"
#include "os/usage.h"

#include <stdbool.h>

enum {
    HR_NO_SAMPLE = -1, /* a position that refers to no sample */
};

typedef enum hr_task_phase {
    HR_FETCHING,
    HR_COLLATING,
} hr_task_phase;

typedef struct hr_sample_time {
    int64_t position;
    int64_t time;
} hr_sample_time;

/* In nanoseconds, on the clock of hr_os_now_ns. */
typedef struct hr_timing {
    int64_t ready_at; /* when the worker had opened its source */
    int64_t began_at;
    int64_t ended_at;
    int64_t fetching; /* the rest is collating */
    int64_t on_cpu;
    int64_t queued;       /* waiting for a CPU */
    int64_t storage;      /* waiting for reads */
    int64_t samples;      /* that were timed one by one */
    hr_affinity affinity; /* these two are as last measured */
    int64_t copied_bytes;
    uint32_t n_slowest;
    hr_sample_time slowest[HR_MOST_SLOWEST]; /* slowest first */
} hr_timing;

/* A zeroed stopwatch is ready to start. */
typedef struct hr_stopwatch {
    hr_timing timing; /* until it stops, `fetching` and the samples' times are in ticks */
    int64_t first_tick;
    int64_t phase_tick;
    int64_t sample_tick;
    hr_task_phase phase;
    int64_t position;
    int64_t quick_ticks; /* a sample that takes no longer than this is not recorded as slow */

    /* CPU use is expensive to measure, so most tasks are assumed to be like the last measured
     * one. */
    bool is_load;
    bool measures_cpu;
    int64_t cpu_measured_at;
    hr_usage usage_at_start;
    double on_cpu_share;
    double queued_share;
    double storage_share;
} hr_stopwatch;

/* A load starts as fetching, and any other task as collating. */
void hr_stopwatch_start(hr_stopwatch *self, bool is_load);

void hr_stopwatch_record_slow(hr_stopwatch *self, hr_sample_time sample);

/* Stops timing the current sample, if any, and starts timing the one at `position`. A sample's time
 * always counts as fetching. */
static inline void hr_stopwatch_begin_sample(hr_stopwatch *self, int64_t position) {
    if (position == self->position) return;
    int64_t tick = hr_os_ticks();
    if (self->position != HR_NO_SAMPLE) {
        hr_sample_time sample = {self->position, tick - self->sample_tick};
        self->timing.samples++;
        if (self->phase != HR_FETCHING) self->timing.fetching += sample.time;
        if (sample.time > self->quick_ticks) hr_stopwatch_record_slow(self, sample);
    }
    self->position = position;
    self->sample_tick = tick;
}

/* For when the sample that is being timed turns out not to exist. */
static inline void hr_stopwatch_cancel_sample(hr_stopwatch *self) {
    self->position = HR_NO_SAMPLE;
}

/* Also stops timing the current sample. */
void hr_stopwatch_set_phase(hr_stopwatch *self, hr_task_phase phase);

/* Completes `timing`. */
void hr_stopwatch_stop(hr_stopwatch *self);

#endif
