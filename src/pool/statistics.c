#include "pool/statistics.h"

#include "os/fork.h"
#include "os/share.h"
#include "os/usage.h"

#include <stdlib.h>

enum {
    BINS = 64,
    OUTLIER_BINS = 4, /* a sample this many bins above the median is an outlier */
    /* Bin 24 starts at 17 ms. Any sample may lose less than that to the scheduler or to a garbage
     * collector. */
    MIN_OUTLIER_BIN = 24,
};

#define NEVER INT64_MAX

typedef struct worker_totals {
    int64_t batches;
    int64_t starting;
    int64_t fetching;
    int64_t collating;
    int64_t available;    /* on the loop's clock, up to the last hr_statistics_set_workers */
    int64_t busy;         /* also on the loop's clock */
    int64_t copied_bytes; /* the most of any process in this worker's place */
    hr_affinity affinity;
} worker_totals;

/* A histogram bin: the samples whose times have the same highest bit. */
typedef struct bin {
    int64_t samples;
    int64_t time;
} bin;

struct hr_statistics {
    hr_refs refs;
    hr_meter *meter;
    _Atomic uint64_t locked_by; /* 0, or the holder's fork depth plus 1 */
    uint64_t fork_depth;

    int open_calls;
    int64_t clock;       /* the loop's clock: the time so far, without pauses */
    int64_t advanced_at; /* the moment up to which `clock` has been advanced */
    int64_t paused_at;   /* the start of the latest pause */
    int64_t resumed_at;
    int64_t waiting;
    int64_t copying;
    hr_timed_call call_totals;

    int64_t on_cpu;
    int64_t queued;
    int64_t storage;
    int64_t losses;
    bin bins[BINS];
    hr_slow slowest[HR_MOST_SLOWEST]; /* slowest first; a time of zero ends them */

    hr_worker_setup setup;
    int64_t setup_since; /* on the loop's clock */
    int n_workers;
    worker_totals workers[HR_MAX_WORKERS];
};

/* This is not a mutex, because a fork may happen while another thread holds it. A lock that was
 * taken at another fork depth counts as free. It is only held for some arithmetic. */
static void lock(hr_statistics *self) {
    uint64_t fork_depth = hr_os_fork_depth();
    while (atomic_exchange_explicit(&self->locked_by, fork_depth + 1, memory_order_acquire) ==
           fork_depth + 1)
        hr_os_sleep_us(1);
    if (self->fork_depth != fork_depth) self->open_calls = 0; /* those calls are the parent's */
    self->fork_depth = fork_depth;
}

static void unlock(hr_statistics *self) {
    atomic_store_explicit(&self->locked_by, 0, memory_order_release);
}

hr_status hr_statistics_new(hr_statistics **out, hr_error *err) {
    hr_statistics *self = calloc(1, sizeof *self);
    hr_meter *meter = self ? hr_meter_new() : NULL;
    *out = meter ? self : NULL;
    if (!meter) {
        free(self);
        return hr_fail_memory(err, "a loader's statistics");
    }
    self->refs = 1;
    self->meter = meter;
    self->resumed_at = NEVER;
    return HR_OK;
}

hr_statistics *hr_statistics_retain(hr_statistics *self) {
    hr_refs_add(&self->refs);
    return self;
}

void hr_statistics_release(hr_statistics *self) {
    if (!self || !hr_refs_drop(&self->refs)) return;
    for (int i = 0; i < HR_MOST_SLOWEST; i++) hr_owned_ptr_drop(&self->slowest[i].key);
    hr_meter_release(self->meter);
    free(self);
}

hr_meter *hr_statistics_meter(const hr_statistics *self) {
    return self->meter;
}

static int64_t between(int64_t from, int64_t to) {
    return to > from ? to - from : 0;
}

static void advance_clock(hr_statistics *self, int64_t now) {
    if (self->resumed_at == NEVER) self->resumed_at = self->advanced_at = now;
    int64_t passed = between(self->advanced_at, now);
    self->clock += passed;
    self->advanced_at += passed;
    if (self->open_calls) self->waiting += passed;
}

hr_timed_call hr_statistics_enter(hr_statistics *self) {
    int64_t now = hr_os_now_ns();
    lock(self);
    advance_clock(self, now);
    self->open_calls++;
    unlock(self);
    return (hr_timed_call){.began_at = now};
}

void hr_statistics_leave(hr_statistics *self, const hr_timed_call *call, int64_t now) {
    lock(self);
    advance_clock(self, now);
    if (self->open_calls) self->open_calls--;
    hr_timed_call *sum = &self->call_totals;
    sum->starting += call->starting;
    sum->sampling += call->sampling;
    sum->unpacking += call->unpacking;
    sum->batches += call->batches;
    sum->rows += call->rows;
    sum->skipped += call->skipped;
    unlock(self);
}

