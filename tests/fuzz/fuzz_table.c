/* Makes a table and its fields of any bytes, and reads every byte of every batch.
 *
 * The interface does not say how large a buffer is, so each is exactly as large as its array
 * claims, and unaligned. Offsets, views, indices and the lengths of children may be anything. */
#include "input.h"
#include "target.h"

#include "../c/arrays.h"

#include <stdlib.h>
#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
    MOST_DEPTH = 4,
    MOST_LENGTH = 600,
};

int64_t fuzzed_batches;

/* Mostly the right value. */
static int64_t or_wrong(int64_t right) {
    static const int64_t far[] = {-1, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, 1LL << 56, 100};
    int64_t choice = draw(256);
    if (choice < 254) return right;
    return choice == 254 ? right + draw(7) - 3 : far[draw(COUNT(far))];
}

/* By its first letter: number, bytes, views, list, list views (q), fixed list, struct, other. */
typedef struct kind {
    const char *format;
    char layout;
    int64_t width;
} kind;

static const kind kinds[] = {
    {"c", 'n', 1},        {"C", 'n', 1},          {"s", 'n', 2},       {"S", 'n', 2},
    {"i", 'n', 4},        {"I", 'n', 4},          {"l", 'n', 8},       {"L", 'n', 8},
    {"e", 'n', 2},        {"f", 'n', 4},          {"g", 'n', 8},       {"b", 'n', 0},
    {"tdD", 'n', 4},      {"tsu:UTC", 'n', 8},    {"w:3", 'n', 3},     {"w:0", 'n', 0},
    {"d:9,2,32", 'n', 4}, {"d:18,-3,64", 'n', 8}, {"d:38,9", 'n', 16}, {"d:76,-300,256", 'n', 32},
    {"n", 'o', 0},        {"d:,", 'o', 0},        {"u", 'b', 4},       {"Z", 'b', 8},
    {"vu", 'v', 16},      {"vz", 'v', 16},        {"+l", 'l', 4},      {"+L", 'l', 8},
    {"+m", 'l', 4},       {"+vl", 'q', 4},        {"+vL", 'q', 8},     {"+w:0", 'f', 0},
    {"+w:1", 'f', 1},     {"+w:3", 'f', 3},       {"+s", 's', 0},      {"+s", 's', 0},
};

enum {
    N_INTEGERS = 8,
    N_LEAVES = 26,
};

static const kind *kind_of(const struct ArrowSchema *type) {
    const kind *found = kinds;
    while (strcmp(found->format, type->format) != 0) found++;
    return found;
}

static struct ArrowSchema *draw_type(const char *name, const char *format, int depth) {
    static const char *const names[] = {"a", "b", "c"};
    if (!format && depth < MOST_DEPTH && draw(6) == 5) {
        struct ArrowSchema *type = new_type(name, kinds[draw(N_INTEGERS)].format, 0);
        type->dictionary = draw_type("", NULL, depth + 1);
        return type;
    }
    if (!format) format = kinds[draw(depth < MOST_DEPTH ? COUNT(kinds) : N_LEAVES)].format;
    int64_t count = strcmp(format, "+s") == 0 ? (1 + draw(7)) % 4 : format[0] == '+';
    struct ArrowSchema *type = new_type(name, format, count);
    for (int64_t i = 0; i < count; i++) type->children[i] = draw_type(names[i], NULL, depth + 1);
    return type;
}

static char *draw_bytes(int64_t size) {
    char *bytes = new_buffer(NULL, (size_t)size);
    int64_t seed = draw(256);
    for (int64_t i = 0; i < size; i++)
        bytes[i] = (char)(seed < 8 ? draw(256) : (seed * (i + 1)) % (seed < 200 ? 128 : 256));
    return bytes;
}

static void put(const void *buffer, int64_t i, int64_t width, int64_t value) {
    memcpy((char *)buffer + i * width, &value, (size_t)width);
}

