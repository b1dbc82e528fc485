/* A reader for lazy tables that counts its reads, and can make mistakes. Its one column holds three
 * times each row's number. */
#ifndef HR_TESTS_LAZY_READER_H
#define HR_TESTS_LAZY_READER_H

#include "support.h"

enum {
    CHUNKS = 120,
    CHUNK_ROWS = 50, /* on average; chunk 7 is empty, and chunk 8 has twice as many */
    ROWS = CHUNKS * CHUNK_ROWS,
    WINDOW_ROWS = 8 * 2 * CHUNK_ROWS,
    BAD_CHUNK = 20,
    BATCH_ROWS = 20,
};

typedef enum mistake {
    NO_MISTAKE,
    FAILS,
    SAYS_END,
    IS_INTERRUPTED_ONCE,
    RETURNS_NOTHING,
    RETURNS_TOO_FEW,
    RETURNS_ANOTHER_NAME,
    RETURNS_ANOTHER_TYPE,
} mistake;

extern int64_t starts[CHUNKS + 1];

typedef struct observations {
    mistake mistake; /* of the read of BAD_CHUNK */
    atomic_bool was_interrupted;
    atomic_int calls;
    atomic_int reads[CHUNKS];
    atomic_int bad_requests;
    atomic_int schemas; /* not yet released */
    _Atomic int64_t rows_in_memory;
    _Atomic int64_t most_rows;
    atomic_int destroys;
} observations;

extern observations seen;
extern struct ArrowSchema integers;

/* Also resets `seen`. */
hr_table_reader new_reader(int64_t load_rows);

#endif
