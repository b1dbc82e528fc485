/* The board: where the consumer posts tasks and workers claim them.
 *
 * Between processes it is shared memory. It has no lock, since a worker may die at any instruction:
 * a slot's whole state is one word, which goes FREE, POSTED (by the consumer), CLAIMED, DONE (by a
 * worker), FREE. Slot i goes with place i of the rack.
 *
 * Each side announces that it will sleep and then looks again, while the other changes a slot and
 * then looks for the announcement. All of that is sequentially consistent, so one of them sees the
 * other, and no wake-up is lost. */
#ifndef HR_POOL_BOARD_H
#define HR_POOL_BOARD_H

#include "os/signal_probe.h"
#include "pool/lock_record.h"
#include "pool/source.h"

typedef enum hr_slot_state {
    HR_FREE,
    HR_POSTED,
    HR_CLAIMED,
    HR_DONE,
} hr_slot_state;

typedef struct hr_ticket {
    uint64_t stamp; /* rises with each posting */
    hr_slot_state state;
    int worker; /* for whom it is posted, or who claimed it */
} hr_ticket;

typedef struct hr_slot {
    _Atomic uint64_t ticket;
    _Atomic uint64_t serial;  /* of its slab */
    hr_slab *_Atomic address; /* of its slab, for workers in the consumer's process */
} hr_slot;

typedef enum hr_phase {
    HR_STARTING,
    HR_OPENING,
    HR_READY,
    HR_CLOSING,
    HR_GONE, /* a thread that is about to return */
} hr_phase;

/* What a worker process says of its own wait, when the launcher's wait_signal asks. */
enum {
    HR_WAIT_FOR_LOST_THREAD = 1, /* evidence, but no proof: it may give up and go on */
    HR_WAIT_ENDLESS = 2,         /* a round of its loop was the same as the one before */
};

/* What one worker shows of itself. */
typedef struct hr_desk {
    _Alignas(64) _Atomic int64_t position;
    _Alignas(64) _Atomic hr_phase phase;
    atomic_bool asleep;
    atomic_bool on_probation; /* it may take only what is posted for it by name */
    hr_identity identity;
    uint64_t memo[HR_MEMO_WORDS];
    hr_error error;         /* why it gave up, if it did */
    atomic_int wait_report; /* HR_WAIT_ bits, which the consumer clears */
    hr_lock_record locks;
    hr_signal_probe probe;
} hr_desk;

enum {
    HR_AWAIT_NOTHING = -2,
    HR_AWAIT_ANY = -1,
};

typedef struct hr_board {
    int n_desks;
    int n_slots;
    bool may_skip;
    atomic_bool stop;
    _Alignas(64) _Atomic uint64_t last_stamp;
    atomic_int awaited; /* the slot for which the consumer sleeps */
    hr_desk desks[];    /* followed by the slots */
} hr_board;

/* From the consumer to a worker. The other way, a zero byte wakes the consumer, and any other bytes
 * are text: a stack, say. */
typedef struct hr_mail {
    enum {
        HR_MAIL_WAKE,
        HR_MAIL_BOARD, /* with its descriptor; `number` is the worker's */
        HR_MAIL_SLAB,  /* with its descriptor; `number` is its slot */
    } kind;
    int number;
    uint64_t serial;
} hr_mail;

hr_status hr_board_create(hr_region *memory, int n_desks, int n_slots, bool shared, hr_error *err);

static inline hr_slot *hr_board_slot(hr_board *board, int slot) {
    return (hr_slot *)(board->desks + board->n_desks) + slot;
}

hr_ticket hr_board_read(hr_board *board, int slot);
void hr_board_write(hr_board *board, int slot, hr_ticket ticket);

/* Changes a ticket, unless another has changed it since it was read. */
bool hr_board_replace(hr_board *board, int slot, hr_ticket seen, hr_slot_state state, int worker);

void hr_board_post(hr_board *board, int slot, int worker);

/* The slot of the oldest task that the worker may take, or -1. */
int hr_board_find(hr_board *board, int worker, hr_ticket *ticket);

/* The slot that the worker has claimed, or -1. */
int hr_board_claim_of(hr_board *board, int worker);

#endif
