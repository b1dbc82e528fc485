#include "table/array.h"

#include "table/computed.h"

#include <inttypes.h>

enum {
    MOST_INLINE = 12,
    FIRST_VIEWED = 2, /* buffer */
};

#define MOST_BYTES (INT64_C(1) << 56)

typedef struct view {
    int32_t size;
    int32_t prefix;
    int32_t buffer;
    int32_t offset;
} view;

static view view_at(const hr_arrow_type *type, const hr_array *data, int64_t i) {
    view found;
    memcpy(&found, hr_array_at(type, data, 1, i), sizeof found);
    return found;
}

hr_value hr_array_viewed_value(const hr_arrow_type *type, const hr_array *data, int64_t i) {
    const char *at = hr_array_at(type, data, 1, i);
    view found = view_at(type, data, i);
    if (found.size <= MOST_INLINE) return (hr_value){at + sizeof found.size, (size_t)found.size};
    const char *bytes = data->buffers[FIRST_VIEWED + found.buffer];
    return (hr_value){bytes + found.offset, (size_t)found.size};
}

int64_t hr_array_index(const hr_arrow_type *type, const hr_array *data, int64_t i) {
    const char *at = hr_array_at(type, data, 1, i);
    int16_t half;
    switch (type->element) {
    case HR_INT8: return (int8_t)*at;
    case HR_UINT8: return (uint8_t)*at;
    case HR_INT16: return memcpy(&half, at, sizeof half), half;
    case HR_UINT16: return memcpy(&half, at, sizeof half), (uint16_t)half;
    case HR_UINT32: return (uint32_t)hr_read_signed(at, type->width);
    default: return hr_read_signed(at, type->width);
    }
}

static hr_status out_of_bounds(const char *what, int64_t i, hr_error *err) {
    return hr_fail(err, HR_DATA, "%s of element %" PRId64 " is out of bounds", what, i);
}

/* These two set `used` to the span of bytes, or of the child, that the elements refer to. */

static hr_status check_offsets(const hr_arrow_type *type, const hr_array *data, hr_range elements,
                               hr_range *used, hr_error *err) {
    int64_t limit = type->layout == HR_LISTS ? data->children[0]->length : MOST_BYTES;
    int64_t first = hr_read_signed(hr_array_at(type, data, 1, elements.start), type->width);
    int64_t least = 0;
    for (int64_t i = elements.start; i <= elements.start + elements.count; i++) {
        int64_t offset = hr_read_signed(hr_array_at(type, data, 1, i), type->width);
        if (offset < least || offset > limit) return out_of_bounds("the offset", i, err);
        least = offset;
    }
    *used = (hr_range){first, least - first};
    if (type->layout == HR_LISTS || least == first || data->buffers[2]) return HR_OK;
    return hr_fail(err, HR_DATA, "a buffer is missing");
}

static hr_status check_list_views(const hr_arrow_type *type, const hr_array *data,
                                  hr_range elements, hr_range *used, hr_error *err) {
    if (!data->buffers[2]) return hr_fail(err, HR_DATA, "a buffer is missing");
    int64_t first = INT64_MAX;
    int64_t end = 0;
    for (int64_t i = elements.start; i < elements.start + elements.count; i++) {
        hr_range range = hr_array_range(type, data, i);
        if (range.count == 0 || hr_array_is_null(type, data, i)) continue;
        if (range.start < 0 || range.count < 0 || range.start > data->children[0]->length ||
            range.count > data->children[0]->length - range.start)
            return out_of_bounds("the view", i, err);
        if (range.start < first) first = range.start;
        if (range.start + range.count > end) end = range.start + range.count;
    }
    if (end) *used = (hr_range){first, end - first};
    return HR_OK;
}

static hr_status check_byte_views(const hr_arrow_type *type, const hr_array *data,
                                  hr_range elements, hr_error *err) {
    const char *sizes = data->buffers[data->n_buffers - 1];
    int64_t n_viewed = sizes ? data->n_buffers - FIRST_VIEWED - 1 : 0;
    for (int64_t i = elements.start; i < elements.start + elements.count; i++) {
        view each = view_at(type, data, i);
        if ((each.size >= 0 && each.size <= MOST_INLINE) || hr_array_is_null(type, data, i))
            continue;
        if (each.size < 0 || each.offset < 0 || each.buffer < 0 || each.buffer >= n_viewed ||
            !data->buffers[FIRST_VIEWED + each.buffer] ||
            (int64_t)each.offset + each.size > hr_read_signed(sizes + (int64_t)each.buffer * 8, 8))
            return out_of_bounds("the view", i, err);
    }
    return HR_OK;
}

