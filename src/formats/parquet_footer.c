#include "formats/parquet_footer.h"

#include <stdbool.h>

/* Thrift's types. A boolean field has its value in its type, but a boolean element takes a byte. */
enum {
    STOP,
    YES,
    NO,
    BYTE,
    I16,
    I32,
    I64,
    DOUBLE,
    BINARY,
    LIST,
    SET,
    MAP,
    STRUCT,
    UUID
};

/* Field numbers, from parquet.thrift. */
enum {
    FILE_ROW_GROUPS = 4,
    GROUP_COLUMNS = 1,
    COLUMN_METADATA = 3,
    METADATA_COMPRESSED_SIZE = 7,
    METADATA_DATA_PAGE = 9,
    METADATA_DICTIONARY_PAGE = 11,
};

/* After a failure, every read gives 0, which ends each struct and list. */
typedef struct cursor {
    const uint8_t *data;
    size_t at;
    size_t size;
    hr_status status;
} cursor;

typedef struct field {
    uint64_t id;
    int type;
} field;

static void fail(cursor *in, hr_status status) {
    if (in->status == HR_OK) in->status = status;
}

static void advance(cursor *in, uint64_t count) {
    if (count > in->size - in->at) fail(in, HR_DATA);
    if (in->status == HR_OK) in->at += count;
}

static uint8_t read_byte(cursor *in) {
    advance(in, 1);
    return in->status == HR_OK ? in->data[in->at - 1] : 0;
}

static uint64_t read_varint(cursor *in) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t next = read_byte(in);
        value |= (uint64_t)(next & 127) << shift;
        if (next < 128) return value;
    }
    fail(in, HR_DATA);
    return 0;
}

static int64_t read_integer(cursor *in) {
    uint64_t zigzag = read_varint(in);
    return (int64_t)((zigzag >> 1) ^ -(zigzag & 1));
}

/* Moves to a struct's next field. False at its end. */
static bool next_field(cursor *in, field *current) {
    uint8_t header = read_byte(in);
    current->type = header & 15;
    if (current->type == STOP) return false;
    current->id = header >> 4 ? current->id + (header >> 4) : (uint64_t)read_integer(in);
    return in->status == HR_OK;
}

/* Reads a list's header, and returns its length. */
static uint64_t begin_list(cursor *in, int *type) {
    uint8_t header = read_byte(in);
    *type = header & 15;
    return header >> 4 == 15 ? read_varint(in) : header >> 4;
}

static int as_element(int type) {
    return type == YES || type == NO ? BYTE : type;
}

/* Each element takes a byte or fails, so a damaged length cannot make this slow. */
static void skip(cursor *in, int type, int depth) {
    if (depth > HR_PARQUET_MAX_DEPTH) type = STOP;
    switch (type) {
    case YES:
    case NO: break;
    case BYTE: advance(in, 1); break;
    case I16:
    case I32:
    case I64: read_varint(in); break;
    case DOUBLE: advance(in, 8); break;
    case UUID: advance(in, 16); break;
    case BINARY: advance(in, read_varint(in)); break;
    case LIST:
    case SET:
        for (uint64_t left = begin_list(in, &type); left && in->status == HR_OK; left--)
            skip(in, as_element(type), depth + 1);
        break;
    case MAP: {
        uint64_t left = read_varint(in);
        for (int types = left ? read_byte(in) : 0; left && in->status == HR_OK; left--) {
            skip(in, as_element(types >> 4), depth + 1);
            skip(in, as_element(types & 15), depth + 1);
        }
        break;
    }
    case STRUCT:
        for (field each = {0}; next_field(in, &each);) skip(in, each.type, depth + 1);
        break;
    default: fail(in, HR_DATA);
    }
}

/* Skips to a struct's next field with this number and type. False at the struct's end. */
static bool find_field(cursor *in, field *current, field wanted) {
    while (next_field(in, current)) {
        if (current->id == wanted.id && current->type == wanted.type) return true;
        skip(in, current->type, 0);
    }
    return false;
}

static void append(cursor *in, hr_bytes *numbers, int64_t number) {
    if (hr_bytes_append(numbers, &number, sizeof number, NULL) != HR_OK) fail(in, HR_NO_MEMORY);
}

/* A ColumnChunk: where its pages are in the file, and where the footer says that. */
typedef struct column {
    int64_t start;
    int64_t size;
    int64_t values[METADATA_DICTIONARY_PAGE + 1]; /* by field; 0 if it is absent */
    size_t value_at[METADATA_DICTIONARY_PAGE + 1];
} column;

static column read_column(cursor *in) {
    column found = {0};
    for (field outer = {0}; find_field(in, &outer, (field){COLUMN_METADATA, STRUCT});) {
        for (field each = {0}; next_field(in, &each);) {
            if (each.type == I64 && each.id <= METADATA_DICTIONARY_PAGE) {
                found.value_at[each.id] = in->at;
                found.values[each.id] = read_integer(in);
            } else {
                skip(in, each.type, 0);
            }
        }
    }
    int64_t data = found.values[METADATA_DATA_PAGE];
    int64_t dictionary = found.values[METADATA_DICTIONARY_PAGE]; /* some writers give 0 for none */
    found.start = dictionary > 0 && dictionary < data ? dictionary : data;
    found.size = found.values[METADATA_COMPRESSED_SIZE];
    return found;
}

static void index_column(cursor *in, hr_parquet_index *index) {
    column found = read_column(in);
    append(in, &index->columns, found.start);
    append(in, &index->columns, found.size);
}

