/* A loader, and its iterators. */
#ifndef HEADRACE_LOADER_H
#define HEADRACE_LOADER_H

#include <headrace/batch.h>
#include <headrace/source.h>
#include <headrace/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hr_loader hr_loader;
typedef struct hr_iter hr_iter;

enum {
    HR_MAX_WORKERS = 1024,
    HR_MAX_IN_FLIGHT = 1 << 16, /* workers times prefetch */
    HR_MAX_WORLD_SIZE = 1 << 20,
    HR_NO_RETRIES = -1,
};

#define HR_MAX_ROWS (INT64_C(1) << 60)
#define HR_MAX_TOKENS (INT64_C(1) << 52)

enum hr_loader_flags {
    HR_SHUFFLE = 1 << 0,     /* the order depends only on the seed and the epoch */
    HR_DROP_LAST = 1 << 1,   /* leave out a last batch that is short */
    HR_THREADS = 1 << 2,     /* workers are threads, not forked processes */
    HR_PERSISTENT = 1 << 3,  /* workers stay between epochs, and serve every iterator */
    HR_UNORDERED = 1 << 4,   /* deliver batches as they are finished */
    HR_SKIP_ERRORS = 1 << 5, /* leave out a row that fails or keeps killing workers */
    HR_ROLLOVER = 1 << 6,    /* the rows of a short last batch open the next epoch */
};

typedef enum hr_event_kind {
    HR_EVENT_RECOVERED = 1, /* a worker died or hung, and no batch was lost */
    HR_EVENT_STALLED,       /* no worker has made progress for stall_ms */
    HR_EVENT_SKIPPED,       /* a row was left out */
    HR_EVENT_UNEVEN,        /* a few rows are repeated, so that all ranks take equal steps */
} hr_event_kind;

typedef struct hr_event {
    hr_event_kind kind;
    int64_t index; /* the row that was skipped, or -1 */
    const char *message;
} hr_event;

typedef struct hr_loader_options {
    size_t struct_size;
    int64_t batch_size; /* default 1 */
    uint64_t seed;
    uint32_t flags;   /* enum hr_loader_flags */
    int32_t workers;  /* with 0, hr_iter_next does the work */
    int32_t prefetch; /* batches in flight for each worker; default 2 */
    int32_t retries;  /* of a batch whose worker died; default 2, or HR_NO_RETRIES */
    int64_t stall_ms; /* default 60,000 */

    /* Optional. Called from within hr_iter_next; the event is borrowed. */
    void (*on_event)(void *context, const hr_event *event);
    void *event_context;

    /* Set world_size to divide the rows among ranks. All ranks must use the same order options, and
     * they get the same number of batches. No row comes twice, unless HR_EVENT_UNEVEN says so. If
     * every row of a batch is skipped, that batch fails. */
    int32_t rank;
    int32_t world_size;

    /* Each epoch has exactly this many batches, and continues with the rows after the last one's.
     */
    int64_t batches_per_epoch;

    /* With HR_SHUFFLE: blocks of block_rows adjacent rows are shuffled first, and then the rows
     * within each window of window_rows. By default all rows are shuffled freely. With block_rows
     * alone, the rows of a block stay in order.
     *
     * A lazy table has other defaults, which keep its memory bounded. Its chunks are the blocks.
     * The window is 64 MiB of rows, or 8 chunks if those are larger (see the reader's row_bytes). A
     * loaded state replaces that default. bucket_rows is the window, and weights draw within
     * windows. */
    int64_t block_rows;
    int64_t window_rows;

    /* One for each row; copied. An epoch draws as many rows as there are, with replacement. */
    const double *weights;

    /* One for each row, from 0 to INT32_MAX; copied. Rows of similar length are then batched
     * together. For lengths such as seconds, choose a small unit for these and for max_tokens. */
    const int64_t *lengths;
    int64_t max_tokens;  /* replaces batch_size: the limit on rows times the longest row */
    int64_t bucket_rows; /* rows sorted together; default 262,144, at least 256 batches */
    double bucket_noise; /* with shuffling, lengths within this fraction may be swapped */

    /* Replaces block_rows with blocks of any size: the first row of each, rising from 0; copied.
     * Weights then draw within windows, and each window gets draws in proportion to its weight. */
    const int64_t *block_starts;
    int64_t n_blocks;
} hr_loader_options;