void hr_statistics_add_copy(hr_statistics *self, int64_t unpacking, int64_t copying) {
    int64_t now = hr_os_now_ns();
    lock(self);
    advance_clock(self, now - unpacking - copying);
    self->open_calls++;
    advance_clock(self, now);
    self->open_calls--;
    self->call_totals.unpacking += unpacking;
    self->copying += copying;
    unlock(self);
}

void hr_statistics_pause(hr_statistics *self) {
    lock(self);
    if (self->open_calls == 0) {
        self->paused_at = self->advanced_at;
        self->resumed_at = NEVER;
    }
    unlock(self);
}

/* For how much of an interval the loop's clock was running. Workers continue while it is paused. */
static int64_t on_the_clock(const hr_statistics *self, int64_t from, int64_t to) {
    return between(from, to < self->paused_at ? to : self->paused_at) +
           between(from > self->resumed_at ? from : self->resumed_at, to);
}

static int count_workers(hr_worker_setup setup) {
    return setup.workers ? setup.workers : 1;
}

static int64_t available(const hr_statistics *self, int worker) {
    bool is_in_use = worker < count_workers(self->setup);
    return self->workers[worker].available + (is_in_use ? self->clock - self->setup_since : 0);
}

void hr_statistics_set_workers(hr_statistics *self, hr_worker_setup setup) {
    lock(self);
    for (int i = 0; i < self->n_workers; i++) self->workers[i].available = available(self, i);
    self->setup = setup;
    self->setup_since = self->clock;
    if (self->n_workers < count_workers(setup)) self->n_workers = count_workers(setup);
    unlock(self);
}

void hr_statistics_add_start(hr_statistics *self, int worker, int64_t began_at, int64_t ready_at) {
    lock(self);
    self->workers[worker].starting += between(began_at, ready_at);
    self->workers[worker].busy += on_the_clock(self, began_at, ready_at);
    unlock(self);
}

static void add_samples(hr_statistics *self, int64_t samples, int64_t time) {
    if (samples <= 0 || time < 0) return;
    bin *totals = &self->bins[BINS - 1 - __builtin_clzll((uint64_t)(time / samples) | 1)];
    totals->samples += samples;
    totals->time += time;
}

void hr_statistics_add_task(hr_statistics *self, int worker, const hr_outcome *outcome) {
    const hr_timing *timing = &outcome->timing;
    lock(self);
    worker_totals *totals = &self->workers[worker];
    totals->batches += outcome->status == HR_OK && outcome->rows > 0;
    totals->fetching += timing->fetching;
    totals->collating += between(timing->began_at + timing->fetching, timing->ended_at);
    totals->busy += on_the_clock(self, timing->began_at, timing->ended_at);
    self->on_cpu += timing->on_cpu;
    self->queued += timing->queued;
    self->storage += timing->storage;
    if (timing->affinity.cpus) totals->affinity = timing->affinity;
    if (timing->copied_bytes > totals->copied_bytes) totals->copied_bytes = timing->copied_bytes;

    /* Apart from the slowest samples, only the mean time is known. */
    int64_t others = timing->fetching;
    for (uint32_t i = 0; i < timing->n_slowest; i++) {
        add_samples(self, 1, timing->slowest[i].time);
        others -= timing->slowest[i].time;
    }
    add_samples(self, timing->samples - timing->n_slowest, others);
    unlock(self);
}

void hr_statistics_add_loss(hr_statistics *self) {
    lock(self);
    self->losses++;
    unlock(self);
}

bool hr_statistics_is_slow(hr_statistics *self, int64_t time) {
    lock(self);
    bool is_slow = time > self->slowest[HR_MOST_SLOWEST - 1].time;
    unlock(self);
    return is_slow;
}

static bool is_same(const hr_slow *a, const hr_slow *b) {
    return a->index == b->index && !a->key.object == !b->key.object &&
           (!a->is_item || a->worker == b->worker);
}

void hr_statistics_add_slow(hr_statistics *self, hr_slow sample) {
    lock(self);
    /* It replaces its own entry from another epoch, or else the last entry, if it is slower. */
    hr_slow *entry = self->slowest;
    while (entry < &self->slowest[HR_MOST_SLOWEST - 1] && !is_same(entry, &sample)) entry++;
    hr_owned_ptr dropped = sample.key;
    if (sample.time > entry->time) {
        dropped = entry->key;
        for (; entry > self->slowest && entry[-1].time < sample.time; entry--) *entry = entry[-1];
        *entry = sample;
    }
    unlock(self);
    hr_owned_ptr_drop(&dropped);
}

