#include "pool/statistics.h"

#include "os/fork.h"
#include "os/usage.h"

#include <stdlib.h>

enum {
    OCTAVES = 64,
    OUTLYING_OCTAVES = 4, /* above the median's */
    /* Any sample may lose less than this, 17 ms, to the scheduler or to a garbage collector. */
    LEAST_OUTLYING_OCTAVE = 24,
};

#define NEVER INT64_MAX

typedef struct account {
    int64_t batches;
    int64_t starting;
    int64_t fetching;
    int64_t collating;
    int64_t employed; /* on the loop's clock, before the latest staff */
    int64_t occupied; /* on that clock too */
} account;

/* The samples whose times have the same highest bit. */
typedef struct octave {
    int64_t samples;
    int64_t time;
} octave;

struct hr_statistics {
    hr_refs refs;
    hr_meter *meter;
    _Atomic uint64_t locked_by; /* 0, or one more than a lineage */
    uint64_t lineage;

    int visitors;
    int64_t clock;     /* the loop's */
    int64_t ticked_at; /* up to which it has been counted */
    int64_t paused_at; /* its latest pause */
    int64_t resumed_at;
    int64_t waiting;
    hr_timed_call visits;

    int64_t on_cpu;
    int64_t queued;
    int64_t losses;
    octave octaves[OCTAVES];
    hr_slow slowest[HR_MOST_SLOWEST]; /* slowest first; a time of zero ends them */

    hr_staff staff;
    int64_t staffed_since; /* on the loop's clock */
    int n_accounts;
    account accounts[HR_MAX_WORKERS];
};

/* Not a mutex, since a fork may come while another thread has it: a lock that was taken under
 * another lineage is free. It is only held for some arithmetic. */
static void lock(hr_statistics *statistics) {
    uint64_t lineage = hr_os_lineage();
    while (atomic_exchange_explicit(&statistics->locked_by, lineage + 1, memory_order_acquire) ==
           lineage + 1)
        hr_os_sleep_us(1);
    if (statistics->lineage != lineage) statistics->visitors = 0; /* they stayed with the parent */
    statistics->lineage = lineage;
}

static void unlock(hr_statistics *statistics) {
    atomic_store_explicit(&statistics->locked_by, 0, memory_order_release);
}

hr_status hr_statistics_new(hr_statistics **out, hr_error *err) {
    hr_statistics *statistics = calloc(1, sizeof *statistics);
    hr_meter *meter = statistics ? hr_meter_new() : NULL;
    *out = meter ? statistics : NULL;
    if (!meter) {
        free(statistics);
        return hr_fail_memory(err, "a loader's statistics");
    }
    statistics->refs = 1;
    statistics->meter = meter;
    statistics->resumed_at = NEVER;
    return HR_OK;
}

hr_statistics *hr_statistics_retain(hr_statistics *statistics) {
    hr_refs_add(&statistics->refs);
    return statistics;
}

void hr_statistics_release(hr_statistics *statistics) {
    if (!statistics || !hr_refs_drop(&statistics->refs)) return;
    for (int i = 0; i < HR_MOST_SLOWEST; i++) hr_owned_ptr_drop(&statistics->slowest[i].key);
    hr_meter_release(statistics->meter);
    free(statistics);
}

hr_meter *hr_statistics_meter(const hr_statistics *statistics) {
    return statistics->meter;
}

static int64_t between(int64_t from, int64_t to) {
    return to > from ? to - from : 0;
}

static void tick(hr_statistics *statistics, int64_t now) {
    if (statistics->resumed_at == NEVER) statistics->resumed_at = statistics->ticked_at = now;
    int64_t passed = between(statistics->ticked_at, now);
    statistics->clock += passed;
    statistics->ticked_at += passed;
    if (statistics->visitors) statistics->waiting += passed;
}

hr_timed_call hr_statistics_enter(hr_statistics *statistics) {
    int64_t now = hr_os_now_ns();
    lock(statistics);
    tick(statistics, now);
    statistics->visitors++;
    unlock(statistics);
    return (hr_timed_call){.began_at = now};
}

