/* A fuzz target, on seeded random inputs and on those that tools/fuzz has kept. */
#include "../fuzz/target.h"
#include "support.h"

#include "base/random.h"

#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef INPUTS
#define INPUTS 6000
#endif

enum {
    MOST_BYTES = 2048,
};

static void random_inputs_are_read_or_refused(void **state) {
    (void)state;
    uint8_t input[MOST_BYTES];
    for (uint64_t seed = 1; seed <= INPUTS; seed++) {
        for (size_t i = 0; i < sizeof input; i++) input[i] = (uint8_t)hr_mix(seed << 32 | i);
        LLVMFuzzerTestOneInput(input, sizeof input);
    }
    assert_true(fuzzed_batches > INPUTS);
}

static void past_findings_stay_fixed(void **state) {
    (void)state;
    glob_t found = {0};
    int result = glob(FINDINGS "/*", 0, NULL, &found);
    assert_true(result == 0 || result == GLOB_NOMATCH);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        uint8_t input[MOST_BYTES];
        int file = open(found.gl_pathv[i], O_RDONLY);
        if (file < 0) abort();
        size_t size = (size_t)read(file, input, sizeof input);
        assert_in_range(size, 0, sizeof input);
        close(file);
        LLVMFuzzerTestOneInput(input, size);
    }
    globfree(&found);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(random_inputs_are_read_or_refused),
        TEST(past_findings_stay_fixed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