/* Makes a loader, and starts no worker yet.
 * source: borrowed; the loader takes its own reference.
 * out:    on HR_OK returned owned; otherwise NULL.
 * Returns HR_INVALID for a lazy table with workers but without HR_THREADS. */
HR_API HR_NODISCARD hr_status hr_loader_new(hr_source *source, const hr_loader_options *options,
                                            hr_loader **out, hr_error *err);

/* Begins the next epoch. Starts the workers if needed, and gives them the first batches.
 *
 * With world_size, a rank may look at one batch without falling behind the others: if the previous
 * iterator gave at most one batch and no HR_END, this one repeats its epoch. That does not apply to
 * an epoch of only one batch. If a resumed epoch had only that batch left, this returns HR_INVALID
 * until hr_loader_set_epoch says which epoch you want.
 *
 * loader: one thread at a time. Each of its iterators may be used by another thread.
 * out:    on HR_OK returned owned; otherwise NULL. */
HR_API HR_NODISCARD hr_status hr_loader_iter(hr_loader *loader, hr_iter **out, hr_error *err);

/* Sets the epoch of the next iterator.
 * - If that already is its epoch, a loaded state is kept.
 * - If the epoch before it was left early, it continues from there.
 * - Otherwise it begins as if all epochs since the last loaded state had been finished. */
HR_API HR_NODISCARD hr_status hr_loader_set_epoch(hr_loader *loader, int64_t epoch, hr_error *err);

/* The number of batches in the current epoch on this rank, including those delivered. */
HR_API HR_NODISCARD hr_status hr_loader_length(hr_loader *loader, int64_t *batches, hr_error *err);

/* Gives the position of the newest iterator, as a short JSON text that is the same on every rank.
 * After the last batch, that is the start of the next epoch. A failed batch counts as delivered
 * only after a good batch or HR_END has followed it. state: valid until the next call of this
 * function, or until the loader is freed. */
HR_API HR_NODISCARD hr_status hr_loader_save_state(hr_loader *loader, const char **state,
                                                   hr_error *err);

/* Makes the next iterator resume from a state. The workers, ranks, batch_size, max_tokens and
 * bucket_rows may differ from those that it was saved with.
 * Returns HR_DATA, and changes nothing, if the state is damaged or other order options differ. */
HR_API HR_NODISCARD hr_status hr_loader_load_state(hr_loader *loader, const char *state,
                                                   hr_error *err);

HR_API hr_loader *hr_loader_retain(hr_loader *loader);
HR_API void hr_loader_release(hr_loader *loader); /* accepts NULL */

/* Waits for the next batch, and meanwhile supervises the workers.
 * iter:       one thread at a time.
 * timeout_ms: negative for no limit. Time for which the process was stopped does not count.
 * out:        on HR_OK returned owned, and may outlive the iterator; otherwise NULL.
 * Returns HR_OK, HR_END, HR_TIMEOUT, HR_INTERRUPTED or a failure. A batch that failed is reported
 * in its turn, and the next call goes on with the one after it. */
HR_API HR_NODISCARD hr_status hr_iter_next(hr_iter *iter, int64_t timeout_ms, hr_batch **out,
                                           hr_error *err);

HR_API hr_iter *hr_iter_retain(hr_iter *iter);

/* Accepts NULL. If nothing else uses the workers, this waits for them to end: at most two seconds
 * for a worker that is reading, and five for one that is closing. */
HR_API void hr_iter_release(hr_iter *iter);

#ifdef __cplusplus
}
#endif
#endif
