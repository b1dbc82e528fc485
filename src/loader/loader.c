/* The loader: its options, a schedule, and what lasts between epochs. */
#include "base/options.h"
#include "loader/advice.h"
#include "loader/host.h"
#include "loader/schedule.h"

#include <stdlib.h>
#include <string.h>

enum {
    KNOWN_FLAGS = 2 * HR_ROLLOVER - 1,
    DEFAULT_PREFETCH = 2,
    DEFAULT_RETRIES = 2,
    DEFAULT_STALL_MS = 60000,
    LARGEST_STATS = 4096,
};

struct hr_loader {
    hr_refs refs;
    hr_loader_options options;
    hr_source *source;
    hr_resources *resources;
    hr_pool *pool; /* if the workers persist */
    hr_schedule schedule;
};

static hr_status complete(hr_loader_options *options, hr_error *err) {
    if (!options->prefetch) options->prefetch = DEFAULT_PREFETCH;
    if (!options->retries) options->retries = DEFAULT_RETRIES;
    if (options->retries == HR_NO_RETRIES) options->retries = 0;
    if (!options->stall_ms) options->stall_ms = DEFAULT_STALL_MS;
    if (options->flags & ~(uint32_t)KNOWN_FLAGS)
        return hr_fail(err, HR_INVALID, "flags has a bit that headrace %s does not know",
                       hr_version());
    HR_TRY(hr_check_range("workers", options->workers, 0, HR_MAX_WORKERS, err));
    int most_prefetch = HR_MAX_IN_FLIGHT / (options->workers ? options->workers : 1);
    HR_TRY(hr_check_range("prefetch", options->prefetch, 1, most_prefetch, err));
    HR_TRY(hr_check_range("retries", options->retries, 0, INT32_MAX - 1, err));
    return hr_check_range("stall_ms", options->stall_ms, 1, INT64_MAX, err);
}

hr_status hr_loader_new(hr_source *source, const hr_loader_options *options, hr_loader **out,
                        hr_error *err) {
    if (out) *out = NULL;
    if (!source || !out) return hr_fail(err, HR_INVALID, "hr_loader_new needs source and out");
    hr_loader_options ours;
    HR_TRY(hr_options_read(&ours, sizeof ours, options, "hr_loader_options", err));
    HR_TRY(complete(&ours, err));
    if (source->ops->load && ours.workers && !(ours.flags & HR_THREADS))
        return hr_fail(err, HR_INVALID,
                       "a lazy table needs HR_THREADS or no workers, because forked workers cannot "
                       "share the chunks that they read");
    hr_loader *loader = malloc(sizeof *loader);
    if (!loader) return hr_fail_memory(err, "a loader");
    *loader = (hr_loader){.refs = 1, .options = ours, .source = hr_source_retain(source)};
    hr_status status = hr_schedule_init(&loader->schedule, source, &ours, err);
    if (status == HR_OK) status = hr_resources_new(&loader->resources, err);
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
    HR_TRY(hr_pool_new(loader->source, loader->resources, &settings, out, err));
    if (settings.persistent) loader->pool = hr_pool_retain(*out);
    return HR_OK;
}

hr_status hr_loader_plan(hr_loader *loader, hr_plan **out, hr_error *err) {
    return hr_schedule_open(&loader->schedule, out, err);
}

hr_status hr_loader_iter_on(hr_loader *loader, hr_pool *pool, const hr_iter_options *options,
                            hr_iter **out, hr_error *err) {
    hr_plan *plan;
    HR_TRY(hr_loader_plan(loader, &plan, err));
    hr_status status = hr_iter_new(pool, plan, options, out, err);
    /* Otherwise the next attempt would skip this epoch, and lose a loaded state. */
    if (status != HR_OK) hr_schedule_forget_plan(&loader->schedule);
    return status;
}

hr_status hr_loader_iter(hr_loader *loader, hr_iter **out, hr_error *err) {
    if (out) *out = NULL;
    if (!loader || !out) return hr_fail(err, HR_INVALID, "hr_loader_iter needs loader and out");
    const hr_loader_options *options = &loader->options;
    hr_iter_options settings = {
        .listener = {.on_event = options->on_event, .context = options->event_context},
        .lazy_source = loader->source->ops->load ? loader->source : NULL,
        .ordered = !(options->flags & HR_UNORDERED),
    };
    hr_pool *pool;
    HR_TRY(get_pool(loader, &pool, err));
    hr_status status = hr_loader_iter_on(loader, pool, &settings, out, err);
    hr_pool_release(pool, false);
    return status;
}

hr_status hr_loader_set_order(hr_loader *loader, hr_order *order, hr_error *err) {
    hr_schedule *schedule = &loader->schedule;
    hr_order_release(schedule->loaded.order);
    schedule->loaded.order = order;
    return hr_cursor_assign(&schedule->start, &schedule->loaded, err);
}