/* Returns the size that they need. The data of bytes has no length to be checked against. */
static int64_t draw_offsets(struct ArrowArray *array, const kind *what, int64_t end) {
    int64_t offset = draw(3);
    int64_t most = 0;
    array->buffers[1] = new_buffer(NULL, (size_t)((end + 1) * what->width));
    for (int64_t i = 0; i <= end; i++, offset += draw(4)) {
        int64_t value = or_wrong(offset);
        if (what->layout == 'b' && (value > offset || value < -1)) value = -1;
        put(array->buffers[1], i, what->width, value);
        most = offset;
    }
    return most;
}

static void draw_views(struct ArrowArray *array, int64_t end) {
    const int64_t sizes[] = {40, 20 + draw(20)};
    array->n_buffers = 5;
    array->buffers[1] = draw_bytes(16 * end);
    array->buffers[2] = draw_bytes(sizes[0]);
    array->buffers[3] = draw_bytes(sizes[1]);
    array->buffers[4] = new_buffer(sizes, sizeof sizes);
    for (int64_t i = 0; i < end; i++) {
        int64_t size = or_wrong(draw(17));
        put(array->buffers[1], 4 * i, 4, size);
        if (size >= 0 && size <= 12) continue;
        put(array->buffers[1], 4 * i + 2, 4, or_wrong(draw(2)));
        put(array->buffers[1], 4 * i + 3, 4, or_wrong(draw(5)));
    }
}

static const void *draw_numbers(int64_t count, int64_t width, size_t choices) {
    char *numbers = new_buffer(NULL, (size_t)(count * width));
    for (int64_t i = 0; i < count; i++) put(numbers, i, width, or_wrong(draw(choices)));
    return numbers;
}

static struct ArrowArray *draw_array(const struct ArrowSchema *type, int64_t length) {
    const kind *what = kind_of(type);
    if (length < 0 || length > MOST_LENGTH) length = 0;
    struct ArrowArray *array = new_array(length, 2, type->n_children);
    array->offset = draw(2) ? draw(10) : 0;
    int64_t end = array->offset + length;
    int64_t needed = end;
    if (draw(3) == 2) {
        array->null_count = -1;
        array->buffers[0] = draw_bytes((end + 7) / 8);
    }
    switch (type->dictionary ? 'd' : what->layout) {
    case 'd':
        array->buffers[1] = draw_numbers(end, what->width, 3);
        array->dictionary = draw_array(type->dictionary, or_wrong(3));
        break;
    case 'n':
        array->buffers[1] = draw_bytes(*what->format == 'b' ? (end + 7) / 8 : end * what->width);
        break;
    case 'b':
        array->n_buffers = 3;
        array->buffers[2] = draw_bytes(draw_offsets(array, what, end));
        break;
    case 'v': draw_views(array, end); break;
    case 'l': needed = draw_offsets(array, what, end); break;
    case 'q':
        array->n_buffers = 3;
        array->buffers[1] = draw_numbers(end, what->width, 5);
        array->buffers[2] = draw_numbers(end, what->width, 4);
        needed = 7;
        break;
    case 'f': needed *= what->width; /* fall through */
    case 's': array->n_buffers = 1; break;
    default:
        *array = (struct ArrowArray){.length = length, .release = array->release};
        return array;
    }
    for (int64_t i = 0; i < type->n_children; i++)
        array->children[i] = draw_array(type->children[i], or_wrong(needed));
    if (draw(256) == 255 && array->n_buffers) array->buffers[draw((size_t)array->n_buffers)] = NULL;
    return array;
}

