/* Putting the entries of a row in the order of their scores. */
#ifndef HR_FIELDS_RANKING_H
#define HR_FIELDS_RANKING_H

#include <stddef.h>
#include <stdint.h>

enum {
    HR_MAX_RANKED = (1 << 28) - 1,
};

/* Writes the indices of the scores that are not NaN to `order`, by falling score, and by rising
 * index where scores are equal. Returns how many it wrote, which is at most `wanted`.
 * count: at most HR_MAX_RANKED. Both `order` and `spare` need room for that many indices. */
size_t hr_rank(const double *scores, size_t count, size_t wanted, uint32_t *order, uint32_t *spare);

#endif
