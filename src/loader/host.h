/* What a host language, such as Python, needs of a loader beyond the public header. A host brings
 * its own pool and source, and takes jobs from the iterator instead of batches. */
#ifndef HR_LOADER_HOST_H
#define HR_LOADER_HOST_H

#include "loader/iter.h"
#include "order/order.h"

/* As hr_loader_iter, on the given pool.
 * pool: borrowed; the iterator takes its own reference. */
hr_status hr_loader_iter_on(hr_loader *loader, hr_pool *pool, const hr_iter_options *options,
                            hr_iter **out, hr_error *err);

/* Begins the next epoch without an iterator, for a host that fetches the rows itself.
 * out: on HR_OK returned owned. */
hr_status hr_loader_plan(hr_loader *loader, hr_plan **out, hr_error *err);

/* Replaces the order of a loader that has not been used yet.
 * order: taken, even on failure. */
hr_status hr_loader_set_order(hr_loader *loader, hr_order *order, hr_error *err);

/* Brings the loader's position up to date, as each function that uses the position does first. */
hr_status hr_loader_count_delivered(hr_loader *loader, hr_error *err);

/* Decides where the next iterator begins, and gives its epoch and seed. */
hr_status hr_loader_decide_start(hr_loader *loader, int64_t *epoch, uint64_t *seed, hr_error *err);

/* As hr_loader_save_state, but gives the state at which the next iterator would begin. */
hr_status hr_loader_save_next_state(hr_loader *loader, const char **state, hr_error *err);

/* As hr_loader_load_state, but the state's seed replaces the loader's. */
hr_status hr_loader_load_state_and_seed(hr_loader *loader, const char *state, hr_error *err);

/* As hr_loader_stats, for the statistics of the host's pools. */
void hr_stats_from(hr_statistics *statistics, hr_stats *stats);

#endif
