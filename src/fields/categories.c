#include "fields/categories.h"

#include "table/builder.h"

#include <stdlib.h>

static bool holds_floats(const hr_arrow_type *type) {
    return type->layout == HR_NUMBERS && hr_types[type->element].kind == 'f';
}

static const char NAN_KEY[] = "\xff\xff\xff\xff\xff\xff\xff\xff";

/* Works on the bits, because converting each value to a double is several times slower. */
static inline hr_value float_key(hr_value value) {
    uint64_t bits = 0;
    uint64_t infinity = 0x7ff0000000000000U;
    if (value.size == 2) memcpy(&bits, value.data, 2), infinity = 0x7c00;
    if (value.size == 4) memcpy(&bits, value.data, 4), infinity = 0x7f800000;
    if (value.size == 8) memcpy(&bits, value.data, 8);
    uint64_t magnitude = bits & (infinity | (infinity - 1));
    if (magnitude == 0) value.data = "\0\0\0\0\0\0\0\0";
    if (magnitude > infinity) value.data = NAN_KEY;
    return value;
}

hr_value hr_category_key(const hr_arrow_type *type, hr_value value) {
    return holds_floats(type) && value.size == (size_t)type->width ? float_key(value) : value;
}

const hr_arrow_type *hr_categories_type(const hr_arrow_type *type, const size_t *members,
                                        size_t n_members) {
    size_t used = 0;
    while (type->layout >= HR_LISTS) {
        bool is_struct = type->layout == HR_STRUCTS;
        if (is_struct && (used == n_members || members[used] >= type->n_children)) return NULL;
        type = &type->children[is_struct ? members[used++] : 0];
    }
    return type->layout != HR_OTHER_LAYOUT && used == n_members ? type : NULL;
}

/* An array on the way from a chunk to the values. */
typedef struct level {
    const hr_arrow_type *type;
    const size_t *members;
    const hr_array *array;
} level;

static level below(level at) {
    size_t i = at.type->layout == HR_STRUCTS ? *at.members++ : 0;
    return (level){&at.type->children[i], at.members, hr_array_child(at.type, at.array, i)};
}

static hr_status add_values(hr_categories *self, const hr_array *array, hr_range elements,
                            hr_error *err) {
    const hr_arrow_type *type = self->type;
    bool are_floats = holds_floats(type);
    bool has_nulls = hr_array_has_nulls(type, array);
    for (int64_t i = elements.start, end = i + elements.count; i < end;) {
        hr_value group[HR_VOCABULARY_GROUP];
        size_t count = 0;
        for (; i < end && count < HR_VOCABULARY_GROUP; i++) {
            if (has_nulls && hr_array_is_null(type, array, i)) continue;
            hr_value value = hr_array_value(type, array, i);
            if (are_floats) value = float_key(value);
            if (value.data != NAN_KEY) group[count++] = value;
        }
        HR_TRY(hr_vocabulary_add_group(&self->codes, group, count, err));
    }
    return HR_OK;
}

static hr_status add_range(hr_categories *self, level at, hr_range elements, hr_error *err) {
    if (at.type == self->type) return add_values(self, at.array, elements, err);
    level child = below(at);
    hr_range run = {0}; /* adjacent elements of the child, which are added together */
    for (int64_t i = elements.start; i < elements.start + elements.count; i++) {
        if (hr_array_is_null(at.type, at.array, i)) continue;
        hr_range parts = at.type->layout == HR_STRUCTS ? (hr_range){at.array->offset + i, 1}
                                                       : hr_array_range(at.type, at.array, i);
        if (parts.start == run.start + run.count) {
            run.count += parts.count;
        } else {
            HR_TRY(add_range(self, child, run, err));
            run = parts;
        }
    }
    return add_range(self, child, run, err);
}

hr_status hr_categories_add(hr_categories *self, const hr_arrow_type *type, const size_t *members,
                            const hr_array *array, hr_error *err) {
    if (self->type->layout == HR_NULLS) return HR_OK;
    level whole = {type, members, array}; /* the innermost dictionary's values, or else the chunk */
    for (level at = whole; at.type != self->type; at = below(at))
        if (at.type->layout == HR_DICTIONARY) whole = below(at);
    return add_range(self, whole, (hr_range){0, whole.array->length}, err);
}

/* A category while it is sorted. Comparing the ranks usually decides, without reading the values.
 */
typedef struct ranked {
    uint64_t rank;
    hr_word *word;
} ranked;

/* The value's 64 most significant bits, changed so that they rise with the value. */
static uint64_t rank_of(const hr_arrow_type *type, const hr_word *word) {
    const uint64_t sign = UINT64_C(1) << 63;
    bool is_number = type->layout == HR_NUMBERS || type->layout == HR_DECIMALS;
    uint64_t rank = 0;
    for (size_t i = 0; i < word->size && i < sizeof rank; i++)
        rank |= (uint64_t)(uint8_t)word->data[is_number ? word->size - 1 - i : i] << (56 - 8 * i);
    if (!is_number || hr_types[type->element].kind == 'u') return rank;
    return holds_floats(type) && (rank & sign) ? ~rank : rank ^ sign;
}

