#include "formats/places.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SMALL_TABLE = 1 << 20,
    MOST_GAP = 16, /* on average, in a larger one */
};

hr_status hr_places_make(hr_places *places, const int64_t *numbers, int32_t count, hr_error *err) {
    *places = (hr_places){.span = numbers ? 0 : (uint64_t)count};
    int64_t least = INT64_MAX;
    int64_t most = -1;
    for (int32_t i = 0; numbers && i < count; i++) {
        if (numbers[i] >= 0 && numbers[i] < least) least = numbers[i];
        if (numbers[i] > most) most = numbers[i];
    }
    if (most < 0) return HR_OK;
    *places = (hr_places){.least = least, .span = (uint64_t)(most - least) + 1};
    if (places->span <= SMALL_TABLE || places->span / MOST_GAP <= (uint64_t)count) {
        places->table = malloc(places->span * sizeof *places->table);
        if (!places->table) return hr_fail_memory(err, "a selection");
        memset(places->table, -1, places->span * sizeof *places->table);
    }
    for (int32_t i = 0; i < count; i++) {
        if (numbers[i] < 0) continue;
        hr_value key = {(const char *)&numbers[i], sizeof *numbers};
        if (!places->table)
            HR_TRY(hr_vocabulary_add(&places->distant, key, i, err));
        else if (places->table[numbers[i] - least] < 0)
            places->table[numbers[i] - least] = i;
        if (hr_place_of(places, numbers[i]) != i)
            return hr_fail(err, HR_INVALID, "%" PRId64 " is selected twice", numbers[i]);
    }
    return HR_OK;
}

void hr_places_free(hr_places *places) {
    free(places->table);
    hr_vocabulary_free(&places->distant);
}
