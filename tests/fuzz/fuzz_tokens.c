/* Reads any bytes as a token file or as an index, and sound files with a few bytes changed. Some
 * are changed after they have been opened, like the entries of a large index, or a mapped file. */
#include "input.h"
#include "target.h"

#include "tokens/format.h"

#include <string.h>

enum {
    MOST_SEQUENCES = 12,
    ROOM = 2048,
};

int64_t fuzzed_batches;

typedef struct draft {
    char data[ROOM];
    size_t size;
} draft;

static void put(draft *file, int64_t number, size_t size) {
    memcpy(file->data + file->size, &number, size);
    file->size += size;
}

static void put_text(draft *file, const char *text, size_t size) {
    memcpy(file->data + file->size, text, size);
    file->size += size;
}

/* These return the number of tokens, of two bytes each, that the file describes. */

static int64_t write_megatron(draft *index) {
    int64_t lengths[MOST_SEQUENCES];
    int64_t bounds[MOST_SEQUENCES + 2] = {0};
    int count = draw(MOST_SEQUENCES);
    int n_bounds = 1;
    for (int i = 0; i < count; i++) {
        lengths[i] = draw(5);
        if (draw(3) || i == count - 1) bounds[n_bounds++] = i + 1;
    }
    put_text(index, "MMIDIDX\0", 9);
    put(index, 1, 8);
    put(index, 8, 1);
    put(index, count, 8);
    put(index, n_bounds, 8);
    for (int i = 0; i < count; i++) put(index, lengths[i], 4);
    int64_t total = 0;
    for (int i = 0; i < count; total += lengths[i++]) put(index, 2 * total, 8);
    for (int i = 0; i < n_bounds; i++) put(index, bounds[i], 8);
    index->size += (size_t)(draw(2) * count);
    return total;
}

static int64_t write_ends(draft *index) {
    int64_t total = 0;
    for (int count = draw(MOST_SEQUENCES); count; count--) put(index, total += draw(5), 8);
    return total;
}

static int64_t write_npy(draft *file) {
    int rows = draw(4);
    int length = draw(4);
    char byte_order = "<>"[draw(2)];
    char text[128];
    int size =
        snprintf(text, sizeof text, "{'descr': '%cu2', 'fortran_order': %s, 'shape': (%d, %d), }\n",
                 byte_order, draw(2) ? "True" : "False", rows, length);
    put_text(file, "\x93NUMPY\1", 8);
    put(file, size, 2);
    put_text(file, text, (size_t)size);
    return (int64_t)rows * length;
}

static int64_t write_llm_c(draft *file) {
    int64_t count = draw(9);
    put(file, 20240520, 4);
    put(file, 1, 4);
    put(file, count, 4);
    file->size = 1024;
    return count;
}

/* Exactly as large as its contents, so that a sanitizer sees any read beyond them. */
static hr_value copy_of(const void *data, size_t size) {
    char *copy = malloc(size ? size : 1);
    require(copy, "out of memory");
    return (hr_value){memcpy(copy, data, size), size};
}

static void spoil(hr_value file) {
    for (int changes = file.size ? draw(3) : 0; changes; changes--) {
        int at = draw(file.size < 1024 ? file.size : 12);
        ((char *)file.data)[at] = (char)(draw(2) ? draw(256) : draw(8));
    }
}

/* is_checked: the index is as it was when all of it was checked. */
static void read_all(const hr_token_format *format, bool is_checked) {
    const hr_token_index *index = &format->index;
    int64_t end = 0;
    for (int64_t document = 0; document < index->n_documents; document++) {
        hr_range range;
        if (hr_index_document(index, document, &range, NULL) != HR_OK) {
            require(!is_checked, "a checked index is damaged");
            continue;
        }
        require(range.start >= 0 && range.count >= 0 &&
                    range.start + range.count <= index->n_tokens,
                "a document is not in the file");
        require(!is_checked || range.start == end, "a gap between documents");
        end = range.start + range.count;
        int64_t tokens[ROOM];
        (void)hr_token_format_copy(format, range, tokens, HR_INT64);
        int64_t found = hr_token_format_find(format, range, 1);
        require(found >= range.start && found <= end, "a token was found elsewhere");
        for (int64_t position = range.start; is_checked && position < end; position++)
            require(hr_index_find(index, position) == document, "the wrong document was found");
    }
    require(!is_checked || end == index->n_tokens, "tokens are left over");
    for (int64_t position = 0; position < index->n_tokens; position++) {
        int64_t document = hr_index_find(index, position);
        require(document >= 0 && document < index->n_documents, "no such document");
    }
}

/* bytes: taken. */
static void try_files(hr_token_bytes bytes, hr_type given) {
    hr_token_format format;
    bool blames_index;
    hr_status status = hr_token_format_read(&format, &bytes, given, &blames_index, NULL);
    require(status == HR_OK || status == HR_DATA, "an unexpected status");
    if (status == HR_OK) {
        fuzzed_batches++;
        read_all(&format, true);
        spoil(bytes.megatron_index);
        spoil(bytes.datatrove_index);
        read_all(&format, false);
    }
    free((void *)bytes.tokens.data);
    free((void *)bytes.megatron_index.data);
    free((void *)bytes.datatrove_index.data);
    free((void *)bytes.datatrove_metadata.data);
}

static void try_a_spoiled_file(int kind) {
    int64_t (*const writers[])(draft *) = {write_megatron, write_ends, write_npy, write_llm_c};
    draft file = {0};
    draft index = {0};
    for (int64_t count = writers[kind](kind < 2 ? &index : &file); count; count--)
        put(&file, draw(3), 2);
    hr_token_bytes bytes = {.tokens = copy_of(file.data, file.size)};
    if (kind == 0) spoil(bytes.megatron_index = copy_of(index.data, index.size));
    if (kind == 1) spoil(bytes.datatrove_index = copy_of(index.data, index.size));
    if (kind == 1) bytes.datatrove_metadata = copy_of("gpt2|2\n", 7);
    if (kind > 1) spoil(bytes.tokens);
    try_files(bytes, HR_NO_TYPE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input = data;
    left = size = size < ROOM ? size : ROOM;
    size_t part = (size_t)draw(size + 1);
    try_files((hr_token_bytes){.tokens = copy_of(data, size)}, (hr_type)draw(HR_UINT64 + 1));
    try_files((hr_token_bytes){copy_of(data, part), .megatron_index = copy_of(data, size)},
              HR_NO_TYPE);
    try_files((hr_token_bytes){copy_of(data, part), .datatrove_index = copy_of(data, size),
                               .datatrove_metadata = copy_of(data, part)},
              HR_UINT16);
    for (int round = 0; round < 8; round++) try_a_spoiled_file(round % 4);
    return 0;
}
