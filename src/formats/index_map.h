/* The index of each number in a list of them, such as the chosen rows of a matrix. */
#ifndef HR_FORMATS_INDEX_MAP_H
#define HR_FORMATS_INDEX_MAP_H

#include "fields/vocabulary.h"

/* A zeroed one can be freed. */
typedef struct hr_index_map {
    int64_t least;
    uint64_t span;
    /* With neither of these, each number is its own index. */
    int32_t *table;        /* by number - least */
    hr_vocabulary distant; /* if the numbers lie far apart */
} hr_index_map;

/* numbers: must be distinct; negative ones are ignored. NULL means 0, 1, 2 and so on.
 * On failure `map` is half built. */
hr_status hr_index_map_make(hr_index_map *map, const int64_t *numbers, int32_t count,
                            hr_error *err);

/* -1 if it is not in the list. */
static inline int32_t hr_index_of(const hr_index_map *map, int64_t number) {
    uint64_t distance = (uint64_t)number - (uint64_t)map->least;
    if (distance >= map->span) return -1;
    if (map->table) return map->table[distance];
    if (map->distant.count == 0) return (int32_t)distance;
    const int64_t *found =
        hr_vocabulary_find(&map->distant, (hr_value){(const char *)&number, sizeof number});
    return found ? (int32_t)*found : -1;
}

void hr_index_map_free(hr_index_map *map);

#endif
