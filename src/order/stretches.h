/* A list of positions, kept in an hr_bytes as the stretches of consecutive ones. */
#ifndef HR_ORDER_STRETCHES_H
#define HR_ORDER_STRETCHES_H

#include "base/bytes.h"

#include <stdint.h>

typedef struct hr_stretch {
    int64_t first;
    int64_t count;
    int64_t before; /* how many positions the list has before this stretch */
} hr_stretch;

static inline const hr_stretch *hr_stretches_begin(const hr_bytes *list) {
    return (const hr_stretch *)list->data;
}

static inline size_t hr_stretches_size(const hr_bytes *list) {
    return list->size / sizeof(hr_stretch);
}

int64_t hr_stretches_total(const hr_bytes *list);

hr_status hr_stretches_add(hr_bytes *list, int64_t first, int64_t count, hr_error *err);

/* Adds `count` of another list's positions, from its `offset` on, and `shift` to each. */
hr_status hr_stretches_copy(hr_bytes *list, const hr_bytes *from, int64_t offset, int64_t count,
                            int64_t shift, hr_error *err);

/* Writes out `count` of the list's positions, from its `offset` on. */
void hr_stretches_read(const hr_bytes *list, int64_t offset, int64_t count, int64_t *positions);

#endif
