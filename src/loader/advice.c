#include "loader/advice.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum {
    FEWEST_BATCHES = 8,
    FEWEST_MS = 50,
};

static double percent(double part, double whole) {
    return part < whole ? 100 * part / whole : 100;
}

static double work_of(const hr_stats *stats) {
    return stats->fetching + stats->collating;
}

/* How many CPUs the workers would have kept busy, on average, had they always got one. */
static double cpus_wanted(const hr_stats *stats) {
    return (stats->on_cpu + stats->queued) / stats->seconds;
}

static bool has_slow_samples(const hr_stats *stats) {
    return stats->n_slowest && stats->outlier_seconds > work_of(stats) / 2 &&
           stats->outliers <= stats->rows / 10;
}

/* Other programs and quotas take CPUs too, which shows as time in the queue. */
static bool lacks_cpus(const hr_stats *stats) {
    return cpus_wanted(stats) > 0.8 * stats->cpus || stats->queued > work_of(stats) / 4;
}

/* A CPU for each worker is no confinement, unless it is the training thread's only one too. */
static bool is_confined(const hr_stats *stats, hr_worker_setup setup) {
    int cpus = stats->worker_cpus;
    double available = cpus * (stats->seconds - stats->starting);
    return cpus && 2 * cpus <= stats->permitted_cpus &&
           (setup.workers > cpus || stats->cpus <= cpus) &&
           (stats->on_cpu + stats->queued > available / 2 || stats->queued > work_of(stats) / 4);
}

/* The estimate errs on the low side. */
static bool waits_for_storage(const hr_stats *stats) {
    return stats->storage > stats->waiting / 3 &&
           stats->storage > (stats->on_cpu + stats->queued) / 2 &&
           cpus_wanted(stats) <= 0.8 * stats->cpus;
}

/* For what, the system does not say. */
static double blocked_of(const hr_stats *stats) {
    return work_of(stats) - stats->on_cpu - stats->queued;
}

static bool takes_turns(const hr_stats *stats, hr_worker_setup setup) {
    return setup.are_threads && setup.workers > 1 && stats->cpus > 1 && cpus_wanted(stats) > 0.8 &&
           cpus_wanted(stats) < 1.25 && work_of(stats) > 1.5 * stats->seconds;
}

/* The first that holds: causes which more workers would not mend come before those they might. */
static hr_bottleneck diagnose(const hr_stats *stats, hr_worker_setup setup) {
    if (stats->batches < FEWEST_BATCHES || 1000 * stats->seconds < FEWEST_MS)
        return HR_BOTTLENECK_UNKNOWN;
    if (stats->waiting < stats->seconds / 10) return HR_BOTTLENECK_NONE;
    if (stats->starting > stats->waiting / 2) /* which is paid only once if they persist */
        return setup.workers && !setup.persist ? HR_BOTTLENECK_STARTING : HR_BOTTLENECK_UNKNOWN;
    if (stats->unpacking > stats->waiting / 2) return HR_BOTTLENECK_UNPACKING;
    if (stats->copying > stats->waiting / 2) return HR_BOTTLENECK_COPYING;
    if (stats->sampling > stats->waiting / 2) return HR_BOTTLENECK_SAMPLER;
    if (has_slow_samples(stats)) return HR_BOTTLENECK_SLOW_SAMPLES;
    if (waits_for_storage(stats)) return HR_BOTTLENECK_STORAGE;
    if (is_confined(stats, setup)) return HR_BOTTLENECK_AFFINITY;
    if (setup.workers && stats->idle > work_of(stats))
        return lacks_cpus(stats) ? HR_BOTTLENECK_CPUS : HR_BOTTLENECK_PREFETCH;
    if (stats->collating > 2 * stats->fetching) return HR_BOTTLENECK_COLLATING;
    if (takes_turns(stats, setup)) return HR_BOTTLENECK_LOCK;
    return lacks_cpus(stats) ? HR_BOTTLENECK_CPUS : HR_BOTTLENECK_WORKERS;
}

HR_PRINTF(2, 3) static void say(hr_stats *stats, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(stats->advice, sizeof stats->advice, format, arguments);
    va_end(arguments);
}

