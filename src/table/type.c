#include "table/type.h"

#include "table/computed.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_SCALE = 300, /* what a double can follow */
};

/* A format that ends in * stands for all that begin so. */
static const struct {
    const char *format;
    hr_layout layout;
    hr_type element;
    int width;
} formats[] = {
    {"n", HR_NULLS, HR_UTF8, 0},          {"b", HR_BITS, HR_BOOL, 0},
    {"z", HR_VARYING_BYTES, HR_BYTES, 4}, {"Z", HR_VARYING_BYTES, HR_BYTES, 8},
    {"u", HR_VARYING_BYTES, HR_UTF8, 4},  {"U", HR_VARYING_BYTES, HR_UTF8, 8},
    {"vz", HR_BYTE_VIEWS, HR_BYTES, 16},  {"vu", HR_BYTE_VIEWS, HR_UTF8, 16},
    {"tdD", HR_NUMBERS, HR_INT32, 4},     {"tdm", HR_NUMBERS, HR_INT64, 8},
    {"tts", HR_NUMBERS, HR_INT32, 4},     {"ttm", HR_NUMBERS, HR_INT32, 4},
    {"ttu", HR_NUMBERS, HR_INT64, 8},     {"ttn", HR_NUMBERS, HR_INT64, 8},
    {"ts*", HR_NUMBERS, HR_INT64, 8},     {"tD*", HR_NUMBERS, HR_INT64, 8},
    {"+l", HR_LISTS, .width = 4},         {"+L", HR_LISTS, .width = 8},
    {"+vl", HR_LIST_VIEWS, .width = 4},   {"+vL", HR_LIST_VIEWS, .width = 8},
    {"+m", HR_LISTS, .width = 4},         {"+s", HR_STRUCTS, .width = 0},
};

static bool matches(const char *format, const char *pattern) {
    size_t length = strlen(pattern);
    if (pattern[length - 1] == '*') return strncmp(format, pattern, length - 1) == 0;
    return strcmp(format, pattern) == 0;
}

/* Reads up to `most` numbers with commas between them, and returns how many; 0 for other text. */
static int read_numbers(const char *text, long *numbers, int most) {
    for (int n = 0; n < most; text++) {
        char *end;
        numbers[n++] = strtol(text, &end, 10);
        if (end == text || (*end && *end != ',')) return 0;
        if (!*(text = end)) return n;
    }
    return 0;
}

static void set_layout(hr_arrow_type *type, hr_layout layout, hr_type element, int64_t width) {
    type->layout = layout;
    type->element = element;
    type->width = width;
}

static void read_format(hr_arrow_type *type) {
    const char *format = type->format;
    for (hr_type number = HR_INT8; number <= HR_FLOAT64; number++)
        if (strcmp(format, hr_types[number].format) == 0)
            set_layout(type, HR_NUMBERS, number, (int64_t)hr_types[number].size);
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++)
        if (matches(format, formats[i].format))
            set_layout(type, formats[i].layout, formats[i].element, formats[i].width);

    if (strcmp(format, HR_COMPUTED_FORMAT) == 0) type->layout = HR_COMPUTED;

    long n[3] = {0, 0, 128};
    bool is_list = matches(format, "+w:*");
    if (is_list || matches(format, "w:*")) {
        if (read_numbers(strchr(format, ':') + 1, n, 1) && n[0] >= 0 && n[0] <= INT32_MAX)
            set_layout(type, is_list ? HR_FIXED_LISTS : HR_FIXED_BYTES, HR_BYTES, n[0]);
    } else if (matches(format, "d:*") && read_numbers(format + 2, n, 3) >= 2 &&
               n[1] >= -MOST_SCALE && n[1] <= MOST_SCALE &&
               (n[2] == 32 || n[2] == 64 || n[2] == 128 || n[2] == 256)) {
        set_layout(type, HR_DECIMALS, n[1] ? HR_FLOAT64 : HR_INT64, n[2] / 8);
        type->scale = (int)n[1];
    }
}

static bool is_integer(const hr_arrow_type *type) {
    return type->layout == HR_NUMBERS && !type->format[1] && hr_types[type->element].kind != 'f';
}

