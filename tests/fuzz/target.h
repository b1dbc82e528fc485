/* A target of tools/fuzz, which the ordinary tests run too. */
#ifndef TESTS_FUZZ_TARGET_H
#define TESTS_FUZZ_TARGET_H

#include <stddef.h>
#include <stdint.h>

/* Aborts if the library does wrong. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* How many batches all inputs have given, to show that they get that far. */
extern int64_t fuzzed_batches;

#endif
