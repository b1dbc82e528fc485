/* Finding the row groups and columns in a Parquet footer. */
#include "../../fuzz/parquet_footer.h"
#include "faults.h"
#include "support.h"

#include "formats/parquet_footer.h"

#include <string.h>

static hr_status status_of(const uint8_t *footer, size_t size) {
    hr_parquet_index index = {0};
    hr_status status = hr_parquet_index_footer(footer, size, &index, NULL);
    hr_parquet_index_free(&index);
    return status;
}

static void the_groups_and_columns_are_found(void **state) {
    (void)state;
    hr_parquet_index index = {0};
    hr_error err;
    expect_ok(hr_parquet_index_footer(SOUND_FOOTER, sizeof SOUND_FOOTER, &index, &err), &err);
    const int64_t groups[] = {11, 12, 24, 36};
    const int64_t columns[] = {4, 10, 14, 6};
    assert_int_equal(index.groups.size, sizeof groups);
    assert_memory_equal(index.groups.data, groups, sizeof groups);
    assert_int_equal(index.columns.size, sizeof columns);
    assert_memory_equal(index.columns.data, columns, sizeof columns);
    hr_parquet_index_free(&index);
}

static void a_footer_that_is_cut_short_or_too_deep_is_refused(void **state) {
    (void)state;
    for (size_t size = 0; size < sizeof SOUND_FOOTER; size++)
        assert_int_equal(status_of(SOUND_FOOTER, size), HR_DATA);
    static uint8_t structs[1 << 20];
    memset(structs, 0x1c, sizeof structs);
    assert_int_equal(status_of(structs, sizeof structs), HR_DATA);
}

static void the_lack_of_memory_is_reported(void **state) {
    (void)state;
    for (fault next = {.kind = FAULT_ALLOCATION, .nth = 1};; next.nth++) {
        arm_fault(next);
        hr_status status = status_of(SOUND_FOOTER, sizeof SOUND_FOOTER);
        bool has_failed = disarm_fault();
        assert_int_equal(status, has_failed ? HR_NO_MEMORY : HR_OK);
        if (!has_failed) break;
    }
}

static hr_status move(size_t size, size_t n_columns, hr_parquet_moved *out) {
    *out = (hr_parquet_moved){0};
    return hr_parquet_move_groups(SOUND_FOOTER + 12, size, (uint8_t[]){1, 1}, n_columns, out, NULL);
}

static void a_moved_group_points_to_its_new_place(void **state) {
    (void)state;
    hr_parquet_moved moved = {0};
    expect_ok(hr_parquet_move_groups(SOUND_FOOTER + 24, 12, (uint8_t[]){1}, 1, &moved, NULL),
              &(hr_error){0});
    const uint8_t group[] = {0x19, 0x1c, 0x3c, 0x76, 12, 0x26, 8, 0x26, 0, 0, 0, 0};
    const int64_t spans[] = {0, 14, 20};
    assert_int_equal(moved.groups.size, sizeof group);
    assert_memory_equal(moved.groups.data, group, sizeof group);
    assert_int_equal(moved.spans.size, sizeof spans);
    assert_memory_equal(moved.spans.data, spans, sizeof spans);
    hr_parquet_moved_free(&moved);
}

static void moving_reports_damage_and_the_lack_of_memory(void **state) {
    (void)state;
    hr_parquet_moved moved;
    for (size_t size = 1; size <= 24; size++) {
        assert_int_equal(move(size, 1, &moved), size % 12 ? HR_DATA : HR_OK);
        hr_parquet_moved_free(&moved);
    }
    assert_int_equal(move(24, 2, &moved), HR_DATA);
    hr_parquet_moved_free(&moved);
    for (fault next = {.kind = FAULT_ALLOCATION, .nth = 1};; next.nth++) {
        arm_fault(next);
        hr_status status = move(24, 1, &moved);
        bool has_failed = disarm_fault();
        hr_parquet_moved_free(&moved);
        assert_int_equal(status, has_failed ? HR_NO_MEMORY : HR_OK);
        if (!has_failed) break;
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(the_groups_and_columns_are_found),
        TEST(a_footer_that_is_cut_short_or_too_deep_is_refused),
        TEST(the_lack_of_memory_is_reported),
        TEST(a_moved_group_points_to_its_new_place),
        TEST(moving_reports_damage_and_the_lack_of_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
