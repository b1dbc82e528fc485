#include "base/bytes.h"

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *hr_bytes_extend(hr_bytes *bytes, size_t size) {
    if (size > SIZE_MAX / 4 - bytes->size) return NULL;
    size_t needed = bytes->size + size;
    if (needed > bytes->capacity || !bytes->data) {
        size_t capacity = needed > 2 * bytes->capacity ? needed : 2 * bytes->capacity;
        if (capacity < 64) capacity = 64;
        char *data = realloc(bytes->data, capacity);
        if (!data) return NULL;
        bytes->data = data;
        bytes->capacity = capacity;
    }
    bytes->size = needed;
    return bytes->data + needed - size;
}

hr_status hr_bytes_append(hr_bytes *bytes, const void *data, size_t size, hr_error *err) {
    if (size == 0) return HR_OK;
    void *end = hr_bytes_extend(bytes, size);
    if (!end) return hr_fail(err, HR_NO_MEMORY, "out of memory for %zu more bytes", size);
    memcpy(end, data, size);
    return HR_OK;
}

hr_status hr_bytes_assign(hr_bytes *bytes, const void *data, size_t size, hr_error *err) {
    bytes->size = 0;
    return hr_bytes_append(bytes, data, size, err);
}

void hr_bytes_free(hr_bytes *bytes) {
    free(bytes->data);
    *bytes = (hr_bytes){0};
}

void hr_bytes_print(hr_bytes *bytes, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *end = length > 0 ? hr_bytes_extend(bytes, (size_t)length + 1) : NULL;
    if (!end) return;
    va_start(arguments, format);
    vsnprintf(end, (size_t)length + 1, format, arguments);
    va_end(arguments);
    bytes->size--; /* the terminator stays, just past the end */
}

const char *hr_bytes_text(const hr_bytes *bytes) {
    return bytes->size ? bytes->data : "";
}
