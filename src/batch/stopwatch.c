#include "batch/stopwatch.h"

#include "os/usage.h"

enum {
    QUICK_NS = 100 * 1000,
    /* Gauging a task takes some microseconds. */
    GAUGE_EVERY_NS = 20 * 1000 * 1000,
};

/* Ticks may go back, where a thread has moved between CPUs that disagree. */
static int64_t within(int64_t value, int64_t most) {
    if (value < 0) return 0;
    return value < most ? value : most;
}

void hr_stopwatch_start(hr_stopwatch *watch, bool is_load) {
    hr_timing *timing = &watch->timing;
    timing->began_at = hr_os_now_ns();
    watch->is_load = is_load;
    watch->is_gauged = is_load || timing->began_at - watch->gauged_at >= GAUGE_EVERY_NS;
    if (watch->is_gauged) {
        timing->queued = hr_os_queued_ns();
        timing->on_cpu = hr_os_on_cpu_ns();
        timing->began_at = hr_os_now_ns();
    }
    timing->fetching = timing->samples = timing->n_slowest = 0;
    watch->first_tick = watch->phase_tick = hr_os_ticks();
    watch->phase = is_load ? HR_FETCHING : HR_COLLATING;
    watch->position = HR_NOWHERE;
}

void hr_stopwatch_keep(hr_stopwatch *watch, hr_lap lap) {
    hr_timing *timing = &watch->timing;
    uint32_t place = timing->n_slowest;
    if (place < HR_MOST_SLOWEST) timing->n_slowest++;
    for (; place > 0 && timing->slowest[place - 1].time < lap.time; place--)
        if (place < HR_MOST_SLOWEST) timing->slowest[place] = timing->slowest[place - 1];
    if (place < HR_MOST_SLOWEST) timing->slowest[place] = lap;
}

static void end_phase(hr_stopwatch *watch) {
    int64_t tick = hr_os_ticks();
    if (watch->phase == HR_FETCHING) watch->timing.fetching += tick - watch->phase_tick;
    watch->phase_tick = tick;
}

void hr_stopwatch_turn_to(hr_stopwatch *watch, hr_task_phase phase) {
    hr_stopwatch_lap(watch, HR_NOWHERE);
    if (phase != watch->phase) end_phase(watch);
    watch->phase = phase;
}

static void gauge(hr_stopwatch *watch, int64_t elapsed) {
    hr_timing *timing = &watch->timing;
    if (!watch->is_gauged) {
        timing->on_cpu = (int64_t)(watch->on_cpu_share * (double)elapsed);
        timing->queued = (int64_t)(watch->queued_share * (double)elapsed);
        return;
    }
    timing->on_cpu = within(hr_os_on_cpu_ns() - timing->on_cpu, elapsed);
    timing->queued = within(hr_os_queued_ns() - timing->queued, elapsed - timing->on_cpu);
    if (watch->is_load || elapsed == 0) return; /* a load says nothing of batches */
    watch->gauged_at = timing->began_at;
    watch->on_cpu_share = (double)timing->on_cpu / (double)elapsed;
    watch->queued_share = (double)timing->queued / (double)elapsed;
}

void hr_stopwatch_stop(hr_stopwatch *watch) {
    hr_timing *timing = &watch->timing;
    hr_stopwatch_lap(watch, HR_NOWHERE);
    end_phase(watch);
    timing->ended_at = hr_os_now_ns();
    int64_t elapsed = timing->ended_at - timing->began_at;
    gauge(watch, elapsed);

    int64_t ticks = watch->phase_tick - watch->first_tick;
    if (ticks <= 0 || elapsed == 0) {
        timing->fetching = timing->n_slowest = 0;
        return;
    }
    double tick_ns = (double)elapsed / (double)ticks;
    watch->quick_ticks = (int64_t)(QUICK_NS / tick_ns);
    timing->fetching = (int64_t)(tick_ns * (double)within(timing->fetching, ticks));
    while (timing->n_slowest && timing->slowest[timing->n_slowest - 1].time <= watch->quick_ticks)
        timing->n_slowest--;
    for (hr_lap *lap = timing->slowest; lap < timing->slowest + timing->n_slowest; lap++)
        lap->time = (int64_t)(tick_ns * (double)within(lap->time, ticks));
}