static void draw_field(hr_field_options *field, const char *path) {
    static const int64_t value[] = {1};
    static const int64_t offsets[] = {0, 0, 1, 5};
    *field = (hr_field_options){.struct_size = sizeof *field, .path = path};
    if (draw(8) == 7) {
        field->flags = HR_FIELD_AS_STORED;
        return;
    }
    field->flags = (uint32_t)draw(3);
    if (draw(2)) field->type = (hr_type)(HR_INT8 + draw(HR_BFLOAT16));
    if (draw(2)) field->fill = value;
    if (draw(3) == 2) {
        field->padding = value;
        field->flags |= draw(2) ? HR_FIELD_PAD_LEFT : 0;
        field->multiple_of = draw(4);
        field->max_length = draw(4);
        int64_t added = draw(4);
        field->mask = added & 1 ? "mask" : NULL;
        field->lengths = added & 2 ? "lengths" : NULL;
        field->pad_axis = draw(2) ? draw(5) - 2 : 0;
    }
    if (field->flags & HR_FIELD_CODES && draw(2)) {
        field->n_categories = COUNT(offsets) - 1;
        field->category_bytes = "\0\0\0\0";
        field->category_offsets = offsets;
        field->unknown = draw(2) ? value : NULL;
    }
}

static void draw_stack(hr_field_options *field, hr_stack_options *stack) {
    static const char *const columns[] = {"a", "a", "b", "c", "a"};
    static const int64_t value[] = {1};
    size_t first = (size_t)draw(COUNT(columns));
    *stack = (hr_stack_options){sizeof *stack, columns + first,
                                1 + (size_t)draw(COUNT(columns) - first)};
    *field = (hr_field_options){.struct_size = sizeof *field, .stack = stack};
    field->path = draw(4) ? "stack" : "b";
    if (draw(2)) field->type = (hr_type)(HR_INT8 + draw(HR_BFLOAT16));
    if (draw(2)) field->fill = value;
}

static const int32_t TOKENS[] = {5, -1, 7, 8};

/* Dense, sparse or ranked rows, from one column or two. */
static void draw_matrix(hr_field_options *field) {
    static const char *const columns[] = {"a", "b", "a", "a"};
    static const int64_t padding[] = {0};
    static const hr_ranks_options ranks = {sizeof ranks, .tokens = TOKENS};
    static hr_matrix_inputs inputs;
    inputs = (hr_matrix_inputs){sizeof inputs, columns + draw(3), .n_columns = 1};
    if (draw(2)) {
        inputs.n_columns = 2;
        inputs.marker = draw(2) ? HR_MARKER_DROPPED : HR_MARKER_ABSENT;
    }
    *field = (hr_field_options){sizeof *field, "matrix", .inputs = &inputs};
    field->width = 1 + draw(COUNT(TOKENS));
    if (draw(2)) {
        field->ranks = &ranks;
        field->padding = draw(2) ? padding : NULL;
    } else {
        field->flags = draw(2) ? HR_FIELD_SPARSE : HR_FIELD_LOG1P;
    }
}

static volatile char sink;

static void touch(const void *buffer, int64_t size) {
    for (int64_t i = 0; i < size; i++) sink = ((const char *)buffer)[i];
}

/* A batch has no slack: each child is exactly as long as its parent needs. */
static void check(const struct ArrowSchema *type, const struct ArrowArray *array, int64_t length) {
    require(array->length == length && array->offset == 0, "an array has the wrong length");
    const uint8_t *bitmap = array->buffers[0];
    int64_t nulls = 0;
    for (int64_t i = 0; bitmap && i < length; i++) nulls += !(bitmap[i / 8] >> i % 8 & 1);
    require(nulls == array->null_count, "the count of nulls is wrong");
    if (strchr("UZ", *type->format) || strcmp(type->format, "+L") == 0) {
        const int64_t *offsets = array->buffers[1];
        for (int64_t i = 0; i < length; i++) require(offsets[i] <= offsets[i + 1], "offsets fall");
        length = offsets[length];
        if (*type->format != '+') touch(array->buffers[2], length);
    } else if (*type->format == '+') {
        if (type->format[1] == 'w') length *= strtol(type->format + 3, NULL, 10);
    } else {
        touch(array->buffers[1],
              *type->format == 'b' ? (length + 7) / 8 : length * kind_of(type)->width);
    }
    for (int64_t i = 0; i < type->n_children; i++)
        check(type->children[i], array->children[i], length);
}