hr_status hr_loader_count_delivered(hr_loader *loader, hr_error *err) {
    const char *state;
    return hr_schedule_save(&loader->schedule, &state, err);
}

hr_status hr_loader_decide_start(hr_loader *loader, int64_t *epoch, uint64_t *seed, hr_error *err) {
    HR_TRY(hr_schedule_decide_start(&loader->schedule, err));
    *epoch = loader->schedule.start.epoch;
    *seed = loader->schedule.start.seed;
    return HR_OK;
}

hr_status hr_loader_set_epoch(hr_loader *loader, int64_t epoch, hr_error *err) {
    if (!loader) return hr_fail(err, HR_INVALID, "hr_loader_set_epoch needs loader");
    return hr_schedule_set_epoch(&loader->schedule, epoch, err);
}

hr_status hr_loader_length(hr_loader *loader, int64_t *batches, hr_error *err) {
    if (!loader || !batches)
        return hr_fail(err, HR_INVALID, "hr_loader_length needs loader and batches");
    return hr_schedule_length(&loader->schedule, batches, err);
}

hr_status hr_loader_save_state(hr_loader *loader, const char **state, hr_error *err) {
    if (state) *state = NULL;
    if (!loader || !state)
        return hr_fail(err, HR_INVALID, "hr_loader_save_state needs loader and state");
    if (loader->options.flags & HR_UNORDERED)
        return hr_fail(err, HR_INVALID,
                       "under HR_UNORDERED there is no state: a count would not say which batches "
                       "have been delivered");
    return hr_schedule_save(&loader->schedule, state, err);
}

hr_status hr_loader_load_state(hr_loader *loader, const char *state, hr_error *err) {
    if (!loader || !state)
        return hr_fail(err, HR_INVALID, "hr_loader_load_state needs loader and state");
    return hr_schedule_load(&loader->schedule, state, false, err);
}

hr_status hr_loader_source_rows(hr_loader *loader, int64_t *rows, size_t n_sources, hr_error *err) {
    const hr_mixture *mixture = loader ? loader->source->mixture : NULL;
    if (!mixture || !rows || n_sources != mixture->n_sources)
        return hr_fail(err, HR_INVALID,
                       "hr_loader_source_rows needs the loader of a mixture, and room for each of "
                       "its sources");
    return hr_schedule_source_rows(&loader->schedule, rows, err);
}

hr_status hr_loader_save_next_state(hr_loader *loader, const char **state, hr_error *err) {
    return hr_schedule_save_next(&loader->schedule, state, err);
}

hr_status hr_loader_load_state_and_seed(hr_loader *loader, const char *state, hr_error *err) {
    return hr_schedule_load(&loader->schedule, state, true, err);
}

void hr_stats_from(hr_statistics *statistics, hr_stats *stats) {
    hr_advise(stats, hr_statistics_read(statistics, stats));
}

/* Fills a struct that starts with its size, for a program that may know another version of it. */
static hr_status give(void *theirs, const void *ours, const char *type, hr_error *err) {
    size_t room = *(size_t *)theirs;
    size_t size = *(const size_t *)ours;
    if (room < sizeof room || room > LARGEST_STATS)
        return hr_fail(err, HR_INVALID, "struct_size is %zu; set it to sizeof(%s)", room, type);
    memset(theirs, 0, room);
    memcpy(theirs, ours, size < room ? size : room);
    *(size_t *)theirs = room;
    return HR_OK;
}

hr_status hr_loader_stats(hr_loader *loader, hr_stats *stats, hr_error *err) {
    if (!loader || !stats)
        return hr_fail(err, HR_INVALID, "hr_loader_stats needs loader and stats");
    hr_stats ours;
    hr_stats_from(loader->resources->statistics, &ours);
    return give(stats, &ours, "hr_stats", err);
}

hr_status hr_loader_worker_stats(hr_loader *loader, int32_t worker, hr_worker_stats *stats,
                                 hr_error *err) {
    if (!loader || !stats)
        return hr_fail(err, HR_INVALID, "hr_loader_worker_stats needs loader and stats");
    hr_worker_stats ours;
    if (!hr_statistics_read_worker(loader->resources->statistics, worker, &ours))
        return hr_fail(err, HR_INVALID, "the loader has had no worker %d", (int)worker);
    return give(stats, &ours, "hr_worker_stats", err);
}

hr_loader *hr_loader_retain(hr_loader *loader) {
    hr_refs_add(&loader->refs);
    return loader;
}

void hr_loader_release(hr_loader *loader) {
    if (!loader || !hr_refs_drop(&loader->refs)) return;
    hr_pool_release(loader->pool, false);
    hr_resources_release(loader->resources);
    hr_schedule_free(&loader->schedule);
    hr_source_release(loader->source);
    free(loader);
}
