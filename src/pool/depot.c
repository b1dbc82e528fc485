#include "pool/depot.h"

#include "os/fork.h"

#include <stdlib.h>

hr_status hr_depot_new(hr_depot **out, hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a loader");
    **out = (hr_depot){.refs = 1, .rack_lineage = hr_os_lineage()};
    hr_status status = hr_ledger_new(&(*out)->ledger, err);
    if (status == HR_OK) return HR_OK;
    free(*out);
    *out = NULL;
    return status;
}

static hr_rack *swap_rack(hr_depot *depot, hr_rack *rack) {
    uint64_t lineage = hr_os_lineage();
    bool inherited = atomic_exchange(&depot->rack_lineage, lineage) != lineage;
    hr_rack *before = atomic_exchange(&depot->rack, rack);
    return inherited ? NULL : before; /* its slabs stayed with the parent */
}

hr_status hr_depot_take_rack(hr_depot *depot, int window, bool shared, hr_rack **out,
                             hr_error *err) {
    *out = swap_rack(depot, NULL);
    if (*out && (*out)->window == window && (*out)->shared == shared) {
        hr_rack_rest(*out);
        return HR_OK;
    }
    hr_rack_free(*out);
    return hr_rack_new(window, shared, hr_ledger_meter(depot->ledger), out, err);
}

void hr_depot_leave_rack(hr_depot *depot, hr_rack *rack) {
    if (rack) hr_rack_rest(rack);
    hr_rack_free(swap_rack(depot, rack));
}

hr_depot *hr_depot_retain(hr_depot *depot) {
    hr_refs_add(&depot->refs);
    return depot;
}

void hr_depot_release(hr_depot *depot) {
    if (!depot || !hr_refs_drop(&depot->refs)) return;
    hr_depot_leave_rack(depot, NULL);
    hr_ledger_release(depot->ledger);
    free(depot);
}
