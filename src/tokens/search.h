/* Finding the document, or the file, that has a token. */
#ifndef HR_TOKENS_SEARCH_H
#define HR_TOKENS_SEARCH_H

#include "base/by_size.h"

#include <stdint.h>

/* The last of `count` parts that starts at or before the position, which must be below `total`.
 *
 * It interpolates at first. That touches a few pages of a mapped index, where bisection would touch
 * dozens. If the starts are not sorted, the result is some part. */
HR_ALWAYS_INLINE int64_t hr_search(int64_t (*start_of)(const void *parts, int64_t part),
                                   const void *parts, int64_t count, int64_t total,
                                   int64_t position) {
    enum {
        MOST_GUESSES = 16,
    };
    int64_t low = 0;
    int64_t high = count;
    int64_t low_start = 0;
    int64_t high_start = total;
    for (int guesses = 0; high - low > 1; guesses++) {
        double share = 0.5;
        if (guesses < MOST_GUESSES)
            share = ((double)(position - low_start) + 0.5) / (double)(high_start - low_start);
        int64_t middle = low + (int64_t)(share * (double)(high - low));
        if (middle <= low) middle = low + 1;
        if (middle >= high) middle = high - 1;
        int64_t start = start_of(parts, middle);
        if (start <= position) {
            low = middle;
            low_start = start < 0 ? 0 : start;
        } else {
            high = middle;
            high_start = start;
        }
    }
    return low;
}

static inline int64_t hr_start_in_array(const void *starts, int64_t part) {
    return ((const int64_t *)starts)[part];
}

/* starts: those of `count` parts, and then the total. */
static inline int64_t hr_search_array(const int64_t *starts, int64_t count, int64_t position) {
    return hr_search(hr_start_in_array, starts, count, starts[count], position);
}

#endif