void hr_statistics_leave(hr_statistics *statistics, const hr_timed_call *visit, int64_t now) {
    lock(statistics);
    tick(statistics, now);
    if (statistics->visitors) statistics->visitors--;
    hr_timed_call *sum = &statistics->visits;
    sum->starting += visit->starting;
    sum->sampling += visit->sampling;
    sum->unpacking += visit->unpacking;
    sum->batches += visit->batches;
    sum->rows += visit->rows;
    sum->skipped += visit->skipped;
    unlock(statistics);
}

void hr_statistics_pause(hr_statistics *statistics) {
    lock(statistics);
    if (statistics->visitors == 0) {
        statistics->paused_at = statistics->ticked_at;
        statistics->resumed_at = NEVER;
    }
    unlock(statistics);
}

/* How much of a span the loop's clock has run for. Workers go on while it stands still. */
static int64_t on_the_clock(const hr_statistics *statistics, int64_t from, int64_t to) {
    return between(from, to < statistics->paused_at ? to : statistics->paused_at) +
           between(from > statistics->resumed_at ? from : statistics->resumed_at, to);
}

static int worker_slots_of(hr_staff staff) {
    return staff.workers ? staff.workers : 1;
}

static int64_t employed(const hr_statistics *statistics, int worker) {
    bool is_staff = worker < worker_slots_of(statistics->staff);
    return statistics->accounts[worker].employed +
           (is_staff ? statistics->clock - statistics->staffed_since : 0);
}

void hr_statistics_employ(hr_statistics *statistics, hr_staff staff) {
    lock(statistics);
    for (int i = 0; i < statistics->n_accounts; i++)
        statistics->accounts[i].employed = employed(statistics, i);
    statistics->staff = staff;
    statistics->staffed_since = statistics->clock;
    if (statistics->n_accounts < worker_slots_of(staff))
        statistics->n_accounts = worker_slots_of(staff);
    unlock(statistics);
}

void hr_statistics_add_start(hr_statistics *statistics, int worker, int64_t began_at,
                             int64_t ready_at) {
    lock(statistics);
    statistics->accounts[worker].starting += between(began_at, ready_at);
    statistics->accounts[worker].occupied += on_the_clock(statistics, began_at, ready_at);
    unlock(statistics);
}

static void add_samples(hr_statistics *statistics, int64_t samples, int64_t time) {
    if (samples <= 0 || time < 0) return;
    octave *its =
        &statistics->octaves[OCTAVES - 1 - __builtin_clzll((uint64_t)(time / samples) | 1)];
    its->samples += samples;
    its->time += time;
}

void hr_statistics_add_task(hr_statistics *statistics, int worker, const hr_outcome *outcome) {
    const hr_timing *timing = &outcome->timing;
    lock(statistics);
    account *its = &statistics->accounts[worker];
    its->batches += outcome->status == HR_OK && outcome->rows > 0;
    its->fetching += timing->fetching;
    its->collating += between(timing->began_at + timing->fetching, timing->ended_at);
    its->occupied += on_the_clock(statistics, timing->began_at, timing->ended_at);
    statistics->on_cpu += timing->on_cpu;
    statistics->queued += timing->queued;

    /* Of all but its slowest samples, only the mean is known. */
    int64_t rest = timing->fetching;
    for (uint32_t i = 0; i < timing->n_slowest; i++) {
        add_samples(statistics, 1, timing->slowest[i].time);
        rest -= timing->slowest[i].time;
    }
    add_samples(statistics, timing->samples - timing->n_slowest, rest);
    unlock(statistics);
}

void hr_statistics_add_loss(hr_statistics *statistics) {
    lock(statistics);
    statistics->losses++;
    unlock(statistics);
}

bool hr_statistics_is_slow(hr_statistics *statistics, int64_t time) {
    lock(statistics);
    bool is_slow = time > statistics->slowest[HR_MOST_SLOWEST - 1].time;
    unlock(statistics);
    return is_slow;
}

static bool is_same(const hr_slow *a, const hr_slow *b) {
    return a->index == b->index && !a->key.object == !b->key.object &&
           (!a->is_item || a->worker == b->worker);
}

