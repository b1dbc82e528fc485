#include "formats/json.h"

#include "fields/vocabulary.h"
#include "formats/json_shape.h"
#include "table/builder.h"

#include <stdlib.h>

enum {
    SPARSE_COLUMNS = 250,
    SPARSE_CELLS = 10 * 1000 * 1000,
    SPARSE_PERCENT = 1,
};

/* Where the reading is, in a file. */
typedef enum stage {
    AT_START,
    AMONG_OBJECTS,
    AT_FIRST_ELEMENT,
    AFTER_ELEMENT,
    AFTER_COMMA,
    AFTER_ARRAY,
} stage;

typedef struct column {
    hr_json_shape shape;
    hr_json_column totals;
    int64_t last_row;  /* that had the key, from 1 */
    int64_t last_file; /* likewise */
} column;

struct hr_json_metadata_scan {
    hr_vocabulary chosen;
    hr_vocabulary numbers; /* of the columns, by key */
    hr_bytes columns;
    hr_bytes present;
    size_t room; /* for more columns and parts of them */
    int64_t rows;
    int64_t values;
    int64_t files;
    stage stage;
};

static column *column_at(const hr_json_metadata_scan *self, size_t number) {
    return (column *)self->columns.data + number;
}

hr_status hr_json_metadata_scan_new(hr_json_metadata_scan **out, hr_error *err) {
    if (!(*out = calloc(1, sizeof **out))) return hr_fail_memory(err, "reading JSON");
    (*out)->room = HR_MAX_FIELDS;
    return HR_OK;
}

void hr_json_metadata_scan_free(hr_json_metadata_scan *metadata_scan) {
    if (!metadata_scan) return;
    for (size_t i = 0; i < hr_json_metadata_scan_count_columns(metadata_scan); i++)
        hr_json_shape_free(&column_at(metadata_scan, i)->shape);
    hr_vocabulary_free(&metadata_scan->chosen);
    hr_vocabulary_free(&metadata_scan->numbers);
    hr_bytes_free(&metadata_scan->columns);
    hr_bytes_free(&metadata_scan->present);
    free(metadata_scan);
}

hr_status hr_json_metadata_scan_choose(hr_json_metadata_scan *metadata_scan, hr_value key,
                                       hr_error *err) {
    return hr_vocabulary_add(&metadata_scan->chosen, key, 0, err);
}

void hr_json_metadata_scan_begin(hr_json_metadata_scan *metadata_scan) {
    metadata_scan->files++;
    metadata_scan->present.size = 0;
    metadata_scan->stage = AT_START;
}

static hr_status add_column(hr_json_metadata_scan *self, const hr_json_token *key, hr_error *err) {
    if (key->flags & (HR_JSON_NUL | HR_JSON_SURROGATE))
        return hr_fail(
            err, HR_DATA,
            "a key with \\u0000 or half of a surrogate pair cannot name a column; choose "
            "the others with columns=");
    if (self->room == 0)
        return hr_fail(err, HR_DATA,
                       "there are over %d columns and parts of columns; choose some with columns=",
                       HR_MAX_FIELDS);
    self->room--;
    size_t number = hr_json_metadata_scan_count_columns(self);
    HR_TRY(hr_bytes_append(&self->columns, &(column){0}, sizeof(column), err));
    HR_TRY(hr_json_shape_name(&column_at(self, number)->shape, key->text, err));
    return hr_vocabulary_add(&self->numbers, key->text, (int64_t)number, err);
}

static void read_member(hr_json_metadata_scan *self, hr_json_scanner *scanner,
                        const hr_json_token *key) {
    const int64_t *known = hr_vocabulary_find(&self->numbers, key->text);
    if (!known && self->chosen.count && !hr_vocabulary_find(&self->chosen, key->text)) {
        hr_json_skip(scanner);
        return;
    }
    size_t number = known ? (size_t)*known : hr_json_metadata_scan_count_columns(self);
    if (!known && !hr_json_check(scanner, add_column(self, key, scanner->err))) return;
    column *found = column_at(self, number);
    if (found->last_file != self->files)
        hr_json_check(scanner,
                      hr_bytes_append(&self->present, &number, sizeof number, scanner->err));
    found->last_file = self->files;
    int64_t bytes = hr_json_shape_add(&found->shape, scanner, &self->room);
    /* A key may come twice, and a row that a text's end cuts is read again. */
    if (scanner->status != HR_OK || found->last_row > self->rows) return;
    found->last_row = self->rows + 1;
    self->values++;
    found->totals.values++;
    found->totals.bytes += bytes;
}

/* A row takes room in every column, so keys that are data would take rows times rows. */
static bool is_mostly_empty(const hr_json_metadata_scan *self) {
    int64_t columns = (int64_t)hr_json_metadata_scan_count_columns(self);
    int64_t cells = columns * self->rows;
    return self->chosen.count == 0 && columns > SPARSE_COLUMNS && cells > SPARSE_CELLS &&
           self->values < cells / 100 * SPARSE_PERCENT;
}

