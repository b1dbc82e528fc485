/* The place of each number in a list of them, such as the chosen rows of a matrix. */
#ifndef HR_FORMATS_PLACES_H
#define HR_FORMATS_PLACES_H

#include "fields/vocabulary.h"

/* A zeroed one can be freed. */
typedef struct hr_places {
    int64_t least;
    uint64_t span;
    /* With neither of these, each number is its own place. */
    int32_t *table;        /* by number - least */
    hr_vocabulary distant; /* if the numbers lie far apart */
} hr_places;

/* numbers: each once, but for negative ones, which are passed over. NULL means 0, 1, 2 and so on.
 * On failure `places` is half built. */
hr_status hr_places_make(hr_places *places, const int64_t *numbers, int32_t count, hr_error *err);

/* -1 if it is not in the list. */
static inline int32_t hr_place_of(const hr_places *places, int64_t number) {
    uint64_t distance = (uint64_t)number - (uint64_t)places->least;
    if (distance >= places->span) return -1;
    if (places->table) return places->table[distance];
    if (places->distant.count == 0) return (int32_t)distance;
    const int64_t *found =
        hr_vocabulary_find(&places->distant, (hr_value){(const char *)&number, sizeof number});
    return found ? (int32_t)*found : -1;
}

void hr_places_free(hr_places *places);

#endif
