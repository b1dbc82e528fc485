/* A text is refused, or its chunks can be read with the types that the metadata scan found. Where
 * the text is cut makes no difference, and a text that was not scanned does no harm.
 *
 * Most texts are valid rows with a few bytes changed. Some are the input itself. */
#include "formats/json.h"

#include "input.h"
#include "target.h"

#define DRAW_FROM(choices) ((choices)[draw(sizeof(choices) / sizeof *(choices))])

enum {
    MOST_CHUNKS = 64,
};

typedef struct result {
    hr_json_metadata_scan *metadata_scan;
    hr_status status;
    int64_t rows;
    size_t n_chunks;
    hr_value chunks[MOST_CHUNKS];
    int64_t chunk_rows[MOST_CHUNKS];
    struct ArrowSchema schema;
    hr_arrow_type type;
} result;

int64_t fuzzed_batches;

/* Values of one `shape` have one type, but for a few. */
static void write_value(hr_bytes *text, unsigned shape, int depth) {
    static const char *const scalars[][4] = {
        {"true", "false", "true", "null"},
        {"0", "-12", "9223372036854775807", "-0"},
        {"18446744073709551615", "1", "9007199254740993", "7"},
        {"1.5", "-1e-400", "NaN", "0.12345678901234567890123E+5"},
        {"\"\"", "\"plain and long enough\"", "\"\\n\\u00e9\\ud83d\\ude00\"", "\"é中😀\""},
        {"-Infinity", "\"\\ud800\\u0000\"", "{}", "18446744073709551616"},
    };
    if (draw(32) == 31) shape = (unsigned)draw(256);
    if (draw(16) == 15) {
        hr_bytes_print(text, "null");
    } else if (shape % 8 < 6 || depth == 0) {
        hr_bytes_print(text, "%s", DRAW_FROM(scalars[shape % 8 % 6]));
    } else if (shape % 8 == 6) {
        hr_bytes_print(text, "[");
        for (int left_over = draw(4); left_over > 0; left_over--) {
            write_value(text, shape / 8, depth - 1);
            hr_bytes_print(text, "%s", left_over > 1 ? ", " : "");
        }
        hr_bytes_print(text, "]");
    } else {
        hr_bytes_print(text, "{\"x\":");
        write_value(text, shape / 8, depth - 1);
        hr_bytes_print(text, ",\"\\u0079\":");
        write_value(text, shape / 64, depth - 1);
        hr_bytes_print(text, "}");
    }
}

static void write_rows(hr_bytes *text) {
    static const char *const keys[] = {"a", "b", "\\u0061", ""};
    static const char *const gaps[] = {"\n", "\r\n", "", "\n\xEF\xBB\xBF"};
    unsigned shapes[3];
    for (int i = 0; i < 3; i++) shapes[i] = (unsigned)(draw(256) << 8 | draw(256) | draw(2) * 6);
    bool is_array = draw(3) == 0;
    hr_bytes_print(text, is_array ? "[" : " ");
    for (int rows = 1 + draw(12); rows > 0; rows--) {
        hr_bytes_print(text, "{");
        for (int members = draw(5); members > 0; members--) {
            int key = draw(4);
            hr_bytes_print(text, "\"%s\": ", keys[key]);
            write_value(text, shapes[key == 3 ? 2 : key % 2], 3);
            hr_bytes_print(text, "%s", members > 1 ? "," : "");
        }
        hr_bytes_print(text, "}%s%s", is_array && rows > 1 ? "," : "", DRAW_FROM(gaps));
    }
    if (is_array) hr_bytes_print(text, "]");
}

static void damage(hr_bytes *text) {
    size_t at = (size_t)(draw(256) << 8 | draw(256)) % text->size;
    text->data[at] = draw(2) ? DRAW_FROM("\"\\{}[],:-.0eu\n") : (char)draw(256);
    if (draw(4) == 0) text->size = at + 1;
}

/* With no extra byte, so that a sanitizer sees any read past its end. */
static char *exact_copy(hr_value text) {
    char *copy = malloc(text.size ? text.size : 1);
    require(copy, "no memory");
    return memcpy(copy, text.data, text.size);
}

static void metadata_scan_in_steps(result *out, hr_value text, size_t step) {
    require(hr_json_metadata_scan_new(&out->metadata_scan, NULL) == HR_OK, "no survey");
    hr_json_metadata_scan_begin(out->metadata_scan);
    for (size_t start = 0, end = 0; end < text.size && out->status == HR_OK;) {
        end = end + step < text.size ? end + step : text.size;
        char *copy = exact_copy((hr_value){text.data + start, end - start});
        hr_json_progress done;
        out->status = hr_json_metadata_scan_read(out->metadata_scan, (hr_value){copy, end - start},
                                                 end == text.size, &done, NULL);
        free(copy);
        require(done.used <= done.fault && done.fault <= end - start, "an offset outside the text");
        out->chunk_rows[out->n_chunks] = done.rows;
        out->chunks[out->n_chunks++] = (hr_value){text.data + start, done.used};
        out->rows += done.rows;
        start += done.used;
    }
    require(out->status == HR_OK || out->status == HR_DATA, "an odd status");
    require(hr_json_metadata_scan_schema(out->metadata_scan, &out->schema, NULL) == HR_OK,
            "no schema");
    require(hr_arrow_type_parse(&out->schema, &out->type, NULL) == HR_OK, "a bad schema");
}

/* Returns its rows, or -1 if it is refused. */
static int64_t read_chunk(const result *found, hr_value text) {
    char *copy = exact_copy(text);
    hr_array array;
    hr_status status =
        hr_json_chunk_read((hr_value){copy, text.size}, &found->schema, &array, NULL);
    free(copy);
    require(status == HR_OK || (status == HR_DATA && !array.release), "an odd failure");
    if (status != HR_OK) return -1;
    require(hr_array_check(&found->type, &array, NULL) == HR_OK, "a bad array");
    int64_t rows = array.length;
    array.release(&array);
    fuzzed_batches++;
    return rows;
}

static void free_result(result *found) {
    found->schema.release(&found->schema);
    hr_arrow_type_free(&found->type);
    hr_json_metadata_scan_free(found->metadata_scan);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input = data;
    left = size;
    hr_bytes text = {0};
    size_t step = (size_t)draw(40);
    if (draw(8) == 7 && left > 0)
        require(hr_bytes_append(&text, input, left, NULL) == HR_OK, "no memory");
    else
        write_rows(&text);
    if (draw(3) == 2) damage(&text);

    result whole = {0};
    result cut = {0};
    metadata_scan_in_steps(&whole, (hr_value){text.data, text.size}, text.size);
    metadata_scan_in_steps(&cut, (hr_value){text.data, text.size},
                           step + text.size / MOST_CHUNKS + 1);
    require(whole.status == cut.status && whole.rows == cut.rows, "cuts change the rows");
    if (cut.status == HR_OK) {
        require(hr_arrow_type_equals(&whole.type, &cut.type), "cuts change the types");
        for (size_t i = 0; i < cut.n_chunks; i++)
            require(read_chunk(&cut, cut.chunks[i]) == cut.chunk_rows[i], "a chunk has other rows");
    }
    damage(&text);
    read_chunk(&whole, (hr_value){text.data, text.size});
    free_result(&whole);
    free_result(&cut);
    hr_bytes_free(&text);
    return 0;
}
