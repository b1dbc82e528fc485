/* PNG, by libpng. As in Pillow, gamma and colour profiles are ignored. */
#include "codecs/picture.h"

#ifdef HR_HAVE_PNG
#include <png.h>
#include <stdlib.h>
#include <string.h>

/* Offsets in the file. A chunk is a length, a name, its data, and a checksum. */
enum {
    SIGNATURE = 8,
    CHUNK_NAME = 4,
    CHUNK_DATA = 8,
    CHUNK_FRAME = 12,
    WIDTH = SIGNATURE + CHUNK_DATA,
    HEIGHT = WIDTH + 4,
    DEPTH = HEIGHT + 4,
    COLOUR_TYPE = DEPTH + 1,
    HEADER_LENGTH = 13,
};

typedef struct reader {
    const hr_picture *picture;
    size_t at;
    hr_status failure; /* the status to report if libpng fails now */
    hr_error *err;
} reader;

static void on_error(png_structp png, const char *message) {
    const reader *self = png_get_error_ptr(png);
    (void)hr_fail(self->err, self->failure, "cannot decode the PNG: %s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *message) {
    (void)png, (void)message;
}

static void *allocate(png_structp png, png_alloc_size_t size) {
    void *memory = malloc(size);
    if (!memory) ((reader *)png_get_mem_ptr(png))->failure = HR_NO_MEMORY;
    return memory;
}

static void read_bytes(png_structp png, uint8_t *to, size_t size) {
    reader *self = png_get_io_ptr(png);
    if (size > self->picture->size - self->at) png_error(png, "it is truncated");
    memcpy(to, self->picture->data + self->at, size);
    self->at += size;
}

static bool is_deep_grey(const hr_picture *picture) {
    return picture->data[COLOUR_TYPE] == PNG_COLOR_TYPE_GRAY && picture->data[DEPTH] == 16;
}

static bool gives_indices(const hr_picture *picture) {
    return picture->data[COLOUR_TYPE] == PNG_COLOR_TYPE_PALETTE && picture->colours == HR_GREY;
}

/* Returns colours that have as many bytes as a pixel will. */
static hr_colours choose_transforms(png_structp png, const hr_picture *picture) {
    if (is_deep_grey(picture)) return HR_GREY_ALPHA;
    if (gives_indices(picture)) return png_set_packing(png), HR_GREY;
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_filler(png, UINT8_MAX, PNG_FILLER_AFTER);
    return HR_RGBA;
}

/* Pillow clips these, although it takes the high byte of other 16-bit images. */
static void clip_deep_grey(hr_canvas *canvas) {
    uint8_t *data = canvas->pixels.data;
    for (size_t i = 0; i < (size_t)canvas->pixels.height * (size_t)canvas->pixels.width; i++)
        data[i] = data[2 * i] ? UINT8_MAX : data[2 * i + 1];
    canvas->colours = HR_GREY;
}

static hr_status read_image(png_structp png, png_infop info, reader *self) {
    const hr_picture *picture = self->picture;
    png_set_read_fn(png, self, read_bytes);
    /* This skips every chunk that the pixels do not need, such as text that may inflate hugely. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    hr_colours colours = choose_transforms(png, picture);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    if (self->failure == HR_NO_MEMORY) png_error(png, "out of memory"); /* it may have gone on */
    size_t stride = (size_t)picture->width * (size_t)hr_channels_of(colours);
    if (png_get_rowbytes(png, info) != stride) png_error(png, "its rows have an unexpected size");
    uint8_t *data;
    HR_TRY(hr_canvas_pixels(picture->canvas, picture->height, picture->width, colours, &data,
                            self->err));
    while (passes--)
        for (size_t y = 0; y < (size_t)picture->height; y++)
            png_read_row(png, data + y * stride, NULL);
    if (is_deep_grey(picture)) clip_deep_grey(picture->canvas);
    hr_canvas_widen(picture->canvas);
    return HR_OK;
}

static hr_status run(png_structp png, png_infop info, reader *self) {
    if (setjmp(png_jmpbuf(png))) return self->failure;
    return read_image(png, info, self);
}

static hr_status decode(const hr_picture *picture, int reduction, hr_box box, hr_pixels *out,
                        hr_error *err) {
    (void)reduction;
    reader self = {.picture = picture, .failure = HR_DATA, .err = err};
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &self, on_error, on_warning,
                                               &self, allocate, NULL);
    png_infop info = png_create_info_struct(png);
    hr_status status = info ? run(png, info, &self) : hr_fail_memory(err, "a PNG's decoder");
    png_destroy_read_struct(&png, &info, NULL);
    if (status == HR_OK) *out = hr_picture_part(picture, box);
    return status;
}

static bool is_named(const uint8_t *chunk, const char *name) {
    return memcmp(chunk + CHUNK_NAME, name, 4) == 0;
}

static hr_colours colours_of(const hr_picture *picture, bool has_transparency) {
    const hr_image_options *options = picture->options;
    bool is_resized = options->resize || (options->width && options->crop != HR_CENTER_CROP);
    switch (picture->data[COLOUR_TYPE]) {
    case PNG_COLOR_TYPE_GRAY: return HR_GREY;
    case PNG_COLOR_TYPE_GRAY_ALPHA: return picture->data[DEPTH] == 16 ? HR_RGBA : HR_GREY_ALPHA;
    case PNG_COLOR_TYPE_RGB: return HR_RGB;
    case PNG_COLOR_TYPE_PALETTE:
        if (options->mode == HR_MODE_KEPT && !is_resized) return HR_GREY;
        return has_transparency ? HR_RGBA : HR_RGB;
    default: return HR_RGBA;
    }
}

/* The library would find EXIF that follows the pixels only after decoding them. */
hr_status hr_png_measure(hr_picture *picture, hr_error *err) {
    bool has_transparency = false;
    for (size_t at = SIGNATURE, length;; at += CHUNK_FRAME + length) {
        const uint8_t *chunk = picture->data + at;
        size_t left = picture->size - at;
        if (left < CHUNK_FRAME || (length = png_get_uint_32(chunk)) > left - CHUNK_FRAME)
            return hr_fail(err, HR_DATA, "the PNG is truncated");
        if (at == SIGNATURE && (!is_named(chunk, "IHDR") || length != HEADER_LENGTH))
            return hr_fail(err, HR_DATA, "the PNG has no header");
        if (is_named(chunk, "IEND")) break;
        has_transparency |= is_named(chunk, "tRNS");
        if (is_named(chunk, "eXIf") && (picture->options->flags & HR_IMAGE_EXIF))
            picture->orientation = hr_exif_orientation(chunk + CHUNK_DATA, length);
    }
    if (is_deep_grey(picture) && picture->options->mode == HR_MODE_KEPT)
        return hr_fail(err, HR_DATA, "its mode cannot be kept, since it has 16 bits of grey");
    picture->height = png_get_uint_32(picture->data + HEIGHT);
    picture->width = png_get_uint_32(picture->data + WIDTH);
    picture->colours = colours_of(picture, has_transparency);
    picture->decode = decode;
    return HR_OK;
}
#endif