hr_slow_keys hr_statistics_keys(hr_statistics *self) {
    hr_slow_keys keys;
    lock(self);
    for (int i = 0; i < HR_MOST_SLOWEST; i++) keys.objects[i] = self->slowest[i].key.object;
    unlock(self);
    return keys;
}

static double seconds(int64_t time) {
    return (double)time / 1e9;
}

static hr_worker_stats read_worker(const hr_statistics *self, int worker) {
    const worker_totals *totals = &self->workers[worker];
    return (hr_worker_stats){
        .struct_size = sizeof(hr_worker_stats),
        .batches = totals->batches,
        .starting = seconds(totals->starting),
        .fetching = seconds(totals->fetching),
        .collating = seconds(totals->collating),
        .idle = seconds(between(totals->busy, available(self, worker))),
    };
}

static void read_samples(const hr_statistics *self, hr_stats *stats) {
    int64_t samples = 0;
    for (int i = 0; i < BINS; i++) samples += self->bins[i].samples;
    int median = 0;
    for (int64_t below = 0; 2 * (below += self->bins[median].samples) < samples;) median++;
    int first = median + OUTLIER_BINS;
    if (first < MIN_OUTLIER_BIN) first = MIN_OUTLIER_BIN;
    for (int i = first; i < BINS; i++) {
        stats->outliers += self->bins[i].samples;
        stats->outlier_seconds += seconds(self->bins[i].time);
    }
    for (int i = 0; i < HR_MOST_SLOWEST && self->slowest[i].time; i++) {
        const hr_slow *slow = &self->slowest[i];
        stats->slowest[stats->n_slowest++] =
            (hr_slow_sample){slow->index, slow->worker, seconds(slow->time)};
    }
}

/* Masks that start at different CPUs are taken not to overlap, and others to be nested. */
static int count_worker_cpus(const hr_statistics *self) {
    int widest[HR_MAX_WORKERS] = {0}; /* by first CPU */
    int total = 0;
    for (int i = 0; i < self->n_workers && i < count_workers(self->setup); i++) {
        hr_affinity mask = self->workers[i].affinity;
        int *cpus = &widest[(unsigned)mask.first % HR_MAX_WORKERS];
        if (mask.cpus <= *cpus) continue;
        total += mask.cpus - *cpus;
        *cpus = mask.cpus;
    }
    return total;
}

hr_worker_setup hr_statistics_read(hr_statistics *self, hr_stats *stats) {
    int cpus = hr_os_cpu_share("");
    int permitted_cpus = hr_os_affinity().cpus == 1 ? hr_os_permitted_cpus() : hr_os_usable_cpus();
    int64_t now = hr_os_now_ns();
    lock(self);
    int64_t this_wait = self->open_calls ? between(self->advanced_at, now) : 0;
    *stats = (hr_stats){
        .struct_size = sizeof *stats,
        .rows = self->call_totals.rows,
        .batches = self->call_totals.batches,
        .seconds = seconds(self->clock + this_wait),
        .waiting = seconds(self->waiting + this_wait),
        .starting = seconds(self->call_totals.starting),
        .sampling = seconds(self->call_totals.sampling),
        .unpacking = seconds(self->call_totals.unpacking),
        .on_cpu = seconds(self->on_cpu),
        .queued = seconds(self->queued),
        .slab_bytes = self->meter->bytes,
        .peak_slab_bytes = self->meter->peak,
        .restarts = self->losses,
        .skipped = self->call_totals.skipped,
        .n_workers = self->n_workers,
        .cpus = cpus,
        .storage = seconds(self->storage),
        .copying = seconds(self->copying),
        .worker_cpus = count_worker_cpus(self),
        .permitted_cpus = permitted_cpus,
    };
    for (int i = 0; i < self->n_workers; i++) {
        hr_worker_stats worker = read_worker(self, i);
        stats->fetching += worker.fetching;
        stats->collating += worker.collating;
        stats->idle += worker.idle;
        stats->private_bytes += self->workers[i].copied_bytes;
    }
    read_samples(self, stats);
    hr_worker_setup setup = self->setup;
    unlock(self);
    if (stats->peak_slab_bytes < stats->slab_bytes) stats->peak_slab_bytes = stats->slab_bytes;
    if (stats->seconds > 0) stats->rows_per_second = (double)stats->rows / stats->seconds;
    return setup;
}

bool hr_statistics_read_worker(hr_statistics *self, int worker, hr_worker_stats *stats) {
    lock(self);
    bool exists = worker >= 0 && worker < self->n_workers;
    if (exists) *stats = read_worker(self, worker);
    unlock(self);
    return exists;
}
