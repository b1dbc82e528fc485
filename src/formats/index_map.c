#include "formats/index_map.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SMALL_TABLE = 1 << 20,
    MOST_GAP = 16, /* on average, in a larger one */
};

hr_status hr_index_map_make(hr_index_map *map, const int64_t *numbers, int32_t count,
                            hr_error *err) {
    *map = (hr_index_map){.span = numbers ? 0 : (uint64_t)count};
    int64_t least = INT64_MAX;
    int64_t most = -1;
    for (int32_t i = 0; numbers && i < count; i++) {
        if (numbers[i] >= 0 && numbers[i] < least) least = numbers[i];
        if (numbers[i] > most) most = numbers[i];
    }
    if (most < 0) return HR_OK;
    *map = (hr_index_map){.least = least, .span = (uint64_t)(most - least) + 1};
    if (map->span <= SMALL_TABLE || map->span / MOST_GAP <= (uint64_t)count) {
        map->table = malloc(map->span * sizeof *map->table);
        if (!map->table) return hr_fail_memory(err, "a selection");
        memset(map->table, -1, map->span * sizeof *map->table);
    }
    for (int32_t i = 0; i < count; i++) {
        if (numbers[i] < 0) continue;
        hr_value key = {(const char *)&numbers[i], sizeof *numbers};
        if (!map->table)
            HR_TRY(hr_vocabulary_add(&map->distant, key, i, err));
        else if (map->table[numbers[i] - least] < 0)
            map->table[numbers[i] - least] = i;
        if (hr_index_of(map, numbers[i]) != i)
            return hr_fail(err, HR_INVALID, "%" PRId64 " is selected twice", numbers[i]);
    }
    return HR_OK;
}

void hr_index_map_free(hr_index_map *map) {
    free(map->table);
    hr_vocabulary_free(&map->distant);
}
