/* Rows of unequal length, laid out in one rectangle. */
#ifndef HR_FIELDS_PAD_H
#define HR_FIELDS_PAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct hr_padding {
    bool on_left;
    int64_t multiple_of;
    int64_t max_length; /* a longer row loses its end */
    char value[16];
    size_t value_size;
} hr_padding;

static inline int64_t hr_pad_length(const hr_padding *padding, int64_t length) {
    return length < padding->max_length ? length : padding->max_length;
}

static inline int64_t hr_pad_width(const hr_padding *padding, int64_t longest) {
    int64_t step = padding->multiple_of;
    int64_t length = hr_pad_length(padding, longest);
    return length ? ((length - 1) / step + 1) * step : 0; /* no step is so large as to overflow */
}

/* Writes a value `count` times. */
void hr_repeat(char *to, const char *value, size_t value_size, size_t count);

/* Writes the padding of a row of `width` elements. Returns the address for its `length` own ones.
 * element_size: a multiple of the value's. */
char *hr_pad_row(const hr_padding *padding, char *row, int64_t length, int64_t width,
                 size_t element_size);

/* Fills a row of bools, which are true for the row's own elements. */
void hr_pad_mask(const hr_padding *padding, char *row, int64_t length, int64_t width);

#endif
