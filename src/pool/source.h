/* What the pool needs of a source. Each kind embeds an hr_source as its first member. */
#ifndef HR_POOL_SOURCE_H
#define HR_POOL_SOURCE_H

#include <headrace/source.h>
#include <headrace/table.h>

#include "batch/schema.h"
#include "batch/writer.h"
#include "order/mixture.h"

typedef enum hr_worker_kind {
    HR_NO_WORKER,
    HR_INLINE, /* the consumer itself */
    HR_THREAD,
    HR_PROCESS,
} hr_worker_kind;

typedef struct hr_identity {
    hr_worker_info info;
    hr_worker_kind kind;
    int32_t generation;      /* how many predecessors in its worker slot have published batches */
    const atomic_bool *stop; /* whether its pool is stopping; may be NULL. Only `open` gets it */
} hr_identity;

/* None of these is called with a lock of ours held. Returning HR_INTERRUPTED ends a worker; in the
 * consumer it leaves the task to be done later, and goes up to the caller. */
typedef struct hr_source_ops {
    hr_status (*open)(hr_source *source, const hr_identity *worker, void **state, hr_error *err);

    /* Does any task but a load. Returns HR_END if the task's stream is over. */
    hr_status (*fill)(void *state, const hr_task *task, hr_writer *writer, hr_error *err);

    /* Optional. Whatever it writes is visible to the batches that need the chunk. */
    hr_status (*load)(void *state, const hr_task *task, hr_error *err);

    void (*close)(void *state);

    /* Optional, in the consumer: appends the name of a sample whose key only the source knows. */
    void (*name)(hr_source *source, const hr_task *task, int64_t position, hr_bytes *text);

    /* Optional, in the consumer: appends the stack of a worker thread. */
    void (*stack)(hr_source *source, int worker, hr_bytes *text);

    void (*destroy)(hr_source *source);
} hr_source_ops;

struct hr_source {
    const hr_source_ops *ops;
    hr_refs refs;
    int64_t rows;
    /* Each worker keeps a position for each iterator, so that tasks cannot simply be done again. */
    bool is_stream;
    hr_schema *schema;    /* owned; NULL if batches describe themselves in some other way */
    hr_table *lazy_table; /* borrowed: the table whose chunks `load` reads; or NULL */
    hr_mixture *mixture;  /* or NULL */
    hr_source **parts;    /* the sources of that mixture */
};

/* Turns the status of a user's callback that has failed into one that means a failure, and not, for
 * example, the end of the epoch. Gives `err` a message if the callback did not. */
hr_status hr_callback_failure(hr_status status, hr_error *err);

/* Appends, say, "index 17", or for HR_NO_SAMPLE "the batch of indices [16, 17]". */
void hr_source_name(hr_source *source, const hr_task *task, int64_t position, hr_bytes *text);

#endif
