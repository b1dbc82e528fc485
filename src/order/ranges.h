/* A list of positions, stored in an hr_bytes as ranges of consecutive positions. */
#ifndef HR_ORDER_RANGES_H
#define HR_ORDER_RANGES_H

#include "base/bytes.h"

#include <stdint.h>

typedef struct hr_position_range {
    int64_t first;
    int64_t count;
    int64_t before; /* how many positions the list has before this range */
} hr_position_range;

static inline const hr_position_range *hr_ranges_begin(const hr_bytes *list) {
    return (const hr_position_range *)list->data;
}

static inline size_t hr_ranges_size(const hr_bytes *list) {
    return list->size / sizeof(hr_position_range);
}

int64_t hr_ranges_total(const hr_bytes *list);

hr_status hr_ranges_add(hr_bytes *list, int64_t first, int64_t count, hr_error *err);

/* Appends `count` positions of `from`, starting at index `offset`, and adds `shift` to each. */
hr_status hr_ranges_copy(hr_bytes *list, const hr_bytes *from, int64_t offset, int64_t count,
                         int64_t shift, hr_error *err);

/* Writes `count` positions of the list, starting at index `offset`, to `positions`. */
void hr_ranges_read(const hr_bytes *list, int64_t offset, int64_t count, int64_t *positions);

#endif
