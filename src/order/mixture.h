/* The sources of a mixture, and their weights in each phase. It is immutable. */
#ifndef HR_ORDER_MIXTURE_H
#define HR_ORDER_MIXTURE_H

#include <headrace/mixture.h>

#include "base/bytes.h"
#include "base/refs.h"
#include "order/interleaving.h"

typedef struct hr_mixed_source {
    char *name;
    uint64_t key; /* a digest of the name, from which its seeds are derived */
    int64_t rows;
    int64_t first_row;     /* among the mixture's row numbers */
    double largest_share;  /* in any phase */
    hr_bytes block_starts; /* as given, like the next */
    int64_t window_rows;
} hr_mixed_source;

typedef struct hr_phase {
    int64_t start;
    int64_t digest; /* of the names and weights of the sources that it draws from */
    hr_interleaving interleaving;
} hr_phase;

typedef struct hr_mixture {
    hr_refs refs;
    int64_t epoch_rows;
    size_t n_sources;
    hr_mixed_source *sources;
    size_t *by_name; /* their indices, sorted by name */
    size_t n_phases;
    hr_phase *phases;
} hr_mixture;

/* Checks the options, and uses `given` in place of their sources.
 * given: has been read with hr_options_read, and has a name for each source.
 * rows:  of each source.
 * out:   on HR_OK returned owned; otherwise NULL. */
hr_status hr_mixture_new(const hr_mixture_options *options, const hr_mixture_source *given,
                         const int64_t *rows, hr_mixture **out, hr_error *err);

uint64_t hr_mixture_name_key(const char *name);

/* The index of the source that has this row number. */
size_t hr_mixture_source_of(const hr_mixture *mixture, int64_t row);

hr_mixture *hr_mixture_retain(hr_mixture *mixture); /* accepts NULL */
void hr_mixture_release(hr_mixture *mixture);       /* accepts NULL */

/* A tally finds the source of any position from `since` on, and how many rows that source has given
 * before. It only moves forward. A zeroed one can be freed. */
typedef struct hr_tally {
    const hr_mixture *mixture; /* borrowed */
    size_t phase;
    int64_t since;  /* the position from which that phase's interleaving counts */
    int64_t *given; /* by each source before `since` */
} hr_tally;

/* from: the tally to copy, or NULL for the mixture's start. */
hr_status hr_tally_init(hr_tally *tally, const hr_mixture *mixture, const hr_tally *from,
                        hr_error *err);

/* Makes the tally continue from a position at which the sources have given tally->given rows. If
 * the weights there have this digest, their interleaving goes on counting from `since`, so that
 * nothing changes. Otherwise it starts at the position. */
void hr_tally_resume(hr_tally *tally, int64_t position, int64_t digest, int64_t since);

/* Returns the source of the position, and sets `given`. */
size_t hr_tally_find(hr_tally *tally, int64_t position, int64_t *given);

/* Writes how many rows each source has given before the position. */
void hr_tally_count(hr_tally *tally, int64_t position, int64_t *given);

void hr_tally_free(hr_tally *tally);

#endif
