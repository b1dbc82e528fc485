/* Where a loader's time has gone, since it was made. Times are in seconds.
 *
 * The training loop's clock runs during hr_loader_iter, and from an iterator's first hr_iter_next
 * to its latest one. It does not run between epochs, or for an iterator that is left unused. */
#ifndef HEADRACE_STATS_H
#define HEADRACE_STATS_H

#include <headrace/loader.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HR_MOST_SLOWEST = 8,
    HR_ADVICE_SIZE = 256,
};

typedef enum hr_bottleneck {
    HR_BOTTLENECK_UNKNOWN,      /* too few batches to tell */
    HR_BOTTLENECK_NONE,         /* the loop hardly waits */
    HR_BOTTLENECK_STARTING,     /* starting and ending workers in each epoch */
    HR_BOTTLENECK_UNPACKING,    /* unpacking batches in the training loop's thread */
    HR_BOTTLENECK_SAMPLER,      /* choosing rows in that thread */
    HR_BOTTLENECK_SLOW_SAMPLES, /* a few samples take most of the time */
    HR_BOTTLENECK_COLLATING,
    HR_BOTTLENECK_PREFETCH, /* the loop waits at some times, and the workers at others */
    HR_BOTTLENECK_LOCK,     /* threads wait for a lock */
    HR_BOTTLENECK_CPUS,     /* all CPUs are busy */
    HR_BOTTLENECK_WORKERS,  /* more workers would help */
    HR_BOTTLENECK_AFFINITY, /* the workers are confined to a few of the CPUs */
    HR_BOTTLENECK_STORAGE,  /* the workers wait for reads */
    HR_BOTTLENECK_COPYING,  /* pinning batches, or copying them to a device */
} hr_bottleneck;

typedef struct hr_slow_sample {
    int64_t index;
    int64_t worker;
    double seconds; /* the longest that it has taken */
} hr_slow_sample;

typedef struct hr_stats {
    size_t struct_size;
    int64_t rows; /* delivered */
    int64_t batches;
    double seconds; /* on the loop's clock */
    double rows_per_second;

    double waiting;   /* in calls of this library; includes the next three */
    double starting;  /* for workers to start and end */
    double sampling;  /* choosing rows */
    double unpacking; /* unpacking finished batches */

    /* Sums over all workers. The first three are as in hr_worker_stats; the rest are estimates. */
    double fetching;
    double collating;
    double idle;
    double on_cpu; /* the part of fetching and collating that ran on a CPU */
    double queued; /* and the part that waited for one */

    int64_t slab_bytes; /* memory for batches, including those still held */
    int64_t peak_slab_bytes;
    int64_t restarts; /* workers that died or deadlocked */
    int64_t skipped;

    int64_t outliers; /* samples that took at least 17 ms, and about 16 times the median */
    double outlier_seconds;
    hr_slow_sample slowest[HR_MOST_SLOWEST]; /* slowest first; none that took under 0.1 ms */
    int32_t n_slowest;

    int32_t n_workers; /* for hr_loader_worker_stats; a consumer that does the work counts as one */
    int32_t cpus;      /* this process's share of the machine's */
    int32_t bottleneck;          /* enum hr_bottleneck */
    char advice[HR_ADVICE_SIZE]; /* one sentence */

    double storage; /* the part of fetching and collating that waited for reads; an estimate */
    double copying; /* the part of `waiting` for the copy to a device; only Python makes one */
    int64_t private_bytes;  /* inherited memory that forked workers have copied by writing to it */
    int32_t worker_cpus;    /* in the workers' affinity masks together; 0 until a batch is made */
    int32_t permitted_cpus; /* in this thread's mask; if that has one, in the container */
} hr_stats;

/* Of a worker and its replacements. Work counts once it is finished. */
typedef struct hr_worker_stats {
    size_t struct_size;
    int64_t batches;
    double starting;
    double fetching;  /* reading rows, or loading a table's chunks */
    double collating; /* making batches of them */
    double idle;      /* the rest of the time for which the loop's clock ran */
} hr_worker_stats;

/* Any thread may call these at any time; they do not wait for batches or workers.
 * stats: its struct_size must be set. Members that this version lacks become zero. */
HR_API HR_NODISCARD hr_status hr_loader_stats(hr_loader *loader, hr_stats *stats, hr_error *err);
HR_API HR_NODISCARD hr_status hr_loader_worker_stats(hr_loader *loader, int32_t worker,
                                                     hr_worker_stats *stats, hr_error *err);

#ifdef __cplusplus
}
#endif
#endif
