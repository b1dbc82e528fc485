/* Mapped files that change while they are read, and mapping with every call failing in turn. */
#include "faults.h"
#include "support.h"

#include "os/mapped_file.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SIZE = 1 << 17,
};

static int new_file(char *path) {
    int fd = mkstemp(path);
    if (fd < 0 || pwrite(fd, "x", 1, SIZE - 1) != 1) abort();
    return fd;
}

/* It runs first, because cmocka sets its own handler for SIGBUS in each test. */
static void a_guarded_read_of_a_truncated_file_is_an_error(void **state) {
    (void)state;
    char path[] = "/tmp/headrace-mapped-XXXXXX";
    int fd = new_file(path);
    hr_mapped_file *file;
    hr_file_guard guard = {0};
    hr_error err;
    if (hr_mapped_file_open(path, &file, &err) != HR_OK) abort();
    unlink(path); /* so only the fault can show the change */
    assert_int_equal(hr_file_guard_add(&guard, file, &err), HR_OK);
    assert_int_equal(hr_file_guard_begin(&guard, &err), HR_OK);
    const volatile char *last = file->data + SIZE - 1;
    assert_int_equal(*last, 'x');
    assert_int_equal(ftruncate(fd, 0), 0);
    assert_int_equal(*last, 0);
    assert_int_equal(hr_file_guard_end(&guard, &err), HR_DATA);
    assert_non_null(strstr(err.message, path));
    assert_int_equal(hr_file_guard_begin(&guard, &err), HR_DATA);
    hr_file_guard_free(&guard);
    hr_mapped_file_close(file);
    close(fd);
}

static hr_status map_many(const char *path, hr_error *err) {
    hr_mapped_file *files[5] = {0};
    hr_status status = HR_OK;
    for (int i = 0; status == HR_OK && i < 5; i++)
        status = hr_mapped_file_open(path, &files[i], err);
    for (int i = 0; i < 5; i++) {
        hr_mapped_file *file = files[i * 2 % 5];
        if (!file) continue;
        const char *last = file->data + SIZE - 1;
        assert_ptr_equal(hr_mapped_file_at(last), file);
        hr_mapped_file_close(file);
        assert_null(hr_mapped_file_at(last));
    }
    return status;
}

static void a_file_is_mapped_or_the_failure_is_reported(void **state) {
    (void)state;
    char path[] = "/tmp/headrace-mapped-XXXXXX";
    close(new_file(path));
    for (fault_kind kind = FAULT_ALLOCATION; kind <= FAULT_SYSTEM_CALL; kind++) {
        fault next = {.kind = kind};
        for (bool struck = true; struck;) {
            next.nth++;
            hr_error err = {0};
            arm_fault(next);
            hr_status status = map_many(path, &err);
            struck = disarm_fault();
            assert_int_equal(status != HR_OK && *err.message, struck);
        }
        assert_true(next.nth > 5);
    }
    unlink(path);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_guarded_read_of_a_truncated_file_is_an_error),
        TEST(a_file_is_mapped_or_the_failure_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
