/* The loader of the C interface: options, an epoch counter, and what lasts between epochs. */
#include "base/options.h"
#include "loader/iter.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    KNOWN_FLAGS = 2 * HR_SKIP_ERRORS - 1,
    DEFAULT_PREFETCH = 2,
    DEFAULT_RETRIES = 2,
    DEFAULT_STALL_MS = 60000,
};

struct hr_loader {
    hr_refs refs;
    hr_loader_options options;
    hr_source *source;
    hr_depot *depot;
    hr_pool *pool; /* if the workers persist */
    int64_t epoch;
};

static hr_status check_range(const char *name, int64_t value, int64_t least, int64_t most,
                             hr_error *err) {
    if (value >= least && value <= most) return HR_OK;
    return hr_fail(err, HR_INVALID, "%s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64,
                   name, value, least, most);
}

static hr_status complete(hr_loader_options *options, hr_error *err) {
    if (!options->batch_size) options->batch_size = 1;
    if (!options->prefetch) options->prefetch = DEFAULT_PREFETCH;
    if (!options->retries) options->retries = DEFAULT_RETRIES;
    if (options->retries == HR_NO_RETRIES) options->retries = 0;
    if (!options->stall_ms) options->stall_ms = DEFAULT_STALL_MS;
    if (options->flags & ~(uint32_t)KNOWN_FLAGS)
        return hr_fail(err, HR_INVALID, "flags has a bit that headrace %s does not know",
                       hr_version());
    HR_TRY(check_range("batch_size", options->batch_size, 1, INT32_MAX, err));
    HR_TRY(check_range("workers", options->workers, 0, HR_MAX_WORKERS, err));
    int most_prefetch = HR_MAX_IN_FLIGHT / (options->workers ? options->workers : 1);
    HR_TRY(check_range("prefetch", options->prefetch, 1, most_prefetch, err));
    HR_TRY(check_range("retries", options->retries, 0, INT32_MAX - 1, err));
    return check_range("stall_ms", options->stall_ms, 1, INT64_MAX, err);
}

hr_status hr_loader_new(hr_source *source, const hr_loader_options *options, hr_loader **out,
                        hr_error *err) {
    if (out) *out = NULL;
    if (!source || !out) return hr_fail(err, HR_INVALID, "hr_loader_new needs source and out");
    hr_loader_options ours;
    HR_TRY(hr_options_read(&ours, sizeof ours, options, "hr_loader_options", err));
    HR_TRY(complete(&ours, err));
    hr_loader *loader = malloc(sizeof *loader);
    if (!loader) return hr_fail_memory(err, "a loader");
    *loader = (hr_loader){.refs = 1, .options = ours, .source = hr_source_retain(source)};
    hr_status status = hr_depot_new(&loader->depot, err);
    if (status == HR_OK)
        *out = loader;
    else
        hr_loader_release(loader);
    return status;
}

static hr_status get_pool(hr_loader *loader, hr_pool **out, hr_error *err) {
    const hr_loader_options *options = &loader->options;
    if (loader->pool && !hr_pool_is_inherited(loader->pool)) {
        *out = hr_pool_retain(loader->pool);
        return HR_OK;
    }
    const hr_launcher *launcher =
        options->flags & HR_THREADS ? &hr_thread_launcher : &hr_fork_launcher;
    hr_pool_options settings = {
        .launcher = options->workers ? *launcher : hr_inline_launcher,
        .workers = options->workers,
        .prefetch = options->prefetch,
        .retries = options->retries,
        .stall_ms = options->stall_ms,
        .may_skip = options->flags & HR_SKIP_ERRORS,
        .persistent = options->flags & HR_PERSISTENT,
    };
    HR_TRY(hr_pool_new(loader->source, loader->depot, &settings, out, err));
    if (settings.persistent) loader->pool = hr_pool_retain(*out);
    return HR_OK;
}

hr_status hr_loader_iter(hr_loader *loader, hr_iter **out, hr_error *err) {
    if (out) *out = NULL;
    if (!loader || !out) return hr_fail(err, HR_INVALID, "hr_loader_iter needs loader and out");
    const hr_loader_options *options = &loader->options;
    hr_order_options order = {
        .rows = loader->source->rows,
        .batch_size = options->batch_size,
        .seed = options->seed,
        .shuffle = options->flags & HR_SHUFFLE,
        .drop_last = options->flags & HR_DROP_LAST,
    };
    hr_iter_options settings = {
        .listener = {.on_event = options->on_event, .context = options->event_context},
        .ordered = !(options->flags & HR_UNORDERED),
    };
    hr_pool *pool;
    HR_TRY(get_pool(loader, &pool, err));
    hr_plan *plan;
    hr_status status = hr_plan_order(&order, loader->epoch, &plan, err);
    if (status == HR_OK) status = hr_iter_new(pool, plan, &settings, out, err);
    if (status == HR_OK) loader->epoch++;
    hr_pool_release(pool, false);
    return status;
}

hr_loader *hr_loader_retain(hr_loader *loader) {
    hr_refs_add(&loader->refs);
    return loader;
}

void hr_loader_release(hr_loader *loader) {
    if (!loader || !hr_refs_drop(&loader->refs)) return;
    hr_pool_release(loader->pool, false);
    hr_depot_release(loader->depot);
    hr_source_release(loader->source);
    free(loader);
}
