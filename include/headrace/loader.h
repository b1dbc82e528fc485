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

enum hr_loader_flags {
    HR_SHUFFLE = 1 << 0,     /* in an order that depends on (seed, epoch) alone */
    HR_DROP_LAST = 1 << 1,   /* leave out a last batch that is short */
    HR_THREADS = 1 << 2,     /* workers are threads, not forked processes */
    HR_PERSISTENT = 1 << 3,  /* workers stay between epochs, and serve every iterator */
    HR_UNORDERED = 1 << 4,   /* deliver batches as they are finished */
    HR_SKIP_ERRORS = 1 << 5, /* leave out a row that fails or keeps killing workers */
    HR_ROLLOVER = 1 << 6,    /* the rows of a short last batch open the next epoch */
};

typedef enum hr_event_kind {
    HR_EVENT_RECOVERED = 1, /* a worker was lost, and nothing else */
    HR_EVENT_STALLED,       /* no worker has made progress for stall_ms */
    HR_EVENT_SKIPPED,       /* a row was left out */
    HR_EVENT_UNEVEN,        /* a few rows are repeated, for the ranks to keep in step */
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
    int32_t retries;  /* further tries of a batch whose worker died; default 2, or HR_NO_RETRIES */
    int64_t stall_ms; /* default 60,000 */

    /* Optional. Called from within hr_iter_next; the event is borrowed. */
    void (*on_event)(void *context, const hr_event *event);
    void *event_context;

    /* Sharding, unless world_size is 0. Ranks take equally many steps, and must agree on every
     * other option of the order. No row comes twice, unless HR_EVENT_UNEVEN says so. A batch whose
     * rows are all skipped then fails. */
    int32_t rank;
    int32_t world_size;

    /* Exactly this many in each epoch; the rows carry on from one epoch to the next. */
    int64_t batches_per_epoch;

    /* With HR_SHUFFLE: runs of block_rows are shuffled, and then rows within window_rows. */
    int64_t block_rows;
    int64_t window_rows;

    /* One for each row; copied. An epoch draws as many rows as there are, with replacement. */
    const double *weights;

    /* One for each row; copied. Rows of like length are then batched together. */
    const int64_t *lengths;
    int64_t max_tokens;  /* in place of batch_size: a batch's rows times its longest, at most */
    int64_t bucket_rows; /* sorted together; default 262,144, or 256 batches if that is more */
    double bucket_noise; /* in a random order, lengths within this fraction may change places */

    /* In place of block_rows, blocks of any sizes: the first row of each, rising from 0; copied.
     * With these, weights draw within windows, each of which gets its share by its weight. */
    const int64_t *block_starts;
    int64_t n_blocks;
} hr_loader_options;

/* Starts no worker.
 * source: borrowed; the loader takes a reference of its own.
 * out:    on HR_OK returned owned; otherwise NULL. */
HR_API HR_NODISCARD hr_status hr_loader_new(hr_source *source, const hr_loader_options *options,
                                            hr_loader **out, hr_error *err);

/* Begins the next epoch: starts workers unless they persist, and hands out the first batches. Under
 * sharding, an iterator that gave at most one batch, and not HR_END, is a peek: this one begins
 * where that did. But an epoch that has a single batch in all is over with that batch.
 * loader: one thread at a time. Its iterators are independent, of it and of each other.
 * out:    on HR_OK returned owned; otherwise NULL. */
HR_API HR_NODISCARD hr_status hr_loader_iter(hr_loader *loader, hr_iter **out, hr_error *err);

/* Makes this the epoch of the next iterator. If it already is, a loaded position is kept. The epoch
 * after one that was left early carries on from there. Any other begins where it would if those
 * before it were finished, counted from the last state that was loaded. */
HR_API HR_NODISCARD hr_status hr_loader_set_epoch(hr_loader *loader, int64_t epoch, hr_error *err);

/* The batches of the current epoch on this rank, with those that have been delivered. */
HR_API HR_NODISCARD hr_status hr_loader_length(hr_loader *loader, int64_t *batches, hr_error *err);

/* Says, as a short JSON text that is the same on every rank, which batches the newest iterator has
 * delivered. After its last, that is the start of the next epoch. Batches that failed count only
 * once a good batch or HR_END has followed them.
 * state: borrowed until the next call of this function, or the loader's end. */
HR_API HR_NODISCARD hr_status hr_loader_save_state(hr_loader *loader, const char **state,
                                                   hr_error *err);

/* Has the next iterator go on from a state, for any number of workers and ranks, and any
 * batch_size, max_tokens and bucket_rows.
 * Returns HR_DATA, and changes nothing, if the state is damaged or from another order. */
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

/* Accepts NULL. The last user of the workers waits for them to end: two seconds at most for one
 * that is reading, five for one that is closing. */
HR_API void hr_iter_release(hr_iter *iter);

#ifdef __cplusplus
}
#endif
#endif
