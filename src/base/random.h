/* Counter-based random numbers: any element of a stream is computed without those before it.
 * Seeded orders are a stored format, so these functions must never change. */
#ifndef HR_BASE_RANDOM_H
#define HR_BASE_RANDOM_H

#include <stdint.h>

/* A bijection in which every input bit affects every output bit (SplitMix64's finaliser). */
static inline uint64_t hr_mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

/* Returns element `counter` of the stream `key`. The result can be the key of another stream. */
static inline uint64_t hr_random(uint64_t key, uint64_t counter) {
    return hr_mix(hr_mix(key) + (counter + 1) * 0x9e3779b97f4a7c15U);
}

#endif
