/* The task table: where the consumer posts tasks and workers claim them.
 *
 * With worker processes it is in shared memory. It has no lock, because a worker may die at any
 * instruction. Instead, a slot's whole state is one word. The consumer changes it from FREE to
 * POSTED, a worker to CLAIMED and then DONE, and the consumer back to FREE. Slot i uses the slab in
 * slot i of the slab pool.
 *
 * Before one side sleeps, it sets a flag and then checks the slots again. The other side changes a
 * slot and then checks the flag. All these accesses are sequentially consistent, so at least one
 * side sees the other's write, and no wake-up is lost. */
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
    uint64_t stamp; /* increases each time a task is posted */
    hr_task_state state;
    int worker; /* the worker that it is posted for, or that claimed it */
} hr_slot_state;

typedef struct hr_task_slot {
    _Atomic uint64_t word;    /* a packed hr_slot_state */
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

/* What a worker process reports about its own wait, when it gets the launcher's wait_signal. */
enum {
    HR_WAIT_FOR_LOST_THREAD = 1, /* evidence of a deadlock, but no proof: the wait may time out */
    HR_WAIT_ENDLESS = 2,         /* a round of its loop was the same as the one before */
};

/* The state of one worker that the consumer can read. */
// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): `position` has its own cache line
typedef struct hr_worker_status {
    _Alignas(64) _Atomic int64_t position;
    _Alignas(64) _Atomic hr_worker_phase phase;
    atomic_bool asleep;
    atomic_bool in_validation; /* it may take only tasks that are posted for it alone */
    hr_identity identity;
    uint64_t recovery_data[HR_RECOVERY_WORDS];
    hr_error error;         /* why it stopped working, if it failed */
    atomic_int wait_report; /* HR_WAIT_ bits, which the consumer clears */
    hr_lock_record locks;
    hr_signal_probe probe;
} hr_worker_status;

enum {
    HR_AWAIT_NOTHING = -2,
    HR_AWAIT_ANY = -1,
};

typedef struct hr_task_table {
    int n_workers;
    int n_slots;
    bool may_skip;
    atomic_bool stop;
    _Alignas(64) _Atomic uint64_t last_stamp;
    atomic_int awaited;          /* the slot that the sleeping consumer waits for */
    hr_worker_status statuses[]; /* followed by the slots */
} hr_task_table;

/* A message from the consumer to a worker. In the other direction, a zero byte wakes the consumer,
 * and any other bytes are text, such as a stack trace. */
typedef struct hr_message {
    enum {
        HR_MESSAGE_WAKE,
        HR_MESSAGE_TASK_TABLE, /* with its descriptor; `number` is the worker's */
        HR_MESSAGE_SLAB,       /* with its descriptor; `number` is its slot */
    } kind;
    int number;
    uint64_t serial;
} hr_message;

hr_status hr_task_table_create(hr_region *memory, int n_workers, int n_slots, bool shared,
                               hr_error *err);

static inline hr_task_slot *hr_task_table_slot(hr_task_table *tasks, int slot) {
    return (hr_task_slot *)(tasks->statuses + tasks->n_workers) + slot;
}

hr_slot_state hr_task_table_read(hr_task_table *tasks, int slot);
void hr_task_table_write(hr_task_table *tasks, int slot, hr_slot_state slot_state);

/* Changes a slot's state if it still equals `seen`. Returns whether it did. */
bool hr_task_table_replace(hr_task_table *tasks, int slot, hr_slot_state seen, hr_task_state state,
                           int worker);

void hr_task_table_post(hr_task_table *tasks, int slot, int worker);

/* The slot of the oldest task that the worker may take, or -1. */
int hr_task_table_find(hr_task_table *tasks, int worker, hr_slot_state *slot_state);

/* The slot that the worker has claimed, or -1. */
int hr_task_table_claim_of(hr_task_table *tasks, int worker);

#endif
