/* A radix sort of all 64 bits would take six passes, and a comparison sort mispredicts every other
 * branch. But a row has only thousands of scores, so some 18 leading bits tell nearly all of them
 * apart. An item is those bits above the score's index. Two passes sort the items, and then the few
 * that share their leading bits are put right by their whole scores. */
#include "fields/ranking.h"

#include "base/by_size.h"
#include "base/cpu.h"

#include <math.h>
#include <string.h>

enum {
    MOST_DIGIT_BITS = 10,
    LEFT_OUT = INT32_MAX, /* the key of NaN */
};

typedef struct item_layout {
    unsigned index_bits;
    unsigned digit_bits; /* two digits follow the index */
} item_layout;

static unsigned bit_width(uint32_t number) {
    return number ? 32 - (unsigned)__builtin_clz(number) : 0;
}

/* It never falls as the score falls. */
static inline int32_t key_of(double score) {
    float rounded = (float)score;
    int32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    int32_t magnitude = bits & INT32_MAX;
    int32_t is_negative = -(bits < 0);
    int32_t is_nan = -(magnitude > 0x7f800000);
    return (((magnitude ^ ~is_negative) - ~is_negative) & ~is_nan) | (LEFT_OUT & is_nan);
}

/* The item of a NaN has the highest leading bits, which no other has. Returns the number of others.
 * Compilers vectorise these loops. */
HR_ALWAYS_INLINE size_t make_items(const double *scores, uint32_t count, item_layout layout,
                                   int32_t *restrict keys, uint32_t *restrict items) {
    for (size_t i = 0; i < count; i++) keys[i] = key_of(scores[i]);
    int32_t least = INT32_MAX;
    int32_t most = INT32_MIN;
    uint32_t left_out = 0;
    for (size_t i = 0; i < count; i++) {
        int32_t wrapped = (int32_t)((uint32_t)keys[i] + 1); /* LEFT_OUT becomes the least */
        least = keys[i] < least ? keys[i] : least;
        most = wrapped > most ? wrapped : most;
        left_out += keys[i] == LEFT_OUT;
    }
    uint32_t highest = (1U << 2 * layout.digit_bits) - 1;
    uint64_t range = (uint32_t)most - (uint32_t)least;
    unsigned shift = 0;
    while (range >> shift >= highest) shift++;
    for (uint32_t i = 0; i < count; i++) {
        uint32_t leading = ((uint32_t)keys[i] - (uint32_t)least) >> shift;
        items[i] = (keys[i] == LEFT_OUT ? highest : leading) << layout.index_bits | i;
    }
    return count - left_out;
}

#ifdef __x86_64__
HR_AVX2 static size_t make_items_avx2(const double *scores, uint32_t count, item_layout layout,
                                      int32_t *keys, uint32_t *items) {
    return make_items(scores, count, layout, keys, items);
}
#endif

static size_t make_items_fast(const double *scores, uint32_t count, item_layout layout,
                              int32_t *keys, uint32_t *items) {
#ifdef __x86_64__
    if (hr_cpu_has_avx2()) return make_items_avx2(scores, count, layout, keys, items);
#endif
    return make_items(scores, count, layout, keys, items);
}

/* Drops most of the items that are not among the least `wanted`. Returns how many are left. */
static size_t select_least(uint32_t *items, size_t count, size_t wanted, item_layout layout) {
    uint32_t counts[1 << MOST_DIGIT_BITS] = {0};
    unsigned shift = layout.index_bits + layout.digit_bits;
    for (size_t i = 0; i < count; i++) counts[items[i] >> shift]++;
    uint32_t end = 0;
    for (size_t enough = 0; enough < wanted; end++) enough += counts[end];
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t item = items[kept] = items[i];
        kept += item >> shift < end;
    }
    return kept;
}

/* Each digit's items go forward from its start, and backward from its end. Most counts in a cell
 * are equal, and with one position for a digit each item would wait for the one before. */
typedef struct digit_places {
    uint32_t starts[1 << MOST_DIGIT_BITS];
    uint32_t ends[1 << MOST_DIGIT_BITS];
} digit_places;

