/* Arrow types, arrays and streams, built by hand. They all last until free_arrays. */
#ifndef TESTS_ARRAYS_H
#define TESTS_ARRAYS_H

#include <headrace/headrace.h>

#include <stdbool.h>

enum {
    MOST_CHUNKS = 3,
};

/* Zeroed, and aligned for any number. */
void *new_memory(size_t size);

/* Unaligned, and ending where its allocation does. data: copied; NULL for zeros. */
char *new_buffer(const void *data, size_t size);

#define BUFFER(type, ...) new_buffer((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

/* The caller sets the children, and up to five buffers. */
struct ArrowSchema *new_type(const char *name, const char *format, int64_t n_children);
struct ArrowArray *new_array(int64_t length, int64_t n_buffers, int64_t n_children);

void free_arrays(void);

/* It must outlast the table. */
typedef struct producer {
    struct ArrowSchema *type;
    struct ArrowArray *chunks[MOST_CHUNKS];
    int n_chunks;
    int failing_call; /* counted from 1, which asks for the schema */
    int calls;
    int held; /* the stream, schemas and chunks that have been handed out, less those released */
} producer;

/* hr_table_from_stream, of a new stream. */
hr_status import(producer *self, hr_table **out, hr_error *err);

/* Ten rows in two chunks, which are slices at every level, and whose dictionaries differ:
 *
 *     id      int32              the row's number
 *     name    string             that digit; null in row 2
 *     tokens  list of int16      id % 3 times the id
 *     kind    dictionary         "even" or "odd"; "odd" comes first
 *     point   struct of x, int8  the id; null in row 7 */
producer sample_producer(void);

#endif
