#include "pool/ledger.h"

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

struct hr_ledger {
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
    hr_visit visits;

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
static void lock(hr_ledger *ledger) {
    uint64_t lineage = hr_os_lineage();
    while (atomic_exchange_explicit(&ledger->locked_by, lineage + 1, memory_order_acquire) ==
           lineage + 1)
        hr_os_sleep_us(1);
    if (ledger->lineage != lineage) ledger->visitors = 0; /* they stayed with the parent */
    ledger->lineage = lineage;
}

static void unlock(hr_ledger *ledger) {
    atomic_store_explicit(&ledger->locked_by, 0, memory_order_release);
}

hr_status hr_ledger_new(hr_ledger **out, hr_error *err) {
    hr_ledger *ledger = calloc(1, sizeof *ledger);
    hr_meter *meter = ledger ? hr_meter_new() : NULL;
    *out = meter ? ledger : NULL;
    if (!meter) {
        free(ledger);
        return hr_fail_memory(err, "a loader's statistics");
    }
    ledger->refs = 1;
    ledger->meter = meter;
    ledger->resumed_at = NEVER;
    return HR_OK;
}

hr_ledger *hr_ledger_retain(hr_ledger *ledger) {
    hr_refs_add(&ledger->refs);
    return ledger;
}

void hr_ledger_release(hr_ledger *ledger) {
    if (!ledger || !hr_refs_drop(&ledger->refs)) return;
    for (int i = 0; i < HR_MOST_SLOWEST; i++) hr_parcel_drop(&ledger->slowest[i].key);
    hr_meter_release(ledger->meter);
    free(ledger);
}

hr_meter *hr_ledger_meter(const hr_ledger *ledger) {
    return ledger->meter;
}

static int64_t between(int64_t from, int64_t to) {
    return to > from ? to - from : 0;
}

static void tick(hr_ledger *ledger, int64_t now) {
    if (ledger->resumed_at == NEVER) ledger->resumed_at = ledger->ticked_at = now;
    int64_t passed = between(ledger->ticked_at, now);
    ledger->clock += passed;
    ledger->ticked_at += passed;
    if (ledger->visitors) ledger->waiting += passed;
}

hr_visit hr_ledger_enter(hr_ledger *ledger) {
    int64_t now = hr_os_now_ns();
    lock(ledger);
    tick(ledger, now);
    ledger->visitors++;
    unlock(ledger);
    return (hr_visit){.began_at = now};
}

void hr_ledger_leave(hr_ledger *ledger, const hr_visit *visit, int64_t now) {
    lock(ledger);
    tick(ledger, now);
    if (ledger->visitors) ledger->visitors--;
    hr_visit *sum = &ledger->visits;
    sum->starting += visit->starting;
    sum->sampling += visit->sampling;
    sum->unpacking += visit->unpacking;
    sum->batches += visit->batches;
    sum->rows += visit->rows;
    sum->skipped += visit->skipped;
    unlock(ledger);
}

void hr_ledger_pause(hr_ledger *ledger) {
    lock(ledger);
    if (ledger->visitors == 0) {
        ledger->paused_at = ledger->ticked_at;
        ledger->resumed_at = NEVER;
    }
    unlock(ledger);
}

/* How much of a span the loop's clock has run for. Workers go on while it stands still. */
static int64_t on_the_clock(const hr_ledger *ledger, int64_t from, int64_t to) {
    return between(from, to < ledger->paused_at ? to : ledger->paused_at) +
           between(from > ledger->resumed_at ? from : ledger->resumed_at, to);
}

static int seats_of(hr_staff staff) {
    return staff.workers ? staff.workers : 1;
}

static int64_t employed(const hr_ledger *ledger, int worker) {
    bool is_staff = worker < seats_of(ledger->staff);
    return ledger->accounts[worker].employed +
           (is_staff ? ledger->clock - ledger->staffed_since : 0);
}

void hr_ledger_employ(hr_ledger *ledger, hr_staff staff) {
    lock(ledger);
    for (int i = 0; i < ledger->n_accounts; i++) ledger->accounts[i].employed = employed(ledger, i);
    ledger->staff = staff;
    ledger->staffed_since = ledger->clock;
    if (ledger->n_accounts < seats_of(staff)) ledger->n_accounts = seats_of(staff);
    unlock(ledger);
}

void hr_ledger_add_start(hr_ledger *ledger, int worker, int64_t began_at, int64_t ready_at) {
    lock(ledger);
    ledger->accounts[worker].starting += between(began_at, ready_at);
    ledger->accounts[worker].occupied += on_the_clock(ledger, began_at, ready_at);
    unlock(ledger);
}

static void add_samples(hr_ledger *ledger, int64_t samples, int64_t time) {
    if (samples <= 0 || time < 0) return;
    octave *its = &ledger->octaves[OCTAVES - 1 - __builtin_clzll((uint64_t)(time / samples) | 1)];
    its->samples += samples;
    its->time += time;
}

void hr_ledger_add_task(hr_ledger *ledger, int worker, const hr_outcome *outcome) {
    const hr_timing *timing = &outcome->timing;
    lock(ledger);
    account *its = &ledger->accounts[worker];
    its->batches += outcome->status == HR_OK && outcome->rows > 0;
    its->fetching += timing->fetching;
    its->collating += between(timing->began_at + timing->fetching, timing->ended_at);
    its->occupied += on_the_clock(ledger, timing->began_at, timing->ended_at);
    ledger->on_cpu += timing->on_cpu;
    ledger->queued += timing->queued;

    /* Of all but its slowest samples, only the mean is known. */
    int64_t rest = timing->fetching;
    for (uint32_t i = 0; i < timing->n_slowest; i++) {
        add_samples(ledger, 1, timing->slowest[i].time);
        rest -= timing->slowest[i].time;
    }
    add_samples(ledger, timing->samples - timing->n_slowest, rest);
    unlock(ledger);
}

void hr_ledger_add_loss(hr_ledger *ledger) {
    lock(ledger);
    ledger->losses++;
    unlock(ledger);
}

bool hr_ledger_is_slow(hr_ledger *ledger, int64_t time) {
    lock(ledger);
    bool is_slow = time > ledger->slowest[HR_MOST_SLOWEST - 1].time;
    unlock(ledger);
    return is_slow;
}

static bool is_same(const hr_slow *a, const hr_slow *b) {
    return a->index == b->index && !a->key.object == !b->key.object &&
           (!a->is_item || a->worker == b->worker);
}

void hr_ledger_add_slow(hr_ledger *ledger, hr_slow sample) {
    lock(ledger);
    /* Its rival is its own time from another epoch, or else the last in the list. */
    hr_slow *place = ledger->slowest;
    while (place < &ledger->slowest[HR_MOST_SLOWEST - 1] && !is_same(place, &sample)) place++;
    hr_parcel loser = sample.key;
    if (sample.time > place->time) {
        loser = place->key;
        for (; place > ledger->slowest && place[-1].time < sample.time; place--) *place = place[-1];
        *place = sample;
    }
    unlock(ledger);
    hr_parcel_drop(&loser);
}

hr_slow_keys hr_ledger_keys(hr_ledger *ledger) {
    hr_slow_keys keys;
    lock(ledger);
    for (int i = 0; i < HR_MOST_SLOWEST; i++) keys.objects[i] = ledger->slowest[i].key.object;
    unlock(ledger);
    return keys;
}

static double seconds(int64_t time) {
    return (double)time / 1e9;
}

static hr_worker_stats read_account(const hr_ledger *ledger, int worker) {
    const account *its = &ledger->accounts[worker];
    return (hr_worker_stats){
        .struct_size = sizeof(hr_worker_stats),
        .batches = its->batches,
        .starting = seconds(its->starting),
        .fetching = seconds(its->fetching),
        .collating = seconds(its->collating),
        .idle = seconds(between(its->occupied, employed(ledger, worker))),
    };
}

static void read_samples(const hr_ledger *ledger, hr_stats *stats) {
    int64_t samples = 0;
    for (int i = 0; i < OCTAVES; i++) samples += ledger->octaves[i].samples;
    int median = 0;
    for (int64_t below = 0; 2 * (below += ledger->octaves[median].samples) < samples;) median++;
    int first = median + OUTLYING_OCTAVES;
    if (first < LEAST_OUTLYING_OCTAVE) first = LEAST_OUTLYING_OCTAVE;
    for (int i = first; i < OCTAVES; i++) {
        stats->outliers += ledger->octaves[i].samples;
        stats->outlier_seconds += seconds(ledger->octaves[i].time);
    }
    for (int i = 0; i < HR_MOST_SLOWEST && ledger->slowest[i].time; i++) {
        const hr_slow *slow = &ledger->slowest[i];
        stats->slowest[stats->n_slowest++] =
            (hr_slow_sample){slow->index, slow->worker, seconds(slow->time)};
    }
}

hr_staff hr_ledger_read(hr_ledger *ledger, hr_stats *stats) {
    int cpus = hr_os_usable_cpus();
    int64_t now = hr_os_now_ns();
    lock(ledger);
    int64_t this_wait = ledger->visitors ? between(ledger->ticked_at, now) : 0;
    *stats = (hr_stats){
        .struct_size = sizeof *stats,
        .rows = ledger->visits.rows,
        .batches = ledger->visits.batches,
        .seconds = seconds(ledger->clock + this_wait),
        .waiting = seconds(ledger->waiting + this_wait),
        .starting = seconds(ledger->visits.starting),
        .sampling = seconds(ledger->visits.sampling),
        .unpacking = seconds(ledger->visits.unpacking),
        .on_cpu = seconds(ledger->on_cpu),
        .queued = seconds(ledger->queued),
        .slab_bytes = ledger->meter->bytes,
        .peak_slab_bytes = ledger->meter->peak,
        .restarts = ledger->losses,
        .skipped = ledger->visits.skipped,
        .n_workers = ledger->n_accounts,
        .cpus = cpus,
    };
    for (int i = 0; i < ledger->n_accounts; i++) {
        hr_worker_stats worker = read_account(ledger, i);
        stats->fetching += worker.fetching;
        stats->collating += worker.collating;
        stats->idle += worker.idle;
    }
    read_samples(ledger, stats);
    hr_staff staff = ledger->staff;
    unlock(ledger);
    if (stats->peak_slab_bytes < stats->slab_bytes) stats->peak_slab_bytes = stats->slab_bytes;
    if (stats->seconds > 0) stats->rows_per_second = (double)stats->rows / stats->seconds;
    return staff;
}

bool hr_ledger_read_worker(hr_ledger *ledger, int worker, hr_worker_stats *stats) {
    lock(ledger);
    bool exists = worker >= 0 && worker < ledger->n_accounts;
    if (exists) *stats = read_account(ledger, worker);
    unlock(ledger);
    return exists;
}
