#include "pool/lock_record.h"

#include <stddef.h>

hr_held_lock *hr_lock_record_entry(hr_lock_record *record, uint64_t id) {
    hr_held_lock *unused = NULL;
    for (hr_held_lock *lock = record->locks; lock < record->locks + HR_MAX_HELD_LOCKS; lock++) {
        if (lock->id == id) return lock;
        bool is_better = !unused || (unused->kept && !lock->kept);
        if (is_better && lock->held <= 0 && !lock->changing) unused = lock;
    }
    if (!unused) return NULL;
    unused->id = id;
    unused->kept = 0;
    record->is_used = true;
    return unused;
}

void hr_lock_record_end_task(hr_lock_record *record) {
    for (hr_held_lock *lock = record->locks; lock < record->locks + HR_MAX_HELD_LOCKS; lock++)
        if (lock->held > 0 && lock->may_be_token) lock->kept += atomic_exchange(&lock->held, 0);
}

void hr_lock_record_clear(hr_lock_record *record) {
    record->remote = 0;
    if (!atomic_exchange(&record->is_used, false)) return;
    for (hr_held_lock *lock = record->locks; lock < record->locks + HR_MAX_HELD_LOCKS; lock++) {
        lock->id = 0;
        lock->held = lock->changing = 0;
        lock->kept = 0;
    }
}

bool hr_lock_record_holds_any(const hr_lock_record *record) {
    for (int i = 0; record->is_used && i < HR_MAX_HELD_LOCKS; i++)
        if (record->locks[i].held > 0) return true;
    return record->remote > 0;
}

bool hr_lock_record_holds(const hr_lock_record *record, uint64_t id) {
    for (int i = 0; record->is_used && i < HR_MAX_HELD_LOCKS; i++)
        if (record->locks[i].id == id && record->locks[i].held > 0) return true;
    return false;
}
