#include "formats/json_shape.h"

#include "table/builder.h"

#include <stdlib.h>

enum {
    MOST_DEPTH = 32, /* Arrow's libraries stop at 64 */
    MOST_MEMBERS = 1000,
};

enum {
    SEEN_NULL = 1 << 0,
    SEEN_FLOAT = 1 << 1,
    SEEN_INTEGER = 1 << 2,
    SEEN_NEGATIVE = 1 << 3,
    SEEN_OVER_INT64 = 1 << 4,
    SEEN_NO_DOUBLE = 1 << 5, /* an integer that a double would round */
};

typedef struct reading {
    hr_json_scanner *scanner;
    size_t room;
    int64_t bytes;
} reading;

hr_status hr_json_shape_name(hr_json_shape *shape, hr_value name, hr_error *err) {
    if (!(shape->name = calloc(name.size + 1, 1))) return hr_fail_memory(err, "a JSON key");
    memcpy(shape->name, name.data, name.size);
    shape->name_size = name.size;
    return HR_OK;
}

/* Returns how many there were, at any depth. */
static size_t free_parts(hr_json_shape *shape) {
    size_t count = shape->n_parts;
    for (size_t i = 0; i < shape->n_parts; i++) {
        count += free_parts(&shape->parts[i]);
        free(shape->parts[i].name);
    }
    free(shape->parts);
    shape->parts = NULL;
    shape->n_parts = 0;
    return count;
}

void hr_json_shape_free(hr_json_shape *shape) {
    free_parts(shape);
    free(shape->name);
}

/* The functions from here to `add` return false if the value does not fit, or on a failure. */

static bool add_part(reading *self, hr_json_shape *shape, hr_value name) {
    hr_json_scanner *scanner = self->scanner;
    if (self->room == 0 || shape->n_parts == MOST_MEMBERS || scanner->depth > MOST_DEPTH)
        return false;
    hr_json_shape *parts = realloc(shape->parts, (shape->n_parts + 1) * sizeof *parts);
    if (!parts) return hr_json_check(scanner, hr_fail_memory(scanner->err, "a JSON key"));
    shape->parts = parts;
    self->room--;
    hr_json_shape *part = &parts[shape->n_parts++];
    *part = (hr_json_shape){0};
    return hr_json_check(scanner, hr_json_shape_name(part, name, scanner->err));
}

static bool is_named(const hr_json_shape *shape, hr_value name) {
    return shape->name_size == name.size && memcmp(shape->name, name.data, name.size) == 0;
}

/* The member that the key of that number names, or NULL. */
static hr_json_shape *member_for(reading *self, hr_json_shape *shape, size_t number,
                                 const hr_json_token *key) {
    if (number < shape->n_parts)
        return is_named(&shape->parts[number], key->text) ? &shape->parts[number] : NULL;
    if (shape->has_all_keys || key->flags & (HR_JSON_NUL | HR_JSON_SURROGATE)) return NULL;
    for (size_t i = 0; i < shape->n_parts; i++)
        if (is_named(&shape->parts[i], key->text)) return NULL;
    return add_part(self, shape, key->text) ? &shape->parts[shape->n_parts - 1] : NULL;
}

static bool add_number(hr_json_shape *shape, const hr_json_token *number) {
    if (number->flags & HR_JSON_FLOAT) {
        shape->seen |= SEEN_FLOAT;
        return true;
    }
    uint64_t digits = number->digits;
    bool is_negative = number->flags & HR_JSON_MINUS && digits > 0;
    bool is_large = digits - is_negative > INT64_MAX;
    shape->seen |=
        SEEN_INTEGER | (is_negative ? SEEN_NEGATIVE : 0) | (is_large ? SEEN_OVER_INT64 : 0);
    if (digits >> 53 && digits >> __builtin_ctzll(digits) >> 53) shape->seen |= SEEN_NO_DOUBLE;
    return !(number->flags & HR_JSON_MANY_DIGITS);
}

static bool add(reading *self, hr_json_shape *shape);

static bool add_elements(reading *self, hr_json_shape *shape) {
    if (shape->n_parts == 0 && !add_part(self, shape, (hr_value){"item", 4})) return false;
    for (size_t i = 0; hr_json_next_element(self->scanner, i); i++)
        if (!add(self, shape->parts)) return false;
    return self->scanner->status == HR_OK;
}

