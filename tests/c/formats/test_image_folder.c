/* Folders of images, from C. Python's tests compare the rules with ImageFolder's at length. */
#include "faults.h"
#include "support.h"

#include "formats/image_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char root[] = "/tmp/headrace-images-XXXXXX";

/* Folders end with a slash. */
static void make(const char *const *names) {
    for (; *names; names++) {
        bool is_folder = (*names)[strlen(*names) - 1] == '/';
        assert_int_equal(is_folder ? mkdir(*names, 0700) : close(creat(*names, 0600)), 0);
    }
}

static int make_folders(void **state) {
    (void)state;
    if (!mkdtemp(root) || chdir(root) != 0) return -1;
    make((const char *[]){"pets/", "pets/stray.jpg", "pets/dog/", "pets/dog/b.PNG", "pets/dog/x/",
                          "pets/dog/x/a.jpg", "pets/dog/notes.txt", "pets/eel/", "pets/.git/",
                          "pets/cat/", "pets/cat/z.webp", NULL});
    make((const char *[]){"flat/", "flat/b.jpg", "flat/a.jpg", "none/", NULL});
    make((const char *[]){"odd/", "odd/\xff/", "odd/\xff/a.jpg", NULL});
    return symlink("..", "pets/dog/x/up");
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_folders(void **state) {
    (void)state;
    return nftw(root, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}

static hr_status load(const char *folder, char ***classes, hr_batch **batch, hr_error *err) {
    hr_loader_options options = {.struct_size = sizeof options, .batch_size = 10};
    struct ArrowArrayStream stream;
    hr_table *table = NULL;
    hr_source *source = NULL;
    hr_loader *loader = NULL;
    hr_iter *iter = NULL;
    hr_status status = hr_image_folder_read(folder, &stream, classes, err);
    if (status == HR_OK) status = hr_table_from_stream(&stream, &table, err);
    if (status == HR_OK) status = hr_source_from_table(table, NULL, &source, err);
    if (status == HR_OK) status = hr_loader_new(source, &options, &loader, err);
    if (status == HR_OK) status = hr_loader_iter(loader, &iter, err);
    if (status == HR_OK) status = hr_iter_next(iter, -1, batch, err);
    hr_iter_release(iter);
    hr_loader_release(loader);
    hr_source_release(source);
    hr_table_release(table);
    assert_null(stream.release);
    return status;
}

static void expect_rows(const hr_batch *batch, const char *const *names, const int64_t *labels,
                        int64_t count) {
    assert_int_equal(hr_batch_rows(batch), count);
    assert_memory_equal(hr_batch_values(batch, HR_FOLDER_LABEL), labels, count * sizeof *labels);
    const char *paths = hr_batch_values(batch, HR_FOLDER_PATH);
    const int64_t *offsets = hr_batch_offsets(batch, HR_FOLDER_PATH);
    for (int64_t i = 0; i < count; i++) {
        char path[PATH_MAX];
        assert_non_null(realpath(names[i], path));
        assert_int_equal(offsets[i + 1] - offsets[i], strlen(path));
        assert_memory_equal(paths + offsets[i], path, strlen(path));
    }
}

static void subfolders_are_the_classes(void **state) {
    (void)state;
    char **classes;
    hr_batch *batch = NULL;
    hr_error err;
    expect_ok(load("pets/", &classes, &batch, &err), &err);
    expect_rows(batch, (const char *[]){"pets/cat/z.webp", "pets/dog/b.PNG", "pets/dog/x/a.jpg"},
                (int64_t[]){0, 1, 1}, 3);
    assert_string_equal(classes[0], "cat");
    assert_string_equal(classes[1], "dog");
    assert_string_equal(classes[2], "eel");
    assert_null(classes[3]);
    free((void *)classes);
    hr_batch_release(batch);
}

static void a_flat_folder_has_no_classes(void **state) {
    (void)state;
    char **classes;
    hr_batch *batch = NULL;
    hr_error err;
    expect_ok(load("flat", &classes, &batch, &err), &err);
    expect_rows(batch, (const char *[]){"flat/a.jpg", "flat/b.jpg"}, (int64_t[]){-1, -1}, 2);
    assert_null(classes[0]);
    free((void *)classes);
    hr_batch_release(batch);
}

static void either_column_of_paths_outlives_the_rest(void **state) {
    (void)state;
    for (int kept = HR_FOLDER_IMAGE; kept <= HR_FOLDER_PATH; kept += HR_FOLDER_PATH) {
        struct ArrowArrayStream stream;
        struct ArrowArray batch;
        hr_error err;
        expect_ok(hr_image_folder_read("flat", &stream, NULL, &err), &err);
        assert_int_equal(stream.get_next(&stream, &batch), 0);
        stream.release(&stream);
        assert_ptr_equal(batch.children[HR_FOLDER_IMAGE]->buffers[2],
                         batch.children[HR_FOLDER_PATH]->buffers[2]);
        struct ArrowArray column = *batch.children[kept];
        batch.children[kept]->release = NULL;
        batch.release(&batch);
        int64_t end = ((const int64_t *)column.buffers[1])[2];
        assert_memory_equal((const char *)column.buffers[2] + end - 10, "flat/b.jpg", 10);
        column.release(&column);
    }
}

static bool at_the_third_entry(void *asked) {
    return ++*(int *)asked == 3;
}

static void a_failure_is_explained_and_leaves_nothing(void **state) {
    (void)state;
    struct ArrowArrayStream stream;
    char **classes;
    hr_error err;
    assert_int_equal(hr_image_folder_read("/no/such", &stream, &classes, &err), HR_SYSTEM);
    assert_int_equal(err.os_error, ENOENT);
    expect_text(err.message, "cannot read /no/such: No such file");
    assert_int_equal(hr_image_folder_read("none", &stream, &classes, &err), HR_DATA);
    expect_text(err.message, "there are no images in");
    assert_int_equal(hr_image_folder_read("", &stream, &classes, NULL), HR_SYSTEM);
    assert_int_equal(hr_image_folder_read(NULL, &stream, &classes, NULL), HR_INVALID);
    assert_int_equal(hr_image_folder_read("pets", NULL, &classes, NULL), HR_INVALID);
    hr_interruption interruption = {at_the_third_entry, &(int){0}};
    assert_int_equal(hr_image_folder_read_until("pets", interruption, &stream, &classes, NULL),
                     HR_INTERRUPTED);
    assert_null(stream.release);
    assert_null(classes);
}

static void sweep(const char *folder, int64_t count, fault next) {
    for (bool struck = true; struck;) {
        next.nth++;
        char **classes;
        hr_batch *batch = NULL;
        hr_error err = {0};
        arm_fault(next);
        hr_status status = load(folder, &classes, &batch, &err);
        struck = disarm_fault();
        if (status == HR_OK)
            assert_int_equal(hr_batch_rows(batch), count);
        else
            assert_true(struck && *err.message);
        free((void *)classes);
        hr_batch_release(batch);
    }
    assert_true(next.nth > 2);
}

static void no_image_is_lost_when_an_allocation_or_a_system_call_fails(void **state) {
    (void)state;
    for (fault_kind kind = FAULT_ALLOCATION; kind <= FAULT_SYSTEM_CALL; kind++) {
        sweep("pets", 3, (fault){.kind = kind});
        sweep("pets", 3, (fault){.kind = kind, .from_then_on = true});
        sweep("flat", 2, (fault){.kind = kind});
        sweep("odd", 1, (fault){.kind = kind});
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(subfolders_are_the_classes),
        TEST(a_flat_folder_has_no_classes),
        TEST(either_column_of_paths_outlives_the_rest),
        TEST(a_failure_is_explained_and_leaves_nothing),
        TEST(no_image_is_lost_when_an_allocation_or_a_system_call_fails),
    };
    return cmocka_run_group_tests(tests, make_folders, remove_folders);
}
