/* The bytes of one try, from which a target draws its choices. */
#ifndef TESTS_FUZZ_INPUT_H
#define TESTS_FUZZ_INPUT_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static const uint8_t *input;
static size_t left;

/* Below `choices`, and 0 once the bytes have run out. */
static inline int draw(size_t choices) {
    if (left == 0) return 0;
    left--;
    return (int)(*input++ % choices);
}

static inline void require(bool holds, const char *complaint) {
    if (holds) return;
    fprintf(stderr, "%s\n", complaint);
    abort();
}

#endif
