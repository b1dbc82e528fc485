/* A mixture: one source that draws rows from several others, in fixed proportions.
 *
 * A position counts the rows that all ranks have had since the start of epoch 0. The source of each
 * position depends only on the names and the weights. In any range of positions that have the same
 * weights, each source's number of rows is within 4 of its exact share.
 *
 * Each source has its own order, and begins a new pass only when it has given every row. Each step
 * of all ranks covers consecutive positions, and each epoch continues where the last one stopped.
 */
#ifndef HEADRACE_MIXTURE_H
#define HEADRACE_MIXTURE_H

#include <headrace/loader.h>
#include <headrace/source.h>
#include <headrace/status.h>

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    HR_MAX_SOURCES = 1 << 16,
    HR_MAX_SOURCE_NAME = 1024, /* bytes */
    HR_MAX_WEIGHTS = 1 << 24,  /* n_sources times n_phases */
};

typedef struct hr_mixture_source {
    size_t struct_size;
    const char *name; /* UTF-8. It identifies the source in a state, and seeds its order */
    hr_source *source;

    /* Optional, and only used with HR_SHUFFLE: blocks and a default window for this source, as in
     * hr_loader_options. A lazy table has both by itself. If more than 8 sources have default
     * windows, those shrink, so that together they take the memory of 8. */
    const int64_t *block_starts;
    int64_t n_blocks;
    int64_t window_rows;
} hr_mixture_source;

/* Everything that the members point to is copied. */
typedef struct hr_mixture_options {
    size_t struct_size;
    const hr_mixture_source *const *sources;
    size_t n_sources;

    /* For each phase, one weight for each source. They are finite and not negative, and only their
     * ratios matter. By default each source's weight is its number of rows. */
    const double *weights;

    /* A schedule: the first position of each phase, rising from 0. By default there is one. */
    const int64_t *phase_starts;
    size_t n_phases;

    int64_t rows; /* in an epoch; by default, those of all sources together */
} hr_mixture_options;

/* Makes a mixture. Its batches have the columns of the first source, and then "source": the index
 * of each row's source, as an int64. Its row numbers count through the sources in turn.
 *
 * The sources' batches must have the same columns and types, in any order. Padded lists become as
 * long as the longest of any source. Categories that hr_source_from_table has found must be the
 * same in all sources. If fields give the categories, it is for you to make them agree.
 *
 * A loader's `weights`, `lengths` and `block_starts` must not be set. Its other options for the
 * shuffle apply to each source. HR_DROP_LAST leaves out no row: the next epoch begins with them.
 * No row is repeated either: if a rank would have none in the last step, the epoch is longer.
 * A state may be loaded with other weights, phases, sources and lengths of an epoch. Each source
 * that has the same name then continues with its next row.
 *
 * options: the mixture takes its own reference to each source. None may be a mixture.
 * out:     on HR_OK returned owned; otherwise NULL.
 * Returns HR_DATA, naming the source and the column, if the sources conflict. */
HR_API HR_NODISCARD hr_status hr_source_from_mixture(const hr_mixture_options *options,
                                                     hr_source **out, hr_error *err);

/* Gives the number of rows that each source has given to all ranks together, up to the position
 * that hr_loader_save_state would save. Divided by the source's length, that is its passes.
 * loader: one thread at a time.
 * rows:   has room for n_sources numbers, which must be the mixture's number of sources. */
HR_API HR_NODISCARD hr_status hr_loader_source_rows(hr_loader *loader, int64_t *rows,
                                                    size_t n_sources, hr_error *err);

#ifdef __cplusplus
}
#endif
#endif
