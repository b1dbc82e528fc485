#include "tokens/npy.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_TEXT = 10000, /* NumPy's own limit */
};

static const char MAGIC[] = "\x93NUMPY";

bool hr_is_npy(hr_value file) {
    return file.size >= strlen(MAGIC) && memcmp(file.data, MAGIC, strlen(MAGIC)) == 0;
}

static hr_status damaged(hr_error *err) {
    return hr_fail(err, HR_DATA, "its NumPy header is damaged");
}

/* The text is a Python dict. Returns where a key's value begins, or "" if it has no such key. */
static const char *value_of(const char *text, const char *key) {
    const char *at = strstr(text, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static hr_status read_type(const char *text, hr_npy_header *header, hr_error *err) {
    if (!*text) return damaged(err);
    header->is_big_endian = *text == '>';
    const char *code = text + strspn(text, "<>|=");
    for (hr_type type = HR_INT8; type <= HR_UINT64; type++) {
        header->type = type;
        if (code[0] == hr_types[type].kind && code[1] == '0' + (int)hr_types[type].size &&
            (code[2] == '\'' || code[2] == '"'))
            return HR_OK;
    }
    return hr_fail(err, HR_DATA, "its NumPy array does not hold integers");
}

static hr_status read_shape(const char *text, int64_t *shape, hr_error *err) {
    if (*text++ != '(') return damaged(err);
    int ndim = 0;
    for (shape[1] = 1; *text >= '0' && *text <= '9'; ndim++) {
        char *end;
        shape[0] = shape[1];
        shape[1] = strtoll(text, &end, 10);
        text = end + strspn(end, "L, ");
    }
    if (*text != ')') return damaged(err);
    if (ndim == 1 || ndim == 2) return HR_OK;
    return hr_fail(err, HR_DATA, "its NumPy array has %d dimensions, and tokens need one or two",
                   ndim);
}

hr_status hr_npy_header_read(hr_value file, hr_npy_header *header, hr_error *err) {
    if (file.size < 12) return damaged(err);
    char version = file.data[6];
    size_t start = version == 1 ? 10 : 12;
    uint32_t length = 0;
    memcpy(&length, file.data + 8, start - 8);
    if (version < 1 || version > 3 || length > MOST_TEXT || length > file.size - start)
        return damaged(err);
    char text[MOST_TEXT + 1];
    memcpy(text, file.data + start, length);
    text[length] = '\0';
    const char *order = value_of(text, "fortran_order");
    if (*order != 'T' && *order != 'F') return damaged(err);
    *header = (hr_npy_header){.size = start + length, .is_fortran = *order == 'T'};
    HR_TRY(read_type(value_of(text, "descr"), header, err));
    HR_TRY(read_shape(value_of(text, "shape"), header->shape, err));
    size_t size;
    if (!__builtin_mul_overflow(header->shape[0], header->shape[1], &size) &&
        !__builtin_mul_overflow(size, hr_types[header->type].size, &size) &&
        size == file.size - header->size)
        return HR_OK;
    return hr_fail(
        err, HR_DATA,
        "its NumPy header promises %" PRId64 " x %" PRId64 " tokens of %s, but %zu bytes follow",
        header->shape[0], header->shape[1], hr_types[header->type].name, file.size - header->size);
}
