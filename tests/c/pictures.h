/* Encoded images of noise, made by the codecs' own libraries. */
#ifndef TESTS_PICTURES_H
#define TESTS_PICTURES_H

#include <stddef.h>
#include <stdint.h>

/* The caller frees its data. */
typedef struct encoded {
    uint8_t *data;
    size_t size;
} encoded;

/* The variant chooses colours, depth, subsampling and interlacing; 0 is plain RGB.
 * orientation: for EXIF. */
encoded new_jpeg(int height, int width, unsigned variant, int orientation);
encoded new_png(int height, int width, unsigned variant, int orientation);

/* What they encode. */
uint8_t picture_byte(size_t row, size_t byte);

#endif