static void index_group(cursor *in, hr_parquet_index *index) {
    int type;
    for (field each = {0}; find_field(in, &each, (field){GROUP_COLUMNS, LIST});)
        for (uint64_t left = begin_list(in, &type); left && in->status == HR_OK; left--)
            index_column(in, index);
}

hr_status hr_parquet_index_footer(const uint8_t *footer, size_t size, hr_parquet_index *out,
                                  hr_error *err) {
    cursor in = {footer, 0, size, HR_OK};
    for (field each = {0}; find_field(&in, &each, (field){FILE_ROW_GROUPS, LIST});) {
        if (out->groups.size) fail(&in, HR_DATA); /* a second list */
        append(&in, &out->groups, (int64_t)in.at);
        int type;
        for (uint64_t left = begin_list(&in, &type); left && in.status == HR_OK; left--) {
            append(&in, &out->groups, (int64_t)in.at);
            index_group(&in, out);
        }
        append(&in, &out->groups, (int64_t)in.at);
    }
    if (!out->groups.size) fail(&in, HR_DATA);
    if (in.status == HR_NO_MEMORY) return hr_fail_memory(err, "the index of a Parquet footer");
    if (in.status == HR_OK) return HR_OK;
    return hr_fail(err, HR_DATA, "its footer is damaged at byte %zu of %zu", in.at, size);
}

void hr_parquet_index_free(hr_parquet_index *index) {
    hr_bytes_free(&index->groups);
    hr_bytes_free(&index->columns);
}

typedef struct mover {
    cursor in;
    size_t copied; /* how much of the input is in the output */
    int64_t group;
    int64_t position; /* of the next column, in the new file */
    hr_parquet_moved *out;
} mover;

static void put(mover *self, const uint8_t *data, size_t size) {
    if (hr_bytes_append(&self->out->groups, data, size, NULL) != HR_OK)
        fail(&self->in, HR_NO_MEMORY);
}

/* Copies the input up to the integer at `at`, and puts a value that is not negative in its place.
 */
static void replace_integer(mover *self, size_t at, int64_t value) {
    if (at < self->copied) fail(&self->in, HR_DATA); /* the fields are out of order */
    if (self->in.status != HR_OK) return;
    put(self, self->in.data + self->copied, at - self->copied);
    cursor old = {self->in.data, at, self->in.size, HR_OK};
    read_varint(&old);
    self->copied = old.at;
    uint8_t varint[10];
    size_t size = 0;
    uint64_t zigzag = (uint64_t)value << 1;
    for (; zigzag >= 128; zigzag >>= 7) varint[size++] = (uint8_t)(zigzag | 128);
    varint[size++] = (uint8_t)zigzag;
    put(self, varint, size);
}

static void add_span(mover *self, int64_t start, int64_t end) {
    hr_bytes *spans = &self->out->spans;
    int64_t *last = spans->size ? (int64_t *)(spans->data + spans->size) - 3 : NULL;
    int64_t span[] = {self->group, start, end};
    if (last && last[0] == self->group && last[2] == start)
        last[2] = end;
    else if (hr_bytes_append(spans, span, sizeof span, NULL) != HR_OK)
        fail(&self->in, HR_NO_MEMORY);
}

static bool is_plausible(int64_t offset) {
    return offset >= 0 && offset < INT64_MAX / 4;
}

static void move_column(mover *self, const column *old) {
    int64_t data = old->values[METADATA_DATA_PAGE];
    int64_t dictionary = old->values[METADATA_DICTIONARY_PAGE];
    if (old->start <= 0 || !is_plausible(data) || !is_plausible(dictionary) ||
        !is_plausible(old->size) || !is_plausible(self->position))
        fail(&self->in, HR_DATA);
    if (self->in.status != HR_OK) return;
    int64_t shift = self->position - old->start;
    replace_integer(self, old->value_at[METADATA_DATA_PAGE], data + shift);
    if (dictionary)
        replace_integer(self, old->value_at[METADATA_DICTIONARY_PAGE], dictionary + shift);
    add_span(self, old->start, old->start + old->size);
    self->position += old->size;
}

static void move_group(mover *self, const uint8_t *chosen, size_t n_columns) {
    cursor *in = &self->in;
    int lists = 0;
    for (field each = {0}; find_field(in, &each, (field){GROUP_COLUMNS, LIST}); lists++) {
        int type;
        if (begin_list(in, &type) != n_columns) fail(in, HR_DATA);
        for (size_t i = 0; i < n_columns && in->status == HR_OK; i++) {
            column old = read_column(in);
            if (chosen[i]) move_column(self, &old);
        }
    }
    if (lists != 1) fail(in, HR_DATA);
}

hr_status hr_parquet_move_groups(const uint8_t *groups, size_t size, const uint8_t *chosen,
                                 size_t n_columns, hr_parquet_moved *out, hr_error *err) {
    mover self = {.in = {groups, 0, size, HR_OK}, .position = sizeof "PAR1" - 1, .out = out};
    for (; self.in.at < size && self.in.status == HR_OK; self.group++)
        move_group(&self, chosen, n_columns);
    if (self.copied < size) put(&self, groups + self.copied, size - self.copied);
    if (self.in.status == HR_NO_MEMORY) return hr_fail_memory(err, "a Parquet footer");
    return self.in.status == HR_OK ? HR_OK : hr_fail(err, HR_DATA, "a row group is damaged");
}

void hr_parquet_moved_free(hr_parquet_moved *moved) {
    hr_bytes_free(&moved->groups);
    hr_bytes_free(&moved->spans);
}