static void read_row(hr_json_metadata_scan *self, hr_json_scanner *scanner) {
    if (is_mostly_empty(self))
        scanner->status =
            hr_fail(scanner->err, HR_DATA,
                    "the rows so far have %zu different keys, and each has under %d%% of them; "
                    "every key becomes a column, so choose some with columns=, or put keys "
                    "that are data within an object",
                    hr_json_metadata_scan_count_columns(self), SPARSE_PERCENT);
    hr_json_token token;
    hr_json_read(scanner, &token);
    for (size_t i = 0; hr_json_next_member(scanner, i, &token); i++)
        read_member(self, scanner, &token);
    if (scanner->status != HR_OK) return;
    self->rows++;
    self->stage = self->stage <= AMONG_OBJECTS ? AMONG_OBJECTS : AFTER_ELEMENT;
}

/* Reads a row, or a bracket or comma of the array that holds the rows. */
static void read_next(hr_json_metadata_scan *self, hr_json_scanner *scanner, int byte) {
    static const char *const faults[] = {
        [AT_START] = "expected a JSON object, or an array of objects",
        [AMONG_OBJECTS] = "expected the next row, which must be a JSON object",
        [AT_FIRST_ELEMENT] =
            "rows must be JSON objects, one after another or in one array, but this "
            "array has something else",
        [AFTER_ELEMENT] = "expected ',' or ']'",
        [AFTER_COMMA] = "expected the array's next row, which must be a JSON object",
        [AFTER_ARRAY] = "rows must be JSON objects, one after another or in one array, but more "
                        "follows this file's first array",
    };
    stage now = self->stage;
    if (byte == '{' && now != AFTER_ELEMENT && now != AFTER_ARRAY) {
        read_row(self, scanner);
        return;
    }
    if (byte == '[' && now == AT_START)
        self->stage = AT_FIRST_ELEMENT;
    else if (byte == ',' && now == AFTER_ELEMENT)
        self->stage = AFTER_COMMA;
    else if (byte == ']' && (now == AT_FIRST_ELEMENT || now == AFTER_ELEMENT))
        self->stage = AFTER_ARRAY;
    else
        scanner->status = hr_fail(scanner->err, HR_DATA, "%s", faults[now]);
    if (scanner->status == HR_OK) scanner->at++;
}

hr_status hr_json_metadata_scan_read(hr_json_metadata_scan *metadata_scan, hr_value text,
                                     bool is_last, hr_json_progress *progress, hr_error *err) {
    hr_json_scanner scanner = {.at = text.data, .end = text.data + text.size, .err = err};
    int64_t rows_before = metadata_scan->rows;
    const char *start;
    for (;;) {
        int byte = hr_json_peek_between_rows(&scanner);
        start = scanner.at;
        if (byte >= 0) read_next(metadata_scan, &scanner, byte);
        if (byte < 0 || scanner.status != HR_OK || scanner.at - start > HR_JSON_MAX_ROW_BYTES)
            break;
    }
    hr_bytes_free(&scanner.key);
    *progress = (hr_json_progress){metadata_scan->rows - rows_before, (size_t)(start - text.data),
                                   (size_t)(scanner.at - text.data)};
    if (scanner.at - start > HR_JSON_MAX_ROW_BYTES) {
        progress->fault = progress->used;
        return hr_fail(err, HR_DATA,
                       "a row is over the limit of %d MiB; if this object holds the rows under a "
                       "key such as \"data\", jq -c '.data[]' makes lines of them",
                       HR_JSON_MAX_ROW_BYTES >> 20);
    }
    /* A fault so near to the end may be a token that goes on in the next text. */
    if (scanner.status == HR_DATA && !is_last && scanner.end - scanner.at < HR_JSON_MAX_LOOK_AHEAD)
        return HR_OK;
    bool is_in_array =
        metadata_scan->stage >= AT_FIRST_ELEMENT && metadata_scan->stage < AFTER_ARRAY;
    if (is_last && scanner.at == scanner.end && (scanner.status == HR_DATA || is_in_array))
        return hr_fail(err, HR_DATA, "the file is cut short");
    return scanner.status;
}

size_t hr_json_metadata_scan_count_columns(const hr_json_metadata_scan *metadata_scan) {
    return metadata_scan->columns.size / sizeof(column);
}

const size_t *hr_json_metadata_scan_present(const hr_json_metadata_scan *metadata_scan,
                                            size_t *count) {
    *count = metadata_scan->present.size / sizeof(size_t);
    return (const size_t *)metadata_scan->present.data;
}

hr_json_column hr_json_metadata_scan_column(const hr_json_metadata_scan *metadata_scan,
                                            size_t number) {
    return column_at(metadata_scan, number)->totals;
}

hr_status hr_json_metadata_scan_schema(const hr_json_metadata_scan *metadata_scan,
                                       struct ArrowSchema *out, hr_error *err) {
    HR_TRY(hr_arrow_schema_make(out, "+s", "", hr_json_metadata_scan_count_columns(metadata_scan),
                                err));
    for (size_t i = 0; i < hr_json_metadata_scan_count_columns(metadata_scan); i++) {
        const column *each = column_at(metadata_scan, i);
        HR_TRY(hr_json_shape_describe(&each->shape, each->totals.values < metadata_scan->rows,
                                      out->children[i], err));
    }
    return HR_OK;
}
