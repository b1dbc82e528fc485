#include "batch/slab.h"

#include "os/fork.h"

#include <stdlib.h>

enum {
    MANY_DETACHED = 16384, /* a quarter of Linux's usual limit on mappings */
};

static _Atomic uint64_t last_serial;
static atomic_long detached;

hr_meter *hr_meter_new(void) {
    hr_meter *meter = malloc(sizeof *meter);
    if (meter) *meter = (hr_meter){.refs = 1};
    return meter;
}

void hr_meter_release(hr_meter *meter) {
    if (meter && hr_refs_drop(&meter->refs)) free(meter);
}

static hr_status wrap(hr_region memory, uint64_t serial, hr_slab **out, hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) {
        hr_region_close(&memory);
        return hr_fail_memory(err, "a slab");
    }
    **out =
        (hr_slab){.refs = 1, .memory = memory, .serial = serial, .fork_depth = hr_os_fork_depth()};
    return HR_OK;
}

hr_status hr_slab_new(size_t size, bool shared, hr_slab **out, hr_error *err) {
    *out = NULL;
    hr_region memory;
    HR_TRY(hr_region_create(&memory, size, shared, err));
    return wrap(memory, ++last_serial, out, err);
}

hr_status hr_slab_map(int fd, uint64_t serial, hr_slab **out, hr_error *err) {
    *out = NULL;
    hr_region memory;
    HR_TRY(hr_region_attach(&memory, fd, err));
    HR_TRY(wrap(memory, serial, out, err));
    (*out)->is_in_worker = true;
    return HR_OK;
}

hr_status hr_slab_lend(hr_slab *slab, hr_error *err) {
    if (slab->lent || slab->is_in_worker) return HR_OK;
    slab->lent_at = hr_os_forks();
    HR_TRY(hr_region_inherit(&slab->memory, true, err));
    slab->lent = true;
    return HR_OK;
}

static void leave_meter(hr_slab *slab) {
    if (slab->meter) slab->meter->bytes -= (int64_t)slab->metered;
    hr_meter_release(slab->meter);
    slab->meter = NULL;
    slab->metered = 0;
}

void hr_slab_update_meter(hr_slab *slab, hr_meter *meter) {
    if (slab->meter != meter) leave_meter(slab);
    if (!meter || slab->metered == slab->memory.size) return;
    if (!slab->meter) hr_refs_add(&meter->refs);
    slab->meter = meter;
    int64_t growth = (int64_t)slab->memory.size - (int64_t)slab->metered;
    int64_t bytes = atomic_fetch_add(&meter->bytes, growth) + growth;
    slab->metered = slab->memory.size;
    int64_t peak = meter->peak;
    while (peak < bytes && !atomic_compare_exchange_weak(&meter->peak, &peak, bytes)) continue;
}

bool hr_slab_is_idle(const hr_slab *slab) {
    return atomic_load_explicit(&slab->refs, memory_order_acquire) == 1;
}

bool hr_slab_reclaim(hr_slab *slab) {
    if (slab->forked) return false;
    if (slab->lent && hr_region_inherit(&slab->memory, false, NULL) != HR_OK) return false;
    slab->lent = false;
    return true;
}

static void destroy(hr_slab *slab) {
    if (slab->fork_depth != hr_os_fork_depth()) {
        /* The fork closed the descriptor, and unmapped the memory unless it was lent. */
        slab->memory.fd = -1;
        if (!slab->lent) slab->memory.base = NULL;
    } else if (!slab->is_in_worker && !slab->forked) {
        hr_region_discard(&slab->memory); /* idle workers still map it */
    }
    if (slab->is_detached) detached--;
    leave_meter(slab);
    hr_region_close(&slab->memory);
    free(slab);
}

void hr_slab_detach(hr_slab *slab) {
    if (slab->used && !hr_slab_is_idle(slab)) {
        /* Until it is lent, another thread may be about to lend all of it. */
        hr_region_finalize(&slab->memory, slab->lent ? slab->used : slab->memory.size);
        hr_slab_update_meter(slab, slab->meter);
    }
    slab->is_detached = true;
    detached++;
    if (hr_refs_drop(&slab->refs)) destroy(slab);
}

bool hr_slabs_are_scarce(void) {
    return detached >= MANY_DETACHED;
}

hr_slab *hr_slab_retain(hr_slab *slab) {
    hr_refs_add(&slab->refs);
    return slab;
}

void hr_slab_release(hr_slab *slab) {
    if (!slab) return;
    /* A child has its own copy of private memory, but sees our writes to shared memory. */
    if (slab->lent && slab->memory.shared && slab->lent_at != hr_os_forks()) slab->forked = true;
    if (hr_refs_drop(&slab->refs)) destroy(slab);
}