void hr_statistics_add_slow(hr_statistics *statistics, hr_slow sample) {
    lock(statistics);
    /* Its rival is its own time from another epoch, or else the last in the list. */
    hr_slow *place = statistics->slowest;
    while (place < &statistics->slowest[HR_MOST_SLOWEST - 1] && !is_same(place, &sample)) place++;
    hr_owned_ptr loser = sample.key;
    if (sample.time > place->time) {
        loser = place->key;
        for (; place > statistics->slowest && place[-1].time < sample.time; place--)
            *place = place[-1];
        *place = sample;
    }
    unlock(statistics);
    hr_owned_ptr_drop(&loser);
}

hr_slow_keys hr_statistics_keys(hr_statistics *statistics) {
    hr_slow_keys keys;
    lock(statistics);
    for (int i = 0; i < HR_MOST_SLOWEST; i++) keys.objects[i] = statistics->slowest[i].key.object;
    unlock(statistics);
    return keys;
}

static double seconds(int64_t time) {
    return (double)time / 1e9;
}

static hr_worker_stats read_account(const hr_statistics *statistics, int worker) {
    const account *its = &statistics->accounts[worker];
    return (hr_worker_stats){
        .struct_size = sizeof(hr_worker_stats),
        .batches = its->batches,
        .starting = seconds(its->starting),
        .fetching = seconds(its->fetching),
        .collating = seconds(its->collating),
        .idle = seconds(between(its->occupied, employed(statistics, worker))),
    };
}

static void read_samples(const hr_statistics *statistics, hr_stats *stats) {
    int64_t samples = 0;
    for (int i = 0; i < OCTAVES; i++) samples += statistics->octaves[i].samples;
    int median = 0;
    for (int64_t below = 0; 2 * (below += statistics->octaves[median].samples) < samples;) median++;
    int first = median + OUTLYING_OCTAVES;
    if (first < LEAST_OUTLYING_OCTAVE) first = LEAST_OUTLYING_OCTAVE;
    for (int i = first; i < OCTAVES; i++) {
        stats->outliers += statistics->octaves[i].samples;
        stats->outlier_seconds += seconds(statistics->octaves[i].time);
    }
    for (int i = 0; i < HR_MOST_SLOWEST && statistics->slowest[i].time; i++) {
        const hr_slow *slow = &statistics->slowest[i];
        stats->slowest[stats->n_slowest++] =
            (hr_slow_sample){slow->index, slow->worker, seconds(slow->time)};
    }
}

hr_staff hr_statistics_read(hr_statistics *statistics, hr_stats *stats) {
    int cpus = hr_os_usable_cpus();
    int64_t now = hr_os_now_ns();
    lock(statistics);
    int64_t this_wait = statistics->visitors ? between(statistics->ticked_at, now) : 0;
    *stats = (hr_stats){
        .struct_size = sizeof *stats,
        .rows = statistics->visits.rows,
        .batches = statistics->visits.batches,
        .seconds = seconds(statistics->clock + this_wait),
        .waiting = seconds(statistics->waiting + this_wait),
        .starting = seconds(statistics->visits.starting),
        .sampling = seconds(statistics->visits.sampling),
        .unpacking = seconds(statistics->visits.unpacking),
        .on_cpu = seconds(statistics->on_cpu),
        .queued = seconds(statistics->queued),
        .slab_bytes = statistics->meter->bytes,
        .peak_slab_bytes = statistics->meter->peak,
        .restarts = statistics->losses,
        .skipped = statistics->visits.skipped,
        .n_workers = statistics->n_accounts,
        .cpus = cpus,
    };
    for (int i = 0; i < statistics->n_accounts; i++) {
        hr_worker_stats worker = read_account(statistics, i);
        stats->fetching += worker.fetching;
        stats->collating += worker.collating;
        stats->idle += worker.idle;
    }
    read_samples(statistics, stats);
    hr_staff staff = statistics->staff;
    unlock(statistics);
    if (stats->peak_slab_bytes < stats->slab_bytes) stats->peak_slab_bytes = stats->slab_bytes;
    if (stats->seconds > 0) stats->rows_per_second = (double)stats->rows / stats->seconds;
    return staff;
}

bool hr_statistics_read_worker(hr_statistics *statistics, int worker, hr_worker_stats *stats) {
    lock(statistics);
    bool exists = worker >= 0 && worker < statistics->n_accounts;
    if (exists) *stats = read_account(statistics, worker);
    unlock(statistics);
    return exists;
}