static int compare_bytes(const void *first, const void *second) {
    const ranked *a = first;
    const ranked *b = second;
    if (a->rank != b->rank) return a->rank < b->rank ? -1 : 1;
    size_t size = a->word->size;
    size_t other = b->word->size;
    int order = memcmp(a->word->data, b->word->data, size < other ? size : other);
    return order ? order : (size > other) - (size < other);
}

/* For little-endian numbers of any width. Their signs are in their ranks. */
static int compare_numbers(const void *first, const void *second) {
    const ranked *a = first;
    const ranked *b = second;
    if (a->rank != b->rank) return a->rank < b->rank ? -1 : 1;
    for (size_t i = a->word->size; i--;)
        if (a->word->data[i] != b->word->data[i])
            return (uint8_t)a->word->data[i] - (uint8_t)b->word->data[i];
    return 0;
}

hr_status hr_categories_finish(hr_categories *self, hr_error *err) {
    hr_vocabulary *codes = &self->codes;
    if (self->is_dictionary || codes->count == 0) return HR_OK;
    ranked *list = malloc(codes->count * sizeof *list);
    if (!list) return hr_fail_memory(err, "categories");
    ranked *end = list;
    for (hr_word *word = NULL; (word = hr_vocabulary_next(codes, word)) != NULL;)
        *end++ = (ranked){rank_of(self->type, word), word};
    bool are_numbers = self->type->layout == HR_NUMBERS || self->type->layout == HR_DECIMALS;
    qsort(list, codes->count, sizeof *list, are_numbers ? compare_numbers : compare_bytes);
    for (size_t i = 0; i < codes->count; i++) list[i].word->code = (int64_t)i;
    free(list);
    return HR_OK;
}

/* Gives the array a zeroed buffer. NULL if memory ran out. */
static void *add_buffer(hr_array *array, int buffer, size_t size) {
    void *memory = calloc(size + 1, 1); /* calloc may return NULL for 0 bytes */
    hr_array_give(array, buffer, memory);
    return memory;
}

static hr_status export_varying(const hr_vocabulary *codes, hr_array *array, hr_error *err) {
    int64_t *offsets = add_buffer(array, 1, (codes->count + 1) * sizeof *offsets);
    if (!offsets) return hr_fail_memory(err, "categories");
    for (const hr_word *word = NULL; (word = hr_vocabulary_next(codes, word)) != NULL;)
        offsets[word->code + 1] = (int64_t)word->size;
    for (size_t i = 0; i < codes->count; i++) offsets[i + 1] += offsets[i];
    char *bytes = add_buffer(array, 2, (size_t)offsets[codes->count]);
    if (!bytes) return hr_fail_memory(err, "categories");
    for (const hr_word *word = NULL; (word = hr_vocabulary_next(codes, word)) != NULL;)
        memcpy(bytes + offsets[word->code], word->data, word->size);
    return HR_OK;
}

static hr_status export_fixed(const hr_categories *self, hr_array *array, hr_error *err) {
    const hr_vocabulary *codes = &self->codes;
    bool are_bits = self->type->layout == HR_BITS; /* then there are at most two */
    uint8_t *values = add_buffer(array, 1, are_bits ? 1 : codes->count * (size_t)self->type->width);
    if (!values) return hr_fail_memory(err, "categories");
    for (const hr_word *word = NULL; (word = hr_vocabulary_next(codes, word)) != NULL;) {
        if (are_bits)
            *values |= (uint8_t)(*word->data << word->code);
        else
            memcpy(values + (size_t)word->code * word->size, word->data, word->size);
    }
    return HR_OK;
}

hr_status hr_categories_export(const hr_categories *self, hr_array *array,
                               struct ArrowSchema *schema, hr_error *err) {
    const hr_arrow_type *type = self->type;
    bool is_varying = type->layout == HR_VARYING_BYTES || type->layout == HR_BYTE_VIEWS;
    const char *format = is_varying ? hr_types[type->element].format : type->format;
    int n_buffers = type->layout == HR_NULLS ? 0 : 2 + is_varying;
    schema->release = NULL;
    HR_TRY(hr_array_make(array, (int64_t)self->codes.count, n_buffers, 0, err));
    hr_status status = HR_OK;
    if (n_buffers)
        status =
            is_varying ? export_varying(&self->codes, array, err) : export_fixed(self, array, err);
    if (status == HR_OK) status = hr_arrow_schema_make(schema, format, "", 0, err);
    if (status != HR_OK) array->release(array);
    return status;
}
