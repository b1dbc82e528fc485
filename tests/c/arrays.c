#include "arrays.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct block {
    struct block *next;
    char data[];
} block;

static block *blocks;

void *new_memory(size_t size) {
    block *made = calloc(1, sizeof *made + size);
    if (!made) abort();
    made->next = blocks;
    blocks = made;
    return made->data;
}

void free_arrays(void) {
    for (block *next; blocks; blocks = next) {
        next = blocks->next;
        free(blocks);
    }
}

char *new_buffer(const void *data, size_t size) {
    char *buffer = (char *)new_memory(size + 1) + 1;
    if (data) memcpy(buffer, data, size);
    return buffer;
}

/* Only roots have a producer, and only they may be released. */

static void release_type(struct ArrowSchema *type) {
    ((producer *)type->private_data)->held--;
    type->release = NULL;
}

static void release_array(struct ArrowArray *array) {
    ((producer *)array->private_data)->held--;
    array->release = NULL;
}

static void release_stream(struct ArrowArrayStream *stream) {
    ((producer *)stream->private_data)->held--;
    stream->release = NULL;
}

struct ArrowSchema *new_type(const char *name, const char *format, int64_t n_children) {
    struct ArrowSchema *type = new_memory(sizeof *type);
    *type = (struct ArrowSchema){
        .name = name,
        .format = format,
        .n_children = n_children,
        .children = (struct ArrowSchema **)new_memory((size_t)n_children * sizeof(void *)),
        .release = release_type,
    };
    return type;
}

struct ArrowArray *new_array(int64_t length, int64_t n_buffers, int64_t n_children) {
    struct ArrowArray *array = new_memory(sizeof *array);
    *array = (struct ArrowArray){
        .length = length,
        .n_buffers = n_buffers,
        .n_children = n_children,
        .buffers = (const void **)new_memory(5 * sizeof(void *)),
        .children = (struct ArrowArray **)new_memory((size_t)n_children * sizeof(void *)),
        .release = release_array,
    };
    return array;
}

static int get_schema(struct ArrowArrayStream *stream, struct ArrowSchema *out) {
    producer *self = stream->private_data;
    if (++self->calls == self->failing_call) return EIO;
    *out = *self->type;
    out->private_data = self;
    self->held++;
    return 0;
}

static int get_next(struct ArrowArrayStream *stream, struct ArrowArray *out) {
    producer *self = stream->private_data;
    if (++self->calls == self->failing_call) return EIO;
    out->release = NULL;
    if (self->calls - 2 == self->n_chunks) return 0;
    *out = *self->chunks[self->calls - 2];
    out->private_data = self;
    self->held++;
    return 0;
}

static const char *get_last_error(struct ArrowArrayStream *stream) {
    (void)stream;
    return "the disk is on fire";
}

hr_status import(producer *self, hr_table **out, hr_error *err) {
    struct ArrowArrayStream stream = {get_schema, get_next, get_last_error, release_stream, self};
    self->calls = 0;
    self->held++;
    return hr_table_from_stream(&stream, out, err);
}

static struct ArrowArray *slice(int64_t offset, int64_t length, const void *second,
                                const char *text, int64_t n_children) {
    struct ArrowArray *array = new_array(length, 1 + !!second + !!text, n_children);
    array->offset = offset;
    array->buffers[1] = second;
    if (text) array->buffers[2] = new_buffer(text, strlen(text));
    return array;
}

static struct ArrowArray *with_null(struct ArrowArray *array, int position) {
    array->null_count = -1;
    array->buffers[0] = BUFFER(uint16_t, (uint16_t)~(1 << position));
    return array;
}

/* Each buffer begins with two elements that are in no row. */
static struct ArrowArray *sample_chunk(int64_t first, int64_t length, bool odd_is_first) {
    struct ArrowArray *chunk = slice(first + 1, length, NULL, NULL, 5);
    struct ArrowArray **columns = chunk->children;
    columns[0] = slice(1, 11, BUFFER(int32_t, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9), NULL, 0);
    const char *offsets = BUFFER(int32_t, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12);
    columns[1] = with_null(slice(1, 11, offsets, "??0123456789", 0), 4);
    columns[2] = slice(1, 11, BUFFER(int32_t, 0, 0, 1, 1, 2, 4, 4, 5, 7, 7, 8, 10, 10), NULL, 1);
    columns[2]->children[0] =
        slice(1, 10, BUFFER(int16_t, -2, -1, 1, 2, 2, 4, 5, 5, 7, 8, 8), NULL, 0);
    const char *indices = BUFFER(uint8_t, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0);
    columns[3] = slice(1, 11, indices + odd_is_first, NULL, 0);
    columns[3]->dictionary = odd_is_first ? slice(1, 2, BUFFER(int32_t, 0, 1, 4, 8), "?oddeven", 0)
                                          : slice(0, 2, BUFFER(int32_t, 0, 4, 7), "evenodd", 0);
    columns[4] = with_null(slice(1, 11, NULL, NULL, 1), 9);
    columns[4]->children[0] =
        slice(0, 12, BUFFER(int8_t, -2, -1, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9), NULL, 0);
    return chunk;
}

producer sample_producer(void) {
    struct ArrowSchema *type = new_type("", "+s", 5);
    struct ArrowSchema **columns = type->children;
    columns[0] = new_type("id", "i", 0);
    columns[1] = new_type("name", "u", 0);
    columns[2] = new_type("tokens", "+l", 1);
    columns[2]->children[0] = new_type("item", "s", 0);
    columns[3] = new_type("kind", "C", 0);
    columns[3]->dictionary = new_type(NULL, "u", 0);
    columns[4] = new_type("point", "+s", 1);
    columns[4]->children[0] = new_type("x", "c", 0);
    return (producer){.type = type,
                      .chunks = {sample_chunk(0, 4, true), sample_chunk(4, 6, false)},
                      .n_chunks = 2};
}
