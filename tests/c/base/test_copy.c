#include "support.h"

#include "base/copy.h"
#include "base/random.h"

#include <string.h>

enum {
    ROOM = 1 << 16,
};

static char from[ROOM];
static char to[ROOM];
static char expected[ROOM];

static void fill(void) {
    for (size_t i = 0; i < ROOM; i++) from[i] = (char)hr_random(1, i);
    memset(to, 0, ROOM);
    memset(expected, 0, ROOM);
}

static void the_copier_for_large_batches_equals_memcpy(void **state) {
    (void)state;
    for (uint64_t i = 0; i < 300; i++) {
        fill();
        size_t size = hr_random(2, i) % 20000;
        size_t in = hr_random(3, i) % 130;
        size_t out = hr_random(4, i) % 130;
        memcpy(expected + out, from + in, size);
        hr_copier(SIZE_MAX)(to + out, from + in, size);
        assert_memory_equal(to, expected, ROOM);
    }
}

static void a_drainer_copies_and_leaves_zeros_behind(void **state) {
    (void)state;
    static char left[ROOM];
    for (uint64_t i = 0; i < 300; i++) {
        fill();
        size_t size = hr_random(5, i) % 5000;
        size_t in = hr_random(6, i) % 130;
        size_t out = hr_random(7, i) % 130;
        memcpy(expected + out, from + in, size);
        memcpy(left, from, ROOM);
        memset(left + in, 0, size);
        hr_drainer(i % 4 ? SIZE_MAX : 0)(to + out, from + in, size);
        assert_memory_equal(to, expected, ROOM);
        assert_memory_equal(from, left, ROOM);
    }
}

static char *copy_simply(char *out, const char *in, const hr_strided *array, int d) {
    if (d == array->ndim) return (char *)memcpy(out, in, array->item_size) + array->item_size;
    for (int64_t i = 0; i < array->shape[d]; i++)
        out = copy_simply(out, in + i * array->strides[d], array, d + 1);
    return out;
}

static hr_strided random_array(uint64_t key) {
    hr_strided array = {.data = from + ROOM / 2, .ndim = (int)(hr_random(key, 0) % 5)};
    array.item_size = (size_t)1 << hr_random(key, 1) % 5;
    int64_t dense = (int64_t)array.item_size;
    for (int d = array.ndim - 1; d >= 0; d--) {
        uint64_t draw = hr_random(key, 2 + (uint64_t)d);
        array.shape[d] = (int64_t)(draw % 5);
        int64_t odd = ((int64_t)(draw >> 8 & 63) - 32) * (int64_t)array.item_size;
        array.strides[d] = draw >> 20 & 1 ? dense : odd;
        dense *= array.shape[d];
    }
    return array;
}

static void any_strides_are_copied_in_row_major_order(void **state) {
    (void)state;
    for (uint64_t key = 0; key < 500; key++) {
        fill();
        hr_strided array = random_array(key);
        copy_simply(expected, array.data, &array, 0);
        hr_copy_strided(to, &array, hr_copier(0));
        assert_memory_equal(to, expected, ROOM);
    }
}

static void rows_are_gathered(void **state) {
    (void)state;
    for (uint64_t key = 0; key < 500; key++) {
        hr_strided array = random_array(key);
        if (array.ndim == 0 || array.shape[0] == 0) continue;
        fill();
        int64_t picked[40];
        char *out = expected;
        for (uint64_t i = 0; i < 40; i++) {
            picked[i] = (int64_t)(hr_random(key, 100 + i) % (uint64_t)array.shape[0]);
            out = copy_simply(out, array.data + picked[i] * array.strides[0], &array, 1);
        }
        hr_copy_rows(to, &array, picked, 40);
        assert_memory_equal(to, expected, ROOM);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_copier_for_large_batches_equals_memcpy),
        cmocka_unit_test(a_drainer_copies_and_leaves_zeros_behind),
        cmocka_unit_test(any_strides_are_copied_in_row_major_order),
        cmocka_unit_test(rows_are_gathered),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