void hr_advise(hr_stats *stats, hr_worker_setup setup) {
    hr_bottleneck bottleneck = diagnose(stats, setup);
    stats->bottleneck = (int32_t)bottleneck;
    double work = work_of(stats);
    switch (bottleneck) {
    case HR_BOTTLENECK_UNKNOWN:
        say(stats, "There are too few batches to find a bottleneck; ask again later.");
        break;
    case HR_BOTTLENECK_NONE:
        say(stats, "The loader is not the bottleneck: the loop waited for %.0f%% of its time.",
            percent(stats->waiting, stats->seconds));
        break;
    case HR_BOTTLENECK_STARTING:
        say(stats,
            "Starting and ending workers is %.0f%% of the wait; keep them between epochs, with "
            "persistent_workers (in C, HR_PERSISTENT).",
            percent(stats->starting, stats->waiting));
        break;
    case HR_BOTTLENECK_UNPACKING:
        say(stats,
            "Unpacking batches in the training process is %.0f%% of the wait, which workers cannot "
            "shorten; make a batch of a few arrays, not of many objects, or move a table's seeded "
            "transform to worker processes with threads=False.",
            percent(stats->unpacking, stats->waiting));
        break;
    case HR_BOTTLENECK_SAMPLER:
        say(stats,
            "Choosing rows in the training process is %.0f%% of the wait, which workers cannot "
            "shorten; use a quicker sampler.",
            percent(stats->sampling, stats->waiting));
        break;
    case HR_BOTTLENECK_SLOW_SAMPLES:
        say(stats,
            "A few slow samples hold batches up: %" PRId64 " of %" PRId64
            " took %.0f%% of the work; look at the slowest.",
            stats->outliers, stats->rows, percent(stats->outlier_seconds, work));
        break;
    case HR_BOTTLENECK_COLLATING:
        say(stats, "Collation is %.0f%% of the work; make it cheaper%s.",
            percent(stats->collating, work),
            lacks_cpus(stats) || takes_turns(stats, setup) ? "" : ", or add workers");
        break;
    case HR_BOTTLENECK_PREFETCH:
        say(stats,
            "The loop waited although the workers idled for %.0f%% of their time; prefetch more "
            "batches, or make them larger, and see that each worker has a share.",
            percent(stats->idle, stats->idle + work));
        break;
    case HR_BOTTLENECK_LOCK:
        say(stats,
            "The %d threads keep only one CPU busy, as when they take turns at a lock such as "
            "Python's; try processes.",
            setup.workers);
        break;
    case HR_BOTTLENECK_CPUS:
        say(stats,
            "The CPUs are used up: the work wanted %.1f of %d and got %.1f, so more workers will "
            "not help; make samples cheaper, or find more CPUs.",
            cpus_wanted(stats), (int)stats->cpus, stats->on_cpu / stats->seconds);
        break;
    case HR_BOTTLENECK_WORKERS:
        say(stats,
            "The loop waited for %.0f%% of its time while the work kept %.1f of %d CPUs busy; add "
            "workers%s.",
            percent(stats->waiting, stats->seconds), stats->on_cpu / stats->seconds,
            (int)stats->cpus,
            blocked_of(stats) > work / 2 && !setup.are_threads
                ? ", even beyond the CPUs, since most of the work is waiting, as for storage or a "
                  "network"
                : "");
        break;
    case HR_BOTTLENECK_AFFINITY:
        say(stats,
            "The workers are confined to %d of %d CPUs by %s; unset OMP_PROC_BIND, KMP_AFFINITY "
            "and GOMP_CPU_AFFINITY, or widen it with sched_setaffinity %s.",
            (int)stats->worker_cpus, (int)stats->permitted_cpus,
            stats->cpus <= stats->worker_cpus
                ? "the training thread's CPU affinity, which a library or taskset has set"
                : "a CPU affinity that was set in them, probably by a library",
            stats->cpus <= stats->worker_cpus ? "before making the loader"
                                              : "in each worker, after importing the library");
        break;
    case HR_BOTTLENECK_STORAGE:
        say(stats,
            "Waiting for storage is %.0f%% of the work; copy or cache the data on a faster local "
            "disk, read it in fewer and larger pieces, or add workers so that more reads overlap.",
            percent(stats->storage, work));
        break;
    case HR_BOTTLENECK_COPYING:
        say(stats,
            "Pinning batches or copying them to the device is %.0f%% of the wait; send fewer "
            "bytes, such as uint8 images to convert on the device, in fewer tensors%s.",
            percent(stats->copying, stats->waiting),
            setup.workers ? "" : ", and use workers, so that the copy is a batch ahead");
        break;
    }
}
