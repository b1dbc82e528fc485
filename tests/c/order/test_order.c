#include "support.h"

#include "order/permutation.h"

#include <stdlib.h>

static int64_t at(const hr_permutation *permutation, int64_t position) {
    hr_permutation_apply(permutation, &position, 1);
    return position;
}

static void every_element_comes_once(void **state) {
    (void)state;
    for (int64_t count = 1; count < 70000; count += count < 600 ? 1 : count / 3) {
        hr_permutation permutation;
        hr_permutation_init(&permutation, count, (uint64_t)count);
        bool *seen = test_calloc((size_t)count, sizeof *seen);
        for (int64_t i = 0; i < count; i++) {
            int64_t element = at(&permutation, i);
            assert_in_range(element, 0, count - 1);
            assert_false(seen[element]);
            seen[element] = true;
        }
        test_free(seen);
    }
}

static void any_position_of_a_vast_count_is_at_hand(void **state) {
    (void)state;
    hr_permutation permutation;
    hr_permutation_init(&permutation, INT64_MAX, 1);
    assert_in_range(at(&permutation, INT64_MAX - 1), 0, INT64_MAX - 1);
    assert_int_not_equal(at(&permutation, 0), at(&permutation, 1));
}

static void elements_and_their_gaps_are_even_across_keys(void **state) {
    (void)state;
    const int64_t sizes[] = {3, 5, 17, 256, 257, 511, 513, 1025};
    for (size_t s = 0; s < sizeof sizes / sizeof *sizes; s++) {
        int64_t count = sizes[s];
        int draws = 40000;
        int *firsts = test_calloc((size_t)count, sizeof *firsts);
        int *gaps = test_calloc((size_t)count, sizeof *gaps);
        for (int key = 0; key < draws; key++) {
            hr_permutation permutation;
            hr_permutation_init(&permutation, count, (uint64_t)key);
            firsts[at(&permutation, 0)]++;
            gaps[(at(&permutation, 1) - at(&permutation, 0) + count) % count]++;
        }
        expect_even(firsts, count);
        expect_even(gaps + 1, count - 1);
        test_free(firsts);
        test_free(gaps);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_element_comes_once),
        cmocka_unit_test(any_position_of_a_vast_count_is_at_hand),
        cmocka_unit_test(elements_and_their_gaps_are_even_across_keys),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
