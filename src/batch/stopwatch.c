#include "batch/stopwatch.h"

enum {
    QUICK_NS = 100 * 1000,
    /* Measuring a task's CPU use takes some microseconds. */
    MEASURE_CPU_EVERY_NS = 20 * 1000 * 1000,
    OWN_READS = 512, /* hr_os_usage reads fewer bytes than this */
};

/* Ticks may go backwards if a thread moves between CPUs whose counters differ. */
static int64_t clamp(int64_t value, int64_t max) {
    if (value < 0) return 0;
    return value < max ? value : max;
}

void hr_stopwatch_start(hr_stopwatch *self, bool is_load) {
    hr_timing *timing = &self->timing;
    timing->began_at = hr_os_now_ns();
    self->is_load = is_load;
    self->measures_cpu =
        is_load || timing->began_at - self->cpu_measured_at >= MEASURE_CPU_EVERY_NS;
    if (self->measures_cpu) {
        self->usage_at_start = hr_os_usage(!self->is_load);
        timing->began_at = hr_os_now_ns();
    }
    timing->fetching = timing->samples = timing->n_slowest = 0;
    self->first_tick = self->phase_tick = hr_os_ticks();
    self->phase = is_load ? HR_FETCHING : HR_COLLATING;
    self->position = HR_NO_SAMPLE;
}

void hr_stopwatch_record_slow(hr_stopwatch *self, hr_sample_time sample) {
    hr_timing *timing = &self->timing;
    uint32_t index = timing->n_slowest;
    if (index < HR_MOST_SLOWEST) timing->n_slowest++;
    for (; index > 0 && timing->slowest[index - 1].time < sample.time; index--)
        if (index < HR_MOST_SLOWEST) timing->slowest[index] = timing->slowest[index - 1];
    if (index < HR_MOST_SLOWEST) timing->slowest[index] = sample;
}

static void end_phase(hr_stopwatch *self) {
    int64_t tick = hr_os_ticks();
    if (self->phase == HR_FETCHING) self->timing.fetching += tick - self->phase_tick;
    self->phase_tick = tick;
}

void hr_stopwatch_set_phase(hr_stopwatch *self, hr_task_phase phase) {
    hr_stopwatch_begin_sample(self, HR_NO_SAMPLE);
    if (phase != self->phase) end_phase(self);
    self->phase = phase;
}

/* How much of the time for which the task was blocked was spent waiting for reads. Unless it read
 * from a disk, time in which other threads ran does not count: they may have held a lock, such as
 * Python's, or have done the work. */
static int64_t time_on_storage(const hr_stopwatch *self, const hr_usage *end, int64_t blocked) {
    const hr_usage *start = &self->usage_at_start;
    if (end->disk_blocks > start->disk_blocks) return blocked;
    if (!self->is_load && end->bytes_read - start->bytes_read < OWN_READS) return 0;
    int64_t others = end->process_on_cpu - start->process_on_cpu - self->timing.on_cpu;
    return clamp(blocked - others, blocked);
}

static void measure_cpu(hr_stopwatch *self, int64_t elapsed) {
    hr_timing *timing = &self->timing;
    if (!self->measures_cpu) {
        timing->on_cpu = (int64_t)(self->on_cpu_share * (double)elapsed);
        timing->queued = (int64_t)(self->queued_share * (double)elapsed);
        timing->storage = (int64_t)(self->storage_share * (double)elapsed);
        return;
    }
    hr_usage end = hr_os_usage(!self->is_load);
    timing->on_cpu = clamp(end.on_cpu - self->usage_at_start.on_cpu, elapsed);
    timing->queued = clamp(end.queued - self->usage_at_start.queued, elapsed - timing->on_cpu);
    timing->storage = time_on_storage(self, &end, elapsed - timing->on_cpu - timing->queued);
    if (self->is_load || elapsed == 0) return; /* loads are not typical of batches */
    timing->affinity = hr_os_affinity();
    timing->copied_bytes = hr_os_copied_bytes();
    self->cpu_measured_at = timing->began_at;
    self->on_cpu_share = (double)timing->on_cpu / (double)elapsed;
    self->queued_share = (double)timing->queued / (double)elapsed;
    self->storage_share = (double)timing->storage / (double)elapsed;
}

void hr_stopwatch_stop(hr_stopwatch *self) {
    hr_timing *timing = &self->timing;
    hr_stopwatch_begin_sample(self, HR_NO_SAMPLE);
    end_phase(self);
    timing->ended_at = hr_os_now_ns();
    int64_t elapsed = timing->ended_at - timing->began_at;
    measure_cpu(self, elapsed);

    int64_t ticks = self->phase_tick - self->first_tick;
    if (ticks <= 0 || elapsed == 0) {
        timing->fetching = timing->n_slowest = 0;
        return;
    }
    double tick_ns = (double)elapsed / (double)ticks;
    self->quick_ticks = (int64_t)(QUICK_NS / tick_ns);
    timing->fetching = (int64_t)(tick_ns * (double)clamp(timing->fetching, ticks));
    while (timing->n_slowest && timing->slowest[timing->n_slowest - 1].time <= self->quick_ticks)
        timing->n_slowest--;
    for (hr_sample_time *sample = timing->slowest; sample < timing->slowest + timing->n_slowest;
         sample++)
        sample->time = (int64_t)(tick_ns * (double)clamp(sample->time, ticks));
}