/* room: how many more fields there may be. */
static hr_status parse(const struct ArrowSchema *schema, hr_arrow_type *type, int depth,
                       int64_t *room, hr_error *err) {
    if (!schema || !schema->format || schema->n_children < 0 ||
        (schema->n_children && !schema->children))
        return hr_fail(err, HR_DATA, "its Arrow schema is incomplete");
    type->name = strdup(schema->name ? schema->name : "");
    type->format = strdup(schema->format);
    if (!type->name || !type->format) return hr_fail_memory(err, "a schema");
    read_format(type);
    if (schema->dictionary) type->layout = is_integer(type) ? HR_DICTIONARY : HR_OTHER_LAYOUT;
    if (depth == HR_MAX_NESTING && type->layout >= HR_LISTS) type->layout = HR_OTHER_LAYOUT;
    if (type->layout < HR_LISTS) return HR_OK;

    int64_t count = type->layout == HR_DICTIONARY ? 1 : schema->n_children;
    if (type->layout != HR_STRUCTS && count != 1)
        return hr_fail(err, HR_DATA, "a list in its Arrow schema has not just one child");
    if (count > *room) return hr_fail(err, HR_DATA, "there are over %d fields", HR_MAX_FIELDS);
    *room -= count;
    type->children = calloc((size_t)count + 1, sizeof *type->children);
    if (!type->children) return hr_fail_memory(err, "a schema");
    type->n_children = (size_t)count;
    for (int64_t i = 0; i < count; i++) {
        const struct ArrowSchema *child = schema->dictionary;
        hr_status status =
            parse(child ? child : schema->children[i], &type->children[i], depth + 1, room, err);
        if (status != HR_OK && depth == 0) hr_error_prefix(err, "column number %d", (int)i);
        HR_TRY(status);
    }
    return HR_OK;
}

hr_status hr_arrow_type_parse(const struct ArrowSchema *schema, hr_arrow_type *type,
                              hr_error *err) {
    *type = (hr_arrow_type){0};
    return parse(schema, type, 0, &(int64_t){HR_MAX_FIELDS}, err);
}

/* Libraries disagree on what they call a list's elements and a map's keys, so only the names of a
 * struct's members count. */
static hr_status compare(const hr_arrow_type *ours, const hr_arrow_type *theirs, bool is_map_entry,
                         hr_error *err) {
    if (ours->layout != theirs->layout || strcmp(ours->format, theirs->format) != 0)
        return hr_fail(err, HR_DATA, "the Arrow format is '%s', and should be '%s'", theirs->format,
                       ours->format);
    if (ours->n_children != theirs->n_children)
        return hr_fail(err, HR_DATA, "there are %zu children, and there should be %zu",
                       theirs->n_children, ours->n_children);
    bool has_names = !is_map_entry && strcmp(ours->format, "+s") == 0;
    for (size_t i = 0; i < ours->n_children; i++) {
        const hr_arrow_type *child = &ours->children[i];
        if (has_names && strcmp(child->name, theirs->children[i].name) != 0)
            return hr_fail(err, HR_DATA, "child %zu is named '%s', and should be '%s'", i,
                           theirs->children[i].name, child->name);
        hr_status status =
            compare(child, &theirs->children[i], strcmp(ours->format, "+m") == 0, err);
        if (status != HR_OK)
            return has_names ? hr_context(err, status, "in '%s'", child->name) : status;
    }
    return HR_OK;
}

bool hr_arrow_type_equals(const hr_arrow_type *a, const hr_arrow_type *b) {
    hr_error err;
    return compare(a, b, false, &err) == HR_OK;
}

hr_status hr_arrow_type_check(const hr_arrow_type *type, const struct ArrowSchema *schema,
                              hr_error *err) {
    hr_arrow_type theirs;
    hr_status status = hr_arrow_type_parse(schema, &theirs, err);
    if (status == HR_OK && compare(type, &theirs, false, err) != HR_OK)
        status = hr_context(err, HR_DATA, "its types are not the table's");
    hr_arrow_type_free(&theirs);
    return status;
}

void hr_arrow_type_free(hr_arrow_type *type) {
    for (size_t i = 0; i < type->n_children; i++) hr_arrow_type_free(&type->children[i]);
    free(type->children);
    free(type->name);
    free(type->format);
    *type = (hr_arrow_type){0};
}
