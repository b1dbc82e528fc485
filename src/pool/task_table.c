#include "pool/task_table.h"

enum {
    STATE_BITS = 2,
    WORKER_BITS = 12,
};

static uint64_t pack(hr_slot_state slot_state) {
    return (slot_state.stamp << WORKER_BITS | (uint64_t)(slot_state.worker + 1)) << STATE_BITS |
           slot_state.state;
}

hr_status hr_task_table_create(hr_region *memory, int n_workers, int n_slots, bool shared,
                               hr_error *err) {
    size_t size = sizeof(hr_task_table) + (size_t)n_workers * sizeof(hr_worker_status) +
                  (size_t)n_slots * sizeof(hr_task_slot);
    HR_TRY(hr_region_create(memory, size, shared, err));
    hr_task_table *tasks = (hr_task_table *)memory->base;
    tasks->n_workers = n_workers;
    tasks->n_slots = n_slots;
    tasks->awaited = HR_AWAIT_NOTHING;
    return HR_OK;
}

hr_slot_state hr_task_table_read(hr_task_table *tasks, int slot) {
    uint64_t word = hr_task_table_slot(tasks, slot)->word;
    return (hr_slot_state){
        .stamp = word >> (WORKER_BITS + STATE_BITS),
        .state = (hr_task_state)(word % (1U << STATE_BITS)),
        .worker = (int)((word >> STATE_BITS) % (1U << WORKER_BITS)) - 1,
    };
}

void hr_task_table_write(hr_task_table *tasks, int slot, hr_slot_state slot_state) {
    hr_task_table_slot(tasks, slot)->word = pack(slot_state);
}

bool hr_task_table_replace(hr_task_table *tasks, int slot, hr_slot_state seen, hr_task_state state,
                           int worker) {
    uint64_t expected = pack(seen);
    return atomic_compare_exchange_strong(&hr_task_table_slot(tasks, slot)->word, &expected,
                                          pack((hr_slot_state){seen.stamp, state, worker}));
}

void hr_task_table_post(hr_task_table *tasks, int slot, int worker) {
    uint64_t stamp = tasks->last_stamp + 1;
    hr_task_table_write(tasks, slot, (hr_slot_state){stamp, HR_POSTED, worker});
    tasks->last_stamp = stamp;
}

int hr_task_table_find(hr_task_table *tasks, int worker, hr_slot_state *slot_state) {
    /* Ignore tasks that are posted during the scan: it could miss an older one and see a newer. */
    uint64_t newest = tasks->last_stamp;
    bool takes_any = !tasks->statuses[worker].in_validation;
    int found = -1;
    for (int slot = 0; slot < tasks->n_slots; slot++) {
        hr_slot_state seen = hr_task_table_read(tasks, slot);
        if (seen.state != HR_POSTED || seen.stamp > newest) continue;
        if (seen.worker != worker && !(seen.worker == HR_ANY_WORKER && takes_any)) continue;
        newest = seen.stamp;
        *slot_state = seen;
        found = slot;
    }
    return found;
}

int hr_task_table_claim_of(hr_task_table *tasks, int worker) {
    for (int slot = 0; slot < tasks->n_slots; slot++) {
        hr_slot_state seen = hr_task_table_read(tasks, slot);
        if (seen.state == HR_CLAIMED && seen.worker == worker) return slot;
    }
    return -1;
}
