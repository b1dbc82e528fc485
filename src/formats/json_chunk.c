#include "formats/json.h"

#include "fields/vocabulary.h"
#include "formats/json_scanner.h"
#include "table/builder.h"

#include <locale.h>
#include <stdlib.h>

/* An array that grows. A zeroed one can be freed. */
typedef struct builder {
    const hr_arrow_type *type;
    int64_t length;
    hr_bytes validity; /* only as far as the last null */
    hr_bytes values;   /* bits, numbers or offsets */
    hr_bytes text;
    struct builder *children;
} builder;

static void free_builder(builder *self) {
    for (size_t i = 0; self->children && i < self->type->n_children; i++)
        free_builder(&self->children[i]);
    free(self->children);
    hr_bytes_free(&self->validity);
    hr_bytes_free(&self->values);
    hr_bytes_free(&self->text);
}

static bool has_offsets(const builder *self) {
    return self->type->layout == HR_VARYING_BYTES || self->type->layout == HR_LISTS;
}

static hr_status append_word(builder *self, uint64_t word, hr_error *err) {
    size_t width = (size_t)self->type->width;
    char *to = hr_bytes_extend(&self->values, width);
    if (!to) return hr_fail_memory(err, "a column");
    if (width == sizeof word)
        memcpy(to, &word, sizeof word);
    else
        memcpy(to, &(uint32_t){(uint32_t)word}, sizeof(uint32_t));
    return HR_OK;
}

static hr_status append_offset(builder *self, hr_error *err) {
    bool is_list = self->type->layout == HR_LISTS;
    return append_word(self, is_list ? (uint64_t)self->children->length : self->text.size, err);
}

static hr_status set_up(builder *self, const hr_arrow_type *type, hr_error *err) {
    self->type = type;
    if (!(self->children = calloc(type->n_children + 1, sizeof *self)))
        return hr_fail_memory(err, "a column");
    for (size_t i = 0; i < type->n_children; i++)
        HR_TRY(set_up(&self->children[i], &type->children[i], err));
    return has_offsets(self) ? append_offset(self, err) : HR_OK;
}

/* Bits before it that are new are set. */
static hr_status put_bit(hr_bytes *bits, int64_t index, bool value, hr_error *err) {
    size_t byte = (size_t)index / 8;
    if (byte >= bits->size) {
        size_t more = byte + 1 - bits->size;
        void *added = hr_bytes_extend(bits, more);
        if (!added) return hr_fail_memory(err, "a column");
        memset(added, 0xFF, more);
    }
    bits->data[byte] = (char)((bits->data[byte] & ~(1 << index % 8)) | value << index % 8);
    return HR_OK;
}

static hr_status append_null(builder *self, hr_error *err) {
    int64_t index = self->length++;
    if (self->type->layout == HR_NULLS) return HR_OK;
    HR_TRY(put_bit(&self->validity, index, false, err));
    if (has_offsets(self)) return append_offset(self, err);
    if (self->type->layout == HR_BITS) return put_bit(&self->values, index, false, err);
    if (self->type->layout == HR_NUMBERS) return append_word(self, 0, err);
    for (size_t i = 0; i < self->type->n_children; i++)
        HR_TRY(append_null(&self->children[i], err));
    return HR_OK;
}

static void shorten(builder *self, int64_t length) {
    for (int64_t i = length; i < self->length && (size_t)i / 8 < self->validity.size; i++)
        put_bit(&self->validity, i, true, NULL);
    self->length = length;
    int64_t width = self->type->width;
    if (width) self->values.size = (size_t)((length + has_offsets(self)) * width);
    if (has_offsets(self)) length = hr_read_signed(self->values.data + length * width, width);
    if (self->type->layout == HR_VARYING_BYTES) self->text.size = (size_t)length;
    for (size_t i = 0; i < self->type->n_children; i++) shorten(&self->children[i], length);
}

/* Cuts it short, or adds nulls. */
static hr_status resize(builder *self, int64_t length, hr_error *err) {
    if (self->length > length) shorten(self, length);
    while (self->length < length) HR_TRY(append_null(self, err));
    return HR_OK;
}

static hr_status mismatch(hr_error *err) {
    return hr_fail(err, HR_DATA, "the JSON has changed since it was scanned");
}

static hr_status append_number(builder *self, const hr_json_token *number, hr_error *err) {
    uint64_t word = number->flags & HR_JSON_MINUS ? -number->digits : number->digits;
    if (self->type->element == HR_FLOAT64)
        memcpy(&word, &(double){hr_json_to_double(number)}, sizeof word);
    else if (number->flags & (HR_JSON_FLOAT | HR_JSON_MANY_DIGITS))
        return mismatch(err);
    return append_word(self, word, err);
}

static hr_status append(builder *self, hr_json_scanner *scanner);

static hr_status append_elements(builder *self, hr_json_scanner *scanner) {
    for (size_t i = 0; hr_json_next_element(scanner, i); i++)
        HR_TRY(append(self->children, scanner));
    HR_TRY(scanner->status);
    return append_offset(self, scanner->err);
}

/* The metadata scan has seen that all of these objects have the same keys, in the same order. */
static hr_status append_members(builder *self, hr_json_scanner *scanner) {
    hr_json_token key;
    size_t count = 0;
    for (; hr_json_next_member(scanner, count, &key); count++) {
        if (count == self->type->n_children) return mismatch(scanner->err);
        HR_TRY(append(&self->children[count], scanner));
    }
    HR_TRY(scanner->status);
    return count == self->type->n_children ? HR_OK : mismatch(scanner->err);
}

