/* A radix sort of all 64 bits would take six passes, and a comparison sort mispredicts every other
 * branch. But a row has only thousands of keys, so their leading bits tell nearly all of them
 * apart. Two passes sort by those bits, and then the few keys that share them are put right. */
#include "fields/ranking.h"

enum {
    MOST_DIGIT_BITS = 10,
    FEW = 24, /* keys, for which an insertion sort is faster */
};

/* Maps the range of some keys to the numbers of a few bits, in order. */
typedef struct leading_bits {
    uint64_t least;
    unsigned shift;
} leading_bits;

static inline uint32_t lead(leading_bits range, uint64_t key) {
    return (uint32_t)((key - range.least) >> range.shift);
}

static unsigned bit_width(uint64_t number) {
    return number ? 64 - (unsigned)__builtin_clzll(number) : 0;
}

static leading_bits find_range(const uint64_t *keys, const uint32_t *order, size_t count,
                               unsigned bits) {
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t key = keys[order[i]];
        least = key < least ? key : least;
        most = key > most ? key : most;
    }
    unsigned width = bit_width(most - least);
    return (leading_bits){least, width > bits ? width - bits : 0};
}

static void sort_few(const uint64_t *keys, uint32_t *order, size_t count) {
    for (size_t i = 1; i < count; i++) {
        uint32_t moved = order[i];
        size_t to = i;
        for (; to > 0 && keys[order[to - 1]] > keys[moved]; to--) order[to] = order[to - 1];
        order[to] = moved;
    }
}

static void sort_by_leading_bits(const uint64_t *keys, uint32_t *order, uint32_t *spare,
                                 size_t count, leading_bits range, unsigned digit_bits) {
    uint32_t low[1 << MOST_DIGIT_BITS];
    uint32_t high[1 << MOST_DIGIT_BITS];
    uint32_t last = (1U << digit_bits) - 1;
    memset(low, 0, sizeof *low << digit_bits);
    memset(high, 0, sizeof *high << digit_bits);
    for (size_t i = 0; i < count; i++) {
        uint32_t digits = lead(range, keys[order[i]]);
        low[digits & last]++;
        high[digits >> digit_bits]++;
    }
    for (uint32_t digit = 0, low_start = 0, high_start = 0; digit <= last; digit++) {
        uint32_t low_count = low[digit];
        uint32_t high_count = high[digit];
        low[digit] = low_start;
        high[digit] = high_start;
        low_start += low_count;
        high_start += high_count;
    }
    for (size_t i = 0; i < count; i++) spare[low[lead(range, keys[order[i]]) & last]++] = order[i];
    range.shift += digit_bits;
    for (size_t i = 0; i < count; i++) order[high[lead(range, keys[spare[i]])]++] = spare[i];
}

/* Each call narrows the range by at least 8 bits, so it recurses at most 8 deep. */
static void sort(const uint64_t *keys, uint32_t *order, uint32_t *spare, size_t count) {
    if (count <= FEW) {
        sort_few(keys, order, count);
        return;
    }
    unsigned digit_bits = bit_width(count / 8) + 2;
    if (digit_bits > MOST_DIGIT_BITS) digit_bits = MOST_DIGIT_BITS;
    leading_bits range = find_range(keys, order, count, 2 * digit_bits);
    sort_by_leading_bits(keys, order, spare, count, range, digit_bits);
    for (size_t i = 1; i < count; i++) {
        if (keys[order[i - 1]] <= keys[order[i]]) continue;
        uint32_t shared = lead(range, keys[order[i]]);
        size_t start = i - 1;
        while (start > 0 && lead(range, keys[order[start - 1]]) == shared) start--;
        while (i + 1 < count && lead(range, keys[order[i + 1]]) == shared) i++;
        sort(keys, order + start, spare, i + 1 - start);
    }
}

/* Drops most of the keys that are not among the least `wanted`. Returns how many are left. */
static size_t select_least(const uint64_t *keys, uint32_t *order, size_t count, size_t wanted) {
    uint32_t counts[1 << MOST_DIGIT_BITS] = {0};
    leading_bits range = find_range(keys, order, count, MOST_DIGIT_BITS);
    for (size_t i = 0; i < count; i++) counts[lead(range, keys[order[i]])]++;
    uint32_t end = 0;
    for (size_t enough = 0; enough < wanted; end++) enough += counts[end];
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t index = order[kept] = order[i];
        kept += lead(range, keys[index]) < end;
    }
    return kept;
}

void hr_rank(const uint64_t *keys, uint32_t *order, uint32_t *spare, size_t count, size_t wanted) {
    if (count / 2 > wanted) count = select_least(keys, order, count, wanted);
    sort(keys, order, spare, count);
}
