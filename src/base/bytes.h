/* Growable buffers. A zeroed hr_bytes is a valid, empty buffer. */
#ifndef HR_BASE_BYTES_H
#define HR_BASE_BYTES_H

#include "base/error.h"

#include <stddef.h>

typedef struct hr_bytes {
    char *data;
    size_t size;
    size_t capacity;
} hr_bytes;

/* Adds `size` uninitialised bytes and returns their address, or NULL if memory ran out. */
void *hr_bytes_extend(hr_bytes *bytes, size_t size);

hr_status hr_bytes_append(hr_bytes *bytes, const void *data, size_t size, hr_error *err);
hr_status hr_bytes_assign(hr_bytes *bytes, const void *data, size_t size, hr_error *err);
void hr_bytes_free(hr_bytes *bytes);

/* Appends formatted text. If memory runs out it appends nothing, because reporting an error must
 * not fail. */
HR_PRINTF(2, 3) void hr_bytes_print(hr_bytes *bytes, const char *format, ...);

/* Returns the text that hr_bytes_print has written; never NULL. */
const char *hr_bytes_text(const hr_bytes *bytes);

static inline size_t hr_round_up(size_t size, size_t power_of_two) {
    return (size + power_of_two - 1) & ~(power_of_two - 1);
}

#endif