static bool add_members(reading *self, hr_json_shape *shape) {
    hr_json_token key;
    size_t count = 0;
    for (; hr_json_next_member(self->scanner, count, &key); count++) {
        hr_json_shape *member = member_for(self, shape, count, &key);
        if (!member || !add(self, member)) return false;
    }
    if (self->scanner->status != HR_OK) return false;
    shape->has_all_keys = true;
    return count > 0 && count == shape->n_parts;
}

static bool add(reading *self, hr_json_shape *shape) {
    hr_json_token token;
    hr_json_kind kind = hr_json_read(self->scanner, &token);
    if (kind == HR_JSON_NULL) {
        shape->seen |= SEEN_NULL;
        return true;
    }
    if (kind == HR_JSON_NONE || (shape->kind != HR_JSON_NONE && shape->kind != kind)) return false;
    shape->kind = kind;
    switch (kind) {
    case HR_JSON_NUMBER: self->bytes += 8; return add_number(shape, &token);
    case HR_JSON_STRING:
        self->bytes += 4 + (int64_t)token.text.size;
        return !(token.flags & HR_JSON_SURROGATE);
    case HR_JSON_ARRAY: self->bytes += 4; return add_elements(self, shape);
    case HR_JSON_OBJECT: return add_members(self, shape);
    default: return true;
    }
}

int64_t hr_json_shape_add(hr_json_shape *column, hr_json_scanner *scanner, size_t *room) {
    if (!column->is_irregular) {
        const char *start = scanner->at;
        int depth = scanner->depth;
        reading self = {scanner, *room, 0};
        bool fits = add(&self, column);
        *room = self.room;
        if (fits || scanner->status != HR_OK) return self.bytes;
        column->is_irregular = true;
        *room += free_parts(column);
        scanner->at = start;
        scanner->depth = depth;
    }
    return 8 + (int64_t)hr_json_skip(scanner).size;
}

static bool has_all(unsigned seen, unsigned wanted) {
    return (seen & wanted) == wanted;
}

/* Whether batches would show the values as they were written. They cannot show a null in place of
 * an object, nor of most members. Outside objects, an integer may become a float that equals it. */
static bool is_exact(const hr_json_shape *shape, bool is_in_object) {
    unsigned seen = shape->seen;
    if (has_all(seen, SEEN_FLOAT | SEEN_INTEGER) && (is_in_object || seen & SEEN_NO_DOUBLE))
        return false;
    if (has_all(seen, SEEN_NEGATIVE | SEEN_OVER_INT64) && !(seen & SEEN_FLOAT)) return false;
    bool is_text = shape->kind == HR_JSON_NONE || shape->kind == HR_JSON_STRING;
    if (is_in_object && seen & SEEN_NULL && !is_text) return false;
    for (size_t i = 0; i < shape->n_parts; i++)
        if (!is_exact(&shape->parts[i], is_in_object || shape->kind == HR_JSON_OBJECT))
            return false;
    return true;
}

static const char *format_of(const hr_json_shape *shape) {
    switch (shape->kind) {
    case HR_JSON_BOOL: return "b";
    case HR_JSON_STRING: return "u";
    case HR_JSON_ARRAY: return "+l";
    case HR_JSON_OBJECT: return "+s";
    case HR_JSON_NUMBER:
        if (shape->seen & SEEN_FLOAT) return "g";
        return shape->seen & SEEN_OVER_INT64 ? "L" : "l";
    default: return "n";
    }
}

static hr_status describe(const hr_json_shape *shape, struct ArrowSchema *out, hr_error *err) {
    HR_TRY(hr_arrow_schema_make(out, format_of(shape), shape->name, shape->n_parts, err));
    for (size_t i = 0; i < shape->n_parts; i++)
        HR_TRY(describe(&shape->parts[i], out->children[i], err));
    return HR_OK;
}

hr_status hr_json_shape_describe(const hr_json_shape *column, bool has_gaps,
                                 struct ArrowSchema *out, hr_error *err) {
    bool lacks_objects = column->kind == HR_JSON_OBJECT && (has_gaps || column->seen & SEEN_NULL);
    if (column->is_irregular || lacks_objects || !is_exact(column, false))
        return hr_arrow_schema_make(out, "U", column->name, 0, err);
    return describe(column, out, err);
}
