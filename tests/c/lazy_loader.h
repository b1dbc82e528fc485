/* A loader of the table in lazy_reader.h, and checks of what it delivers. */
#ifndef HR_TESTS_LAZY_LOADER_H
#define HR_TESTS_LAZY_LOADER_H

#include "lazy_reader.h"

typedef struct delivery {
    int64_t count;
    int64_t rows[ROWS];
    int failures;
    hr_error error; /* the last */
} delivery;

hr_status open_loader(hr_table_reader reader, hr_loader_options options, hr_loader **out,
                      hr_error *err);

/* Fails the test if it does not succeed. */
hr_loader *lazy_loader(int64_t load_rows, hr_loader_options options);

/* Also checks that the reader was used correctly, and has been destroyed. */
void close_loader(hr_loader *loader);

/* Takes batches until the epoch ends or `most_rows` have come, and checks their values. */
void take(hr_iter *iter, int64_t most_rows, delivery *out);
void take_epoch(hr_loader *loader, delivery *out);

void expect_each_row_once(const delivery *got);
void expect_each_chunk_read_once(void);

#endif
