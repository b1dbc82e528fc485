/* The task table: where the consumer posts tasks and workers claim them.
 *
 * Between processes it is shared memory. It has no lock, since a worker may die at any instruction:
 * a slot's whole state is one word, which goes FREE, POSTED (by the consumer), CLAIMED, DONE (by a
 * worker), FREE. Slot i goes with place i of the slab pool.
 *
 * Each side announces that it will sleep and then looks again, while the other changes a slot and
 * then looks for the announcement. All of that is sequentially consistent, so one of them sees the
 * other, and no wake-up is lost. */
#ifndef HR_POOL_TASK_TABLE_H
#define HR_POOL_TASK_TABLE_H

#include "os/signal_probe.h"
#include "pool/lock_record.h"
#include "pool/source.h"

typedef enum hr_task_state {
    HR_FREE,
    HR_POSTED,
    HR_CLAIMED,
    HR_DONE,
} hr_task_state;

typedef struct hr_slot_state {
    uint64_t stamp; /* rises with each posting */
    hr_task_state state;
    int worker; /* for whom it is posted, or who claimed it */
} hr_slot_state;

typedef struct hr_task_slot {
    _Atomic uint64_t slot_state;
    _Atomic uint64_t serial;  /* of its slab */
    hr_slab *_Atomic address; /* of its slab, for workers in the consumer's process */
} hr_task_slot;

typedef enum hr_worker_phase {
    HR_STARTING,
    HR_OPENING,
    HR_READY,
    HR_CLOSING,
    HR_GONE, /* a thread that is about to return */
} hr_worker_phase;

/* What a worker process says of its own wait, when the launcher's wait_signal asks. */
enum {
    HR_WAIT_FOR_LOST_THREAD = 1, /* evidence, but no proof: it may give up and go on */
    HR_WAIT_ENDLESS = 2,         /* a round of its loop was the same as the one before */
};

/* What one worker shows of itself. */
typedef struct hr_worker_status {
    _Alignas(64) _Atomic int64_t position;
    _Alignas(64) _Atomic hr_worker_phase phase;
    atomic_bool asleep;
    atomic_bool in_validation; /* it may take only what is posted for it by name */
    hr_identity identity;
    uint64_t memo[HR_MEMO_WORDS];
    hr_error error;         /* why it gave up, if it did */
    atomic_int wait_report; /* HR_WAIT_ bits, which the consumer clears */
    hr_lock_record locks;
    hr_signal_probe probe;
} hr_worker_status;

enum {
    HR_AWAIT_NOTHING = -2,
    HR_AWAIT_ANY = -1,
};

typedef struct hr_task_table {
    int n_worker_statuses;
    int n_slots;
    bool may_skip;
    atomic_bool stop;
    _Alignas(64) _Atomic uint64_t last_stamp;
    atomic_int awaited;                 /* the slot for which the consumer sleeps */
    hr_worker_status worker_statuses[]; /* followed by the slots */
} hr_task_table;

/* From the consumer to a worker. The other way, a zero byte wakes the consumer, and any other bytes
 * are text: a stack, say. */
typedef struct hr_message {
    enum {
        HR_MESSAGE_WAKE,
        HR_MESSAGE_TASK_TABLE, /* with its descriptor; `number` is the worker's */
        HR_MESSAGE_SLAB,       /* with its descriptor; `number` is its slot */
    } kind;
    int number;
    uint64_t serial;
} hr_message;

hr_status hr_task_table_create(hr_region *memory, int n_worker_statuses, int n_slots, bool shared,
                               hr_error *err);

static inline hr_task_slot *hr_task_table_slot(hr_task_table *task_table, int slot) {
    return (hr_task_slot *)(task_table->worker_statuses + task_table->n_worker_statuses) + slot;
}

hr_slot_state hr_task_table_read(hr_task_table *task_table, int slot);
void hr_task_table_write(hr_task_table *task_table, int slot, hr_slot_state slot_state);

/* Changes a slot state, unless another has changed it since it was read. */
bool hr_task_table_replace(hr_task_table *task_table, int slot, hr_slot_state seen,
                           hr_task_state state, int worker);

void hr_task_table_post(hr_task_table *task_table, int slot, int worker);

/* The slot of the oldest task that the worker may take, or -1. */
int hr_task_table_find(hr_task_table *task_table, int worker, hr_slot_state *slot_state);

/* The slot that the worker has claimed, or -1. */
int hr_task_table_claim_of(hr_task_table *task_table, int worker);

#endif