static hr_status check_shape(const hr_arrow_type *type, const hr_array *data, hr_error *err) {
    static const int buffers[] = {
        [HR_BITS] = 2,          [HR_NUMBERS] = 2,    [HR_DECIMALS] = 2,   [HR_FIXED_BYTES] = 2,
        [HR_VARYING_BYTES] = 3, [HR_BYTE_VIEWS] = 3, [HR_LISTS] = 2,      [HR_LIST_VIEWS] = 3,
        [HR_FIXED_LISTS] = 1,   [HR_STRUCTS] = 1,    [HR_DICTIONARY] = 2,
    };
    int64_t most = MOST_BYTES / (type->width ? type->width : 1);
    if (data->length < 0 || data->offset < 0 || data->length > most - data->offset)
        return hr_fail(err, HR_DATA, "an array's length or offset is out of range");
    int wanted = buffers[type->layout];
    if (wanted == 0) return HR_OK;
    if (!data->buffers || data->n_buffers < wanted)
        return hr_fail(err, HR_DATA, "an array has too few buffers");
    bool has_data = wanted > 1 && (type->layout != HR_FIXED_BYTES || type->width);
    if (data->length &&
        ((has_data && !data->buffers[1]) || (data->null_count > 0 && !data->buffers[0])))
        return hr_fail(err, HR_DATA, "a buffer is missing");
    bool has_children = type->layout != HR_DICTIONARY && type->n_children;
    if (has_children && (!data->children || data->n_children != (int64_t)type->n_children))
        return hr_fail(err, HR_DATA, "an array has other children than its type");
    for (size_t i = 0; i < type->n_children; i++)
        if (!hr_array_child(type, data, i)) return hr_fail(err, HR_DATA, "an array is missing");
    return HR_OK;
}

static hr_status check_elements(const hr_arrow_type *type, const hr_array *data, hr_range elements,
                                hr_range *used, hr_error *err) {
    *used = (hr_range){0, type->layout == HR_DICTIONARY ? data->dictionary->length : 0};
    switch (elements.count ? type->layout : HR_OTHER_LAYOUT) {
    case HR_VARYING_BYTES:
    case HR_LISTS: return check_offsets(type, data, elements, used, err);
    case HR_LIST_VIEWS: return check_list_views(type, data, elements, used, err);
    case HR_BYTE_VIEWS: return check_byte_views(type, data, elements, err);
    case HR_STRUCTS: *used = (hr_range){data->offset + elements.start, elements.count}; break;
    case HR_FIXED_LISTS:
        *used = hr_array_range(type, data, elements.start);
        used->count *= elements.count;
        break;
    default: break;
    }
    return HR_OK;
}

/* Only what can be reached is checked, since many chunks may be slices of one large array. */
static hr_status check(const hr_arrow_type *type, const hr_array *data, hr_range elements,
                       hr_error *err) {
    if (type->layout == HR_COMPUTED) return hr_computed_check(type, data, err);
    HR_TRY(check_shape(type, data, err));
    if (elements.start + elements.count > data->length)
        return hr_fail(err, HR_DATA, "an array is shorter than its parent");
    hr_range used;
    HR_TRY(check_elements(type, data, elements, &used, err));
    for (size_t i = 0; i < type->n_children; i++) {
        hr_status status = check(&type->children[i], hr_array_child(type, data, i), used, err);
        if (status != HR_OK && type->layout == HR_STRUCTS)
            hr_error_prefix(err, "in '%.200s'", type->children[i].name);
        HR_TRY(status);
    }
    return HR_OK;
}

hr_status hr_array_check(const hr_arrow_type *type, const hr_array *data, hr_error *err) {
    return check(type, data, (hr_range){0, data->length}, err);
}
