#include "fields/pad.h"

#include <string.h>

void hr_repeat(char *to, const char *value, size_t value_size, size_t count) {
    size_t size = count * value_size;
    if (size == 0) return;
    if (memcmp(value, value + 1, value_size - 1) == 0) { /* as for 0 and -1 */
        memset(to, value[0], size);
        return;
    }
    memcpy(to, value, value_size);
    for (size_t done = value_size; done < size; done *= 2)
        memcpy(to + done, to, done < size - done ? done : size - done);
}

char *hr_pad_row(const hr_padding *padding, char *row, int64_t length, int64_t width,
                 size_t element_size) {
    size_t own = (size_t)length * element_size;
    size_t rest = (size_t)(width - length) * element_size;
    hr_repeat(padding->on_left ? row : row + own, padding->value, padding->value_size,
              rest / padding->value_size);
    return padding->on_left ? row + rest : row;
}

void hr_pad_mask(const hr_padding *padding, char *row, int64_t length, int64_t width) {
    hr_padding with_false = {.on_left = padding->on_left, .value_size = 1};
    memset(hr_pad_row(&with_false, row, length, width, 1), true, (size_t)length);
}
