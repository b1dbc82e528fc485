#include "pool/task_table.h"

enum {
    STATE_BITS = 2,
    WORKER_BITS = 12,
};

static uint64_t pack(hr_slot_state slot_state) {
    return (slot_state.stamp << WORKER_BITS | (uint64_t)(slot_state.worker + 1)) << STATE_BITS |
           slot_state.state;
}

hr_status hr_task_table_create(hr_region *memory, int n_worker_statuses, int n_slots, bool shared,
                               hr_error *err) {
    size_t size = sizeof(hr_task_table) + (size_t)n_worker_statuses * sizeof(hr_worker_status) +
                  (size_t)n_slots * sizeof(hr_task_slot);
    HR_TRY(hr_region_create(memory, size, shared, err));
    hr_task_table *task_table = (hr_task_table *)memory->base;
    task_table->n_worker_statuses = n_worker_statuses;
    task_table->n_slots = n_slots;
    task_table->awaited = HR_AWAIT_NOTHING;
    return HR_OK;
}

hr_slot_state hr_task_table_read(hr_task_table *task_table, int slot) {
    uint64_t word = hr_task_table_slot(task_table, slot)->slot_state;
    return (hr_slot_state){
        .stamp = word >> (WORKER_BITS + STATE_BITS),
        .state = (hr_task_state)(word % (1U << STATE_BITS)),
        .worker = (int)((word >> STATE_BITS) % (1U << WORKER_BITS)) - 1,
    };
}

void hr_task_table_write(hr_task_table *task_table, int slot, hr_slot_state slot_state) {
    hr_task_table_slot(task_table, slot)->slot_state = pack(slot_state);
}

bool hr_task_table_replace(hr_task_table *task_table, int slot, hr_slot_state seen,
                           hr_task_state state, int worker) {
    uint64_t expected = pack(seen);
    return atomic_compare_exchange_strong(&hr_task_table_slot(task_table, slot)->slot_state,
                                          &expected,
                                          pack((hr_slot_state){seen.stamp, state, worker}));
}

void hr_task_table_post(hr_task_table *task_table, int slot, int worker) {
    uint64_t stamp = task_table->last_stamp + 1;
    hr_task_table_write(task_table, slot, (hr_slot_state){stamp, HR_POSTED, worker});
    task_table->last_stamp = stamp;
}

int hr_task_table_find(hr_task_table *task_table, int worker, hr_slot_state *slot_state) {
    /* Of two tasks that are posted during the scan, it could miss the first and see the second. */
    uint64_t newest = task_table->last_stamp;
    bool takes_any = !task_table->worker_statuses[worker].in_validation;
    int found = -1;
    for (int slot = 0; slot < task_table->n_slots; slot++) {
        hr_slot_state seen = hr_task_table_read(task_table, slot);
        if (seen.state != HR_POSTED || seen.stamp > newest) continue;
        if (seen.worker != worker && !(seen.worker == HR_ANY_WORKER && takes_any)) continue;
        newest = seen.stamp;
        *slot_state = seen;
        found = slot;
    }
    return found;
}

int hr_task_table_claim_of(hr_task_table *task_table, int worker) {
    for (int slot = 0; slot < task_table->n_slots; slot++) {
        hr_slot_state seen = hr_task_table_read(task_table, slot);
        if (seen.state == HR_CLAIMED && seen.worker == worker) return slot;
    }
    return -1;
}
