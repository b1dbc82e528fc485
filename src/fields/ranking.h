/* Putting the entries of a row in the order of their scores. */
#ifndef HR_FIELDS_RANKING_H
#define HR_FIELDS_RANKING_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* An integer that rises as the score falls. The score must not be NaN. */
static inline uint64_t hr_ranking_key(double score) {
    uint64_t bits;
    memcpy(&bits, &score, sizeof bits);
    return bits ^ ((bits >> 63) - 1) >> 1;
}

/* Sorts `order`, which holds `count` indices into the keys, by rising key. Equal keys keep their
 * order. Only the first `wanted` of the result are valid.
 * spare: room for `count` more indices. */
void hr_rank(const uint64_t *keys, uint32_t *order, uint32_t *spare, size_t count, size_t wanted);

#endif