static hr_status append_as_written(builder *self, hr_json_scanner *scanner) {
    hr_value text = hr_json_skip(scanner);
    HR_TRY(scanner->status);
    if (text.data[0] == 'n') return append_null(self, scanner->err);
    self->length++;
    HR_TRY(hr_bytes_append(&self->text, text.data, text.size, scanner->err));
    return append_offset(self, scanner->err);
}

static hr_status append(builder *self, hr_json_scanner *scanner) {
    static const hr_layout layouts[] = {
        [HR_JSON_BOOL] = HR_BITS,
        [HR_JSON_NUMBER] = HR_NUMBERS,
        [HR_JSON_STRING] = HR_VARYING_BYTES,
        [HR_JSON_ARRAY] = HR_LISTS,
        [HR_JSON_OBJECT] = HR_STRUCTS,
    };
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it has been set up */
    if (self->type->format[0] == 'U') return append_as_written(self, scanner);
    hr_error *err = scanner->err;
    hr_json_token token;
    hr_json_kind kind = hr_json_read(scanner, &token);
    HR_TRY(scanner->status);
    if (kind == HR_JSON_NULL) return append_null(self, err);
    if (layouts[kind] != self->type->layout) return mismatch(err);
    int64_t index = self->length++;
    switch (kind) {
    case HR_JSON_BOOL: return put_bit(&self->values, index, token.flags & HR_JSON_TRUE, err);
    case HR_JSON_NUMBER: return append_number(self, &token, err);
    case HR_JSON_ARRAY: return append_elements(self, scanner);
    case HR_JSON_OBJECT: return append_members(self, scanner);
    default:
        if (token.flags & HR_JSON_SURROGATE) return mismatch(err);
        HR_TRY(hr_json_append_string(&token, &self->text, err));
        return append_offset(self, err);
    }
}

static hr_status append_row(builder *rows, const hr_vocabulary *numbers, hr_json_scanner *scanner) {
    hr_json_token token;
    hr_json_read(scanner, &token);
    for (size_t i = 0; hr_json_next_member(scanner, i, &token); i++) {
        const int64_t *number = hr_vocabulary_find(numbers, token.text);
        if (!number) {
            hr_json_skip(scanner);
            continue;
        }
        /* Earlier rows may have lacked the key. If this one has it twice, the last counts. */
        HR_TRY(resize(&rows->children[*number], rows->length, scanner->err));
        HR_TRY(append(&rows->children[*number], scanner));
    }
    rows->length++;
    return scanner->status;
}

static hr_status append_rows(builder *rows, hr_vocabulary *numbers, hr_json_scanner *scanner) {
    size_t n_columns = rows->type->n_children;
    for (size_t i = 0; i < n_columns; i++) {
        const char *name = rows->type->children[i].name;
        HR_TRY(
            hr_vocabulary_add(numbers, (hr_value){name, strlen(name)}, (int64_t)i, scanner->err));
    }
    for (int byte; (byte = hr_json_peek_between_rows(scanner)) >= 0;) {
        if (byte == '{')
            HR_TRY(append_row(rows, numbers, scanner));
        else if (byte == '[' || byte == ',' || byte == ']')
            scanner->at++;
        else
            return mismatch(scanner->err);
    }
    for (size_t i = 0; i < n_columns; i++)
        HR_TRY(resize(&rows->children[i], rows->length, scanner->err));
    return HR_OK;
}

/* Takes the builder's buffers. out: to be released, even on failure. */
static hr_status export(builder *self, hr_array *out, hr_error *err) {
    hr_layout layout = self->type->layout;
    int n_buffers = (layout != HR_NULLS) + (layout != HR_NULLS && layout != HR_STRUCTS) +
                    (layout == HR_VARYING_BYTES);
    HR_TRY(hr_array_make(out, self->length, n_buffers, self->type->n_children, err));
    if (layout == HR_NULLS) out->null_count = self->length;
    if (self->validity.size) {
        HR_TRY(put_bit(&self->validity, self->length, true, err));
        out->null_count = -1;
    }
    hr_bytes *buffers[] = {&self->validity, &self->values, &self->text};
    for (int i = 0; i < n_buffers; i++) {
        hr_array_give(out, i, buffers[i]->data);
        *buffers[i] = (hr_bytes){0};
    }
    for (size_t i = 0; i < self->type->n_children; i++)
        HR_TRY(export(&self->children[i], out->children[i], err));
    return HR_OK;
}

hr_status hr_json_chunk_read(hr_value text, const struct ArrowSchema *schema, hr_array *out,
                             hr_error *err) {
    *out = (hr_array){0};
    if (text.size > INT32_MAX) return hr_fail(err, HR_INVALID, "a chunk of JSON is over 2 GiB");
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return hr_fail_memory(err, "a locale");
    locale_t previous = uselocale(plain);
    hr_json_scanner scanner = {
        .at = text.data, .end = text.data + text.size, .is_utf8 = true, .err = err};
    hr_arrow_type type;
    hr_vocabulary numbers = {0};
    builder rows = {0};
    hr_status status = hr_arrow_type_parse(schema, &type, err);
    if (status == HR_OK) status = set_up(&rows, &type, err);
    if (status == HR_OK) status = append_rows(&rows, &numbers, &scanner);
    if (status == HR_OK) status = export(&rows, out, err);
    if (status != HR_OK && out->release) out->release(out);
    free_builder(&rows);
    hr_vocabulary_free(&numbers);
    hr_arrow_type_free(&type);
    hr_bytes_free(&scanner.key);
    uselocale(previous);
    freelocale(plain);
    return status;
}
