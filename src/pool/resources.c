#include "pool/resources.h"

#include "os/buffer_cache.h"
#include "os/fork.h"

#include <stdlib.h>

hr_status hr_resources_new(hr_resources **out, hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a loader");
    **out = (hr_resources){.refs = 1, .slab_pool_fork_depth = hr_os_fork_depth()};
    hr_status status = hr_statistics_new(&(*out)->statistics, err);
    if (status == HR_OK) return HR_OK;
    free(*out);
    *out = NULL;
    return status;
}

static hr_slab_pool *swap_slab_pool(hr_resources *resources, hr_slab_pool *slab_pool) {
    uint64_t fork_depth = hr_os_fork_depth();
    bool inherited = atomic_exchange(&resources->slab_pool_fork_depth, fork_depth) != fork_depth;
    hr_slab_pool *before = atomic_exchange(&resources->slab_pool, slab_pool);
    return inherited ? NULL : before; /* its slabs stayed with the parent */
}

hr_status hr_resources_take_slab_pool(hr_resources *resources, int max_in_flight, bool shared,
                                      hr_slab_pool **out, hr_error *err) {
    *out = swap_slab_pool(resources, NULL);
    if (*out && (*out)->max_in_flight == max_in_flight && (*out)->shared == shared) return HR_OK;
    hr_slab_pool_free(*out);
    return hr_slab_pool_new(max_in_flight, shared, hr_statistics_meter(resources->statistics),
                            resources, out, err);
}

void hr_resources_store_slab_pool(hr_resources *resources, hr_slab_pool *slab_pool) {
    if (slab_pool) hr_slab_pool_trim(slab_pool);
    hr_slab_pool_free(swap_slab_pool(resources, slab_pool));
}

void hr_resources_keep_buffers(hr_resources *resources) {
    if (!atomic_exchange(&resources->keeps_buffers, true)) hr_buffer_cache_begin();
}

void hr_resources_free_memory(hr_resources *resources) {
    hr_resources_store_slab_pool(resources, NULL);
    hr_idle_free(resources);
    if (atomic_exchange(&resources->keeps_buffers, false)) hr_buffer_cache_end();
}

hr_resources *hr_resources_retain(hr_resources *resources) {
    hr_refs_add(&resources->refs);
    return resources;
}

void hr_resources_release(hr_resources *resources) {
    if (!resources || !hr_refs_drop(&resources->refs)) return;
    hr_resources_free_memory(resources);
    hr_statistics_release(resources->statistics);
    free(resources);
}
