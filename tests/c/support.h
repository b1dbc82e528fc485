/* What the tests share: a source whose every byte can be checked, and a count of resources. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include <headrace/headrace.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>

enum {
    INDEX_COLUMN,
    WORDS_COLUMN,
    TEXT_COLUMN,
    MOST_WORKERS = 8,
};

/* Memory that the test and its workers share, zeroed before each test. */
typedef struct statistics {
    atomic_int opens;
    atomic_int closes;
    atomic_int destroys;
    atomic_int reads;
    atomic_int fired; /* for a test's own use */
    _Atomic pid_t pids[MOST_WORKERS];
} statistics;

extern statistics *shared;

typedef struct rows {
    int64_t count;
    int32_t width; /* of the words column; default 3 */
    /* Optional. Runs when half of a row has been written. */
    hr_status (*mischief)(int64_t index, hr_error *err);
} rows;

/* description: must outlive the source. */
hr_status make_source(const rows *description, hr_source **out, hr_error *err);

/* These fail the test if they do not succeed. */
hr_loader *new_loader(const rows *description, hr_loader_options options);
hr_iter *new_iter(hr_loader *loader);
hr_batch *next_batch(hr_iter *iter); /* NULL at the end */

/* Checks every byte, and returns the row indices. */
const int64_t *check_batch(const rows *description, const hr_batch *batch);

/* Checks the rest of the iterator's batches, puts their indices in `seen`, and counts them. */
int64_t drain(const rows *description, hr_iter *iter, int64_t *seen);

/* The same for a new epoch, which must have every row once and in sequence. */
void expect_epoch_in_sequence(const rows *description, hr_loader *loader);

/* What on_event has been told since the test began. */
typedef struct heard {
    int recovered;
    int stalled;
    int skipped;
    int uneven;
    int64_t last_index;
    char last_message[2048];
} heard;

extern heard events;

void expect_ok(hr_status status, const hr_error *err);
void expect_text(const char *text, const char *part);

/* The counts are neither less even than chance would make them, nor more. */
void expect_even(const int *counts, int64_t cells);

void sleep_ms(int milliseconds);
int count_descriptors(void);
int count_shared_mappings(void);

/* Around each test: it must leave no descriptor, shared mapping or child behind. */
int set_up(void **state);
int tear_down(void **state);
void expect_nothing_left(void);

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

#endif
