/* Reading Arrow arrays.
 *
 * An index counts an array's own elements: these functions add its offset. They assume no
 * alignment. But for hr_array_check, they are for arrays that have passed it, and for those
 * elements of their descendants that their rows refer to; a dictionary is checked whole. */
#ifndef HR_TABLE_ARRAY_H
#define HR_TABLE_ARRAY_H

#include "table/type.h"

#include <string.h>

typedef struct ArrowArray hr_array;

typedef struct hr_range {
    int64_t start;
    int64_t count;
} hr_range;

typedef struct hr_value {
    const char *data;
    size_t size;
} hr_value;

/* Checks that every offset and view stays within what it refers to, and fails with HR_DATA. The
 * interface does not say how large buffers are, and a dictionary's indices are left to readers. */
hr_status hr_array_check(const hr_arrow_type *type, const hr_array *data, hr_error *err);

/* The array of one of the type's children. */
static inline const hr_array *hr_array_child(const hr_arrow_type *type, const hr_array *data,
                                             size_t i) {
    return type->layout == HR_DICTIONARY ? data->dictionary : data->children[i];
}

static inline bool hr_bit(const void *bitmap, int64_t index) {
    return ((const uint8_t *)bitmap)[index / 8] >> index % 8 & 1;
}

static inline bool hr_array_has_nulls(const hr_arrow_type *type, const hr_array *data) {
    return type->layout == HR_NULLS || (data->null_count != 0 && data->buffers[0]);
}

static inline bool hr_array_is_null(const hr_arrow_type *type, const hr_array *data, int64_t i) {
    return hr_array_has_nulls(type, data) &&
           (type->layout == HR_NULLS || !hr_bit(data->buffers[0], data->offset + i));
}

/* Where element i lies in a buffer whose elements have the type's width. */
static inline const char *hr_array_at(const hr_arrow_type *type, const hr_array *data, int buffer,
                                      int64_t i) {
    return (const char *)data->buffers[buffer] + (data->offset + i) * type->width;
}

static inline int64_t hr_read_signed(const char *at, int64_t width) {
    int32_t narrow;
    int64_t wide;
    if (width == sizeof wide) return memcpy(&wide, at, sizeof wide), wide;
    return memcpy(&narrow, at, sizeof narrow), narrow;
}

/* Of a list of any kind, its elements in the child; of varying bytes, those in the data buffer. */
static inline hr_range hr_array_range(const hr_arrow_type *type, const hr_array *data, int64_t i) {
    if (type->layout == HR_FIXED_LISTS)
        return (hr_range){(data->offset + i) * type->width, type->width};
    int64_t start = hr_read_signed(hr_array_at(type, data, 1, i), type->width);
    if (type->layout == HR_LIST_VIEWS)
        return (hr_range){start, hr_read_signed(hr_array_at(type, data, 2, i), type->width)};
    return (hr_range){start,
                      hr_read_signed(hr_array_at(type, data, 1, i + 1), type->width) - start};
}

/* hr_array_value, for string and binary views. */
hr_value hr_array_viewed_value(const hr_arrow_type *type, const hr_array *data, int64_t i);

/* The bytes of a value that has no parts, and is not null. A bool is one byte. */
static inline hr_value hr_array_value(const hr_arrow_type *type, const hr_array *data, int64_t i) {
    static const char booleans[] = {0, 1};
    if (type->layout == HR_VARYING_BYTES) {
        hr_range range = hr_array_range(type, data, i);
        const char *bytes = range.count ? (const char *)data->buffers[2] + range.start : "";
        return (hr_value){bytes, (size_t)range.count};
    }
    if (type->layout == HR_BITS)
        return (hr_value){booleans + hr_bit(data->buffers[1], data->offset + i), 1};
    if (type->layout == HR_BYTE_VIEWS) return hr_array_viewed_value(type, data, i);
    return (hr_value){type->width ? hr_array_at(type, data, 1, i) : "", (size_t)type->width};
}

/* A dictionary's index, which may be out of range. */
int64_t hr_array_index(const hr_arrow_type *type, const hr_array *data, int64_t i);

#endif
