/* Chunks in the files of a folder, and from a callback. fuzz_stored.c covers their
 * codecs, and fuzz_sparse.c their shapes. */
#include "../../fuzz/compressed.h"
#include "faults.h"
#include "support.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    CHUNKS = 5,
    CHUNK_ROWS = 300,
    ROWS = CHUNKS * CHUNK_ROWS - 7,
    UNWRITTEN = 2,
    FILL = -77,
};

static const char *const names[CHUNKS] = {"a", "b", "c", "d", "e"};
static char folder[32];
static hr_stored_file files[CHUNKS];
static hr_stored_chunk chunks[CHUNKS];
static char packed[CHUNKS][sizeof(int32_t[2 * CHUNK_ROWS]) + 128];
static int32_t expected[CHUNKS * CHUNK_ROWS];
static hr_stored_array array;
static hr_error err;

static hr_stored_file file_of(void *context, int64_t chunk) {
    (void)context;
    return files[chunk];
}

static const char *path_of(int n) {
    static char path[64];
    snprintf(path, sizeof path, "%s/%s", folder, names[n]);
    return path;
}

static void write_file(int n, size_t size) {
    FILE *file = fopen(path_of(n), "wb");
    if (!file || fwrite(packed[n], 1, size, file) != size || fclose(file) != 0) abort();
}

static int write_array(void **state) {
    static const uint64_t compressors[CHUNKS] = {HR_ZSTD, HR_BLOSC, 0, HR_GZIP, 0};
    snprintf(folder, sizeof folder, "/tmp/headrace-XXXXXX");
    if (!mkdtemp(folder)) abort();
    for (int i = 0; i < CHUNKS * CHUNK_ROWS; i++)
        expected[i] = i / CHUNK_ROWS == UNWRITTEN ? FILL : i / 3;
    for (int n = 0; n < CHUNKS; n++) {
        chunks[n] = (hr_stored_chunk){0};
        files[n] = (hr_stored_file){names[n], -1, 0};
        if (n == UNWRITTEN) continue;
        packing how = {compressors[n], "zstd", 1, BLOSC_SHUFFLE, 4, 256};
        const int32_t *numbers = expected + (ptrdiff_t)n * CHUNK_ROWS;
        size_t size = compress_chunk(how, packed[n], (char *)numbers, sizeof(int32_t[CHUNK_ROWS]));
        write_file(n, size);
        struct stat found;
        if (stat(path_of(n), &found) != 0) abort();
        chunks[n] = (hr_stored_chunk){0, (int64_t)size, how.compressor};
        files[n].size = found.st_size;
        files[n].modified_ns = found.st_mtim.tv_sec * 1000000000 + found.st_mtim.tv_nsec;
    }
    array = (hr_stored_array){
        sizeof array,     HR_INT32,           .rows = ROWS,       .chunk_rows = CHUNK_ROWS,
        .chunks = chunks, .n_chunks = CHUNKS, .file_of = file_of, .folder = folder};
    memcpy(array.fill, &(int32_t){FILL}, sizeof(int32_t));
    return set_up(state);
}

static int remove_array(void **state) {
    for (int n = 0; n < CHUNKS; n++) unlink(path_of(n));
    return rmdir(folder) | tear_down(state);
}

/* In ranges that end within Blosc's blocks. */
static hr_status read_all(void) {
    static const hr_stored_range ranges[] = {{0, 310}, {310, 100}, {410, 1}, {411, ROWS - 411}};
    int32_t found[ROWS];
    hr_status status = hr_stored_read(&array, ranges, 4, found, &err);
    if (status == HR_OK) assert_memory_equal(found, expected, sizeof found);
    return status;
}

static void expect_refusal(hr_status status, const char *message) {
    assert_int_equal(read_all(), status);
    expect_text(err.message, message);
}

static void the_numbers_are_right_or_the_lack_of_memory_is_reported(void **state) {
    (void)state;
    for (int from_then_on = 0; from_then_on < 2; from_then_on++) {
        fault next = {.kind = FAULT_ALLOCATION, .from_then_on = from_then_on};
        for (bool struck = true; struck;) {
            next.nth++;
            arm_fault(next);
            hr_status status = read_all();
            struck = disarm_fault();
            assert_int_equal(status, struck ? HR_NO_MEMORY : HR_OK);
        }
        assert_true(next.nth > 2);
    }
}

static void a_file_that_is_not_as_it_was_found_is_named(void **state) {
    (void)state;
    files[4].modified_ns++;
    expect_refusal(HR_DATA, "row 1200: e: the file has changed");
    unlink(path_of(3));
    expect_refusal(HR_DATA, "row 900: d: the file has vanished");
    assert_int_equal(symlink(names[3], path_of(3)), 0);
    expect_refusal(HR_SYSTEM, "row 900: d: opening the file");
    write_file(UNWRITTEN, 0);
    expect_refusal(HR_DATA, "row 600: c: the file has changed");
    write_file(0, 5);
    expect_refusal(HR_DATA, "row 0: a: the file has changed");
    array.file_of = NULL;
    expect_refusal(HR_INVALID, "folder needs file_of");
}

static hr_status fetch(void *context, int64_t chunk, int64_t offset, int64_t size, void *to,
                       hr_error *failure) {
    int *calls = context;
    if (calls && calls[chunk]++) return hr_fail(failure, HR_INTERRUPTED, "fetched twice");
    memcpy(to, packed[chunk] + offset, (size_t)size);
    return HR_OK;
}

static void each_written_chunk_is_fetched_once(void **state) {
    (void)state;
    int calls[CHUNKS] = {0};
    array.fetch = fetch;
    array.context = calls;
    assert_int_equal(read_all(), HR_OK);
    assert_memory_equal(calls, ((int[]){1, 1, 0, 1, 1}), sizeof calls);
    expect_refusal(HR_INTERRUPTED, "row 0: a: fetched twice");
}

static void a_wrong_sum_or_header_is_damage(void **state) {
    (void)state;
    uint32_t crc32s[CHUNKS];
    for (int n = 0; n < CHUNKS; n++)
        crc32s[n] = (uint32_t)crc32(0, (Bytef *)packed[n], (uInt)chunks[n].size);
    array.fetch = fetch;
    array.crc32s = crc32s;
    assert_int_equal(read_all(), HR_OK);
    packed[4][9] ^= 1;
    expect_refusal(HR_DATA, "row 1200: e: its chunk is damaged: the CRC-32 does not match");
    array.crc32s = NULL;
    packed[1][4]++; /* the size in Blosc's header */
    expect_refusal(HR_DATA, "row 300: b: its compressed data is damaged");
}

#define ARRAY_TEST(name) cmocka_unit_test_setup_teardown(name, write_array, remove_array)

int main(void) {
    const struct CMUnitTest tests[] = {
        ARRAY_TEST(the_numbers_are_right_or_the_lack_of_memory_is_reported),
        ARRAY_TEST(a_file_that_is_not_as_it_was_found_is_named),
        ARRAY_TEST(a_wrong_sum_or_header_is_damage),
        ARRAY_TEST(each_written_chunk_is_fetched_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