static void read_epoch(hr_source *source) {
    hr_loader_options options = {.struct_size = sizeof options, .batch_size = 1 + draw(9)};
    options.flags = draw(2) ? HR_SHUFFLE : 0;
    options.flags |= draw(2) ? HR_SKIP_ERRORS : 0;
    hr_loader *loader;
    hr_iter *iter;
    hr_batch *batch;
    hr_error err;
    require(hr_loader_new(source, &options, &loader, &err) == HR_OK, err.message);
    require(hr_loader_iter(loader, &iter, &err) == HR_OK, err.message);
    for (hr_status status; (status = hr_iter_next(iter, -1, &batch, &err)) != HR_END;) {
        if (status == HR_DATA) continue;
        struct ArrowArray array;
        struct ArrowSchema type;
        require(status == HR_OK && hr_batch_export(batch, &array, &type, &err) == HR_OK,
                err.message);
        check(&type, &array, hr_batch_rows(batch));
        hr_batch_release(batch);
        array.release(&array);
        type.release(&type);
        fuzzed_batches++;
    }
    hr_iter_release(iter);
    hr_loader_release(loader);
}

static void check_categories(const hr_source *source, const char *path) {
    struct ArrowArray array;
    struct ArrowSchema type;
    hr_error err;
    hr_status status = hr_source_categories(source, path, &array, &type, &err);
    require(status == HR_OK || status == HR_INVALID, err.message);
    if (status != HR_OK) return;
    require(array.null_count == 0 && array.n_children == 0, "categories are not plain values");
    array.release(&array);
    type.release(&type);
}

static void use(hr_table *table) {
    static const char *const paths[] = {"a", "b", "c", "a.a", "a.b", "b.a", "a.a.a"};
    hr_field_options fields[COUNT(paths) + 1];
    const hr_field_options *chosen[COUNT(paths) + 1];
    hr_stack_options stack;
    hr_table_options options = {.struct_size = sizeof options, .fields = chosen};
    options.flags = draw(2) ? HR_TABLE_KEEP_NULLS : 0;
    for (size_t i = 0; i < COUNT(paths); i++) {
        if (draw(i ? 16 : 2) != 1) continue;
        draw_field(&fields[i], paths[i]);
        chosen[options.n_fields++] = &fields[i];
    }
    int64_t new_column = draw(4);
    if (new_column == 2) draw_matrix(&fields[COUNT(paths)]);
    if (new_column == 3) draw_stack(&fields[COUNT(paths)], &stack);
    if (new_column >= 2) chosen[options.n_fields++] = &fields[COUNT(paths)];
    hr_source *source;
    hr_error err;
    hr_status status = hr_source_from_table(table, &options, &source, &err);
    require(status == HR_OK || status == HR_DATA || status == HR_INVALID, err.message);
    for (size_t i = 0; status == HR_OK && i < COUNT(paths); i++) check_categories(source, paths[i]);
    if (status == HR_OK) read_epoch(source);
    hr_source_release(source);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input = data;
    left = size;
    producer made = {.type = draw_type("", "+s", 0), .n_chunks = 1 + draw(MOST_CHUNKS)};
    for (int i = 0; i < made.n_chunks; i++) made.chunks[i] = draw_array(made.type, draw(8));
    hr_table *table;
    hr_error err;
    hr_status status = import(&made, &table, &err);
    require(status == HR_OK || status == HR_DATA, err.message);
    for (int i = 0; status == HR_OK && i < 3; i++) use(table);
    hr_table_release(table);
    require(made.held == 0, "something was not released exactly once");
    free_arrays();
    return 0;
}
