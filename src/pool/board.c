#include "pool/board.h"

enum {
    STATE_BITS = 2,
    WORKER_BITS = 12,
};

static uint64_t pack(hr_ticket ticket) {
    return (ticket.stamp << WORKER_BITS | (uint64_t)(ticket.worker + 1)) << STATE_BITS |
           ticket.state;
}

hr_status hr_board_create(hr_region *memory, int n_desks, int n_slots, bool shared, hr_error *err) {
    size_t size =
        sizeof(hr_board) + (size_t)n_desks * sizeof(hr_desk) + (size_t)n_slots * sizeof(hr_slot);
    HR_TRY(hr_region_create(memory, size, shared, err));
    hr_board *board = (hr_board *)memory->base;
    board->n_desks = n_desks;
    board->n_slots = n_slots;
    board->awaited = HR_AWAIT_NOTHING;
    return HR_OK;
}

hr_ticket hr_board_read(hr_board *board, int slot) {
    uint64_t word = hr_board_slot(board, slot)->ticket;
    return (hr_ticket){
        .stamp = word >> (WORKER_BITS + STATE_BITS),
        .state = (hr_slot_state)(word % (1U << STATE_BITS)),
        .worker = (int)((word >> STATE_BITS) % (1U << WORKER_BITS)) - 1,
    };
}

void hr_board_write(hr_board *board, int slot, hr_ticket ticket) {
    hr_board_slot(board, slot)->ticket = pack(ticket);
}

bool hr_board_replace(hr_board *board, int slot, hr_ticket seen, hr_slot_state state, int worker) {
    uint64_t expected = pack(seen);
    return atomic_compare_exchange_strong(&hr_board_slot(board, slot)->ticket, &expected,
                                          pack((hr_ticket){seen.stamp, state, worker}));
}

void hr_board_post(hr_board *board, int slot, int worker) {
    uint64_t stamp = board->last_stamp + 1;
    hr_board_write(board, slot, (hr_ticket){stamp, HR_POSTED, worker});
    board->last_stamp = stamp;
}

int hr_board_find(hr_board *board, int worker, hr_ticket *ticket) {
    /* Of two tasks that are posted during the scan, it could miss the first and see the second. */
    uint64_t newest = board->last_stamp;
    bool takes_any = !board->desks[worker].on_probation;
    int found = -1;
    for (int slot = 0; slot < board->n_slots; slot++) {
        hr_ticket seen = hr_board_read(board, slot);
        if (seen.state != HR_POSTED || seen.stamp > newest) continue;
        if (seen.worker != worker && !(seen.worker == HR_ANY_WORKER && takes_any)) continue;
        newest = seen.stamp;
        *ticket = seen;
        found = slot;
    }
    return found;
}

int hr_board_claim_of(hr_board *board, int worker) {
    for (int slot = 0; slot < board->n_slots; slot++) {
        hr_ticket seen = hr_board_read(board, slot);
        if (seen.state == HR_CLAIMED && seen.worker == worker) return slot;
    }
    return -1;
}