static void scatter(uint32_t *restrict to, const uint32_t *restrict from, size_t count,
                    digit_places *restrict places, unsigned shift, uint32_t mask) {
    for (size_t i = 0; i < count / 2; i++) {
        uint32_t front = from[i];
        uint32_t back = from[count - 1 - i];
        to[places->starts[front >> shift & mask]++] = front;
        to[--places->ends[back >> shift & mask]] = back;
    }
    if (count % 2) to[places->starts[from[count / 2] >> shift & mask]] = from[count / 2];
}

static void sort_items(uint32_t *items, uint32_t *spare, size_t count, item_layout layout) {
    digit_places low;
    digit_places high;
    uint32_t mask = (1U << layout.digit_bits) - 1;
    uint32_t *counters[] = {low.starts, low.ends, high.starts, high.ends};
    for (size_t i = 0; i < 4; i++) memset(counters[i], 0, sizeof(uint32_t) << layout.digit_bits);
    unsigned shift = layout.index_bits + layout.digit_bits;
    for (size_t i = 0; i + 1 < count; i += 2) {
        low.starts[items[i] >> layout.index_bits & mask]++;
        high.starts[items[i] >> shift]++;
        low.ends[items[i + 1] >> layout.index_bits & mask]++;
        high.ends[items[i + 1] >> shift]++;
    }
    if (count % 2) {
        low.starts[items[count - 1] >> layout.index_bits & mask]++;
        high.starts[items[count - 1] >> shift]++;
    }
    for (uint32_t digit = 0, low_end = 0, high_end = 0; digit <= mask; digit++) {
        uint32_t low_count = low.starts[digit] + low.ends[digit];
        uint32_t high_count = high.starts[digit] + high.ends[digit];
        low.starts[digit] = low_end;
        high.starts[digit] = high_end;
        low.ends[digit] = low_end += low_count;
        high.ends[digit] = high_end += high_count;
    }
    scatter(spare, items, count, &low, layout.index_bits, mask);
    scatter(items, spare, count, &high, shift, mask);
}

/* By whole scores. mask: an item's index bits. */
static void merge_sort(uint32_t *items, uint32_t *spare, size_t count, const double *scores,
                       uint32_t mask) {
    size_t half = count / 2;
    if (half > 1) merge_sort(items, spare, half, scores, mask);
    if (count - half > 1) merge_sort(items + half, spare, count - half, scores, mask);
    for (size_t i = 0; i < half; i++) spare[i] = items[i];
    for (size_t left = 0, right = half; left < half;) {
        size_t to = left + right - half;
        if (right < count && scores[items[right] & mask] > scores[spare[left] & mask])
            items[to] = items[right++];
        else
            items[to] = spare[left++];
    }
}

static void sort_close_scores(uint32_t *items, uint32_t *spare, size_t count, const double *scores,
                              uint32_t mask) {
    double last = INFINITY;
    for (size_t i = 0; i < count; i++) {
        double score = scores[items[i] & mask];
        if (score > last) {
            size_t start = i - 1;
            while (start > 0 && (items[start - 1] ^ items[i]) <= mask) start--;
            while (i + 1 < count && (items[i + 1] ^ items[i]) <= mask) i++;
            merge_sort(items + start, spare, i + 1 - start, scores, mask);
        }
        last = score;
    }
}

size_t hr_rank(const double *scores, size_t count, size_t wanted, uint32_t *order,
               uint32_t *spare) {
    item_layout layout = {bit_width((uint32_t)count), bit_width((uint32_t)count / 16) + 2};
    if (layout.digit_bits > MOST_DIGIT_BITS) layout.digit_bits = MOST_DIGIT_BITS;
    if (2 * layout.digit_bits > 32 - layout.index_bits)
        layout.digit_bits = (32 - layout.index_bits) / 2;
    size_t scored = make_items_fast(scores, (uint32_t)count, layout, (int32_t *)spare, order);
    if (wanted > scored) wanted = scored;
    if (count / 2 > wanted) count = select_least(order, count, wanted, layout);
    sort_items(order, spare, count, layout);
    uint32_t mask = (1U << layout.index_bits) - 1;
    sort_close_scores(order, spare, count < scored ? count : scored, scores, mask);
    for (size_t i = 0; i < wanted; i++) order[i] &= mask;
    return wanted;
}
