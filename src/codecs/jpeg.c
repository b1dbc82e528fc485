/* JPEG, by libjpeg-turbo. */
#include "codecs/picture.h"

#ifdef HR_HAVE_JPEG
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

enum {
    MOST_SCANS = 500, /* each may take a few bytes, and a pass over the whole image */
    MARGIN = 2,       /* colours are interpolated, which goes wrong at the edge of a crop */
    ROWS_AT_ONCE = 16,
};

/* Each image has its own reader. Otherwise an image without tables would use the last one's. */
typedef struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    hr_error *err;
} reader;

static void on_error(j_common_ptr common) {
    reader *self = (reader *)common;
    char message[JMSG_LENGTH_MAX];
    self->errors.format_message(common, message);
    hr_status status = self->errors.msg_code == JERR_OUT_OF_MEMORY ? HR_NO_MEMORY : HR_DATA;
    longjmp(self->escape, hr_fail(self->err, status, "cannot decode the JPEG: %s", message));
}

/* After these warnings, libjpeg would invent pixels. Its other warnings are harmless. */
static void on_message(j_common_ptr common, int level) {
    int code = common->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(common);
}

static void on_progress(j_common_ptr common) {
    reader *self = (reader *)common;
    if (self->jpeg.input_scan_number > MOST_SCANS)
        longjmp(self->escape,
                hr_fail(self->err, HR_DATA, "the JPEG is past the limit of %d scans", MOST_SCANS));
}

static void begin(reader *self, const hr_picture *picture) {
    self->jpeg.err = jpeg_std_error(&self->errors);
    self->errors.error_exit = on_error;
    self->errors.emit_message = on_message;
    jpeg_create_decompress(&self->jpeg);
    self->progress.progress_monitor = on_progress;
    self->jpeg.progress = &self->progress;
    jpeg_mem_src(&self->jpeg, picture->data, picture->size);
}

typedef hr_status task(reader *self, void *argument);

/* The reader is the caller's, since what is local here would not survive the jump. */
static hr_status run(reader *self, const hr_picture *picture, task *work, void *argument) {
    switch (setjmp(self->escape)) {
    case 0: begin(self, picture); return work(self, argument);
    case HR_NO_MEMORY: return HR_NO_MEMORY;
    default: return HR_DATA;
    }
}

static hr_status with_reader(const hr_picture *picture, task *work, void *argument, hr_error *err) {
    reader self = {.err = err};
    hr_status status = run(&self, picture, work, argument);
    jpeg_destroy_decompress(&self.jpeg);
    return status;
}

typedef struct request {
    hr_canvas *canvas;
    int reduction;
    hr_box box;
    hr_pixels *out;
} request;

static void read_rows(j_decompress_ptr jpeg, const hr_pixels *to) {
    for (size_t done = 0; done < (size_t)to->height;) {
        JSAMPROW rows[ROWS_AT_ONCE];
        JDIMENSION count = 0;
        for (; count < ROWS_AT_ONCE && done + count < (size_t)to->height; count++)
            rows[count] = to->data + (done + count) * to->stride;
        done += jpeg_read_scanlines(jpeg, rows, count);
    }
}

static hr_status read_box(reader *self, void *argument) {
    const request *wanted = argument;
    j_decompress_ptr jpeg = &self->jpeg;
    hr_box box = wanted->box;
    jpeg_read_header(jpeg, TRUE);
    jpeg->out_color_space = jpeg->num_components == 4 ? JCS_CMYK : JCS_EXT_RGBA;
    jpeg->scale_denom = (unsigned)wanted->reduction;
    jpeg_start_decompress(jpeg);

    JDIMENSION left = box.left > MARGIN ? (JDIMENSION)(box.left - MARGIN) : 0;
    JDIMENSION right = (JDIMENSION)(box.left + box.width + MARGIN);
    JDIMENSION width = (right < jpeg->output_width ? right : jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width); /* which widens it to a block's edge */
    if (box.top) jpeg_skip_scanlines(jpeg, (JDIMENSION)box.top);

    uint8_t *data;
    HR_TRY(hr_canvas_pixels(wanted->canvas, box.height, width, HR_RGBA, &data, self->err));
    const hr_pixels *rows = &wanted->canvas->pixels;
    read_rows(jpeg, rows);
    /* As Pillow does, this assumes that all CMYK is Adobe's, which is inverted. */
    size_t inverted = jpeg->out_color_space == JCS_CMYK ? (size_t)rows->height * rows->stride : 0;
    for (size_t i = 0; i < inverted; i++) data[i] = (uint8_t)~data[i];
    data += ((size_t)box.left - left) * HR_PIXEL;
    *wanted->out = (hr_pixels){data, rows->stride, box.height, box.width};
    return HR_OK;
}

static hr_status decode(const hr_picture *picture, int reduction, hr_box box, hr_pixels *out,
                        hr_error *err) {
    return with_reader(picture, read_box, &(request){picture->canvas, reduction, box, out}, err);
}

/* Decoding stops below the crop, so it would not notice a truncated file. Coded data cannot hold
 * the end marker, and a thumbnail's lies before the first scan. */
static bool has_end(const struct jpeg_source_mgr *scans) {
    const uint8_t *start = scans->next_input_byte;
    for (size_t size = scans->bytes_in_buffer; size >= 2; size--)
        if (start[size - 1] == JPEG_EOI && start[size - 2] == 0xff) return true;
    return false;
}

static hr_status read_header(reader *self, void *argument) {
    hr_picture *picture = argument;
    j_decompress_ptr jpeg = &self->jpeg;
    if (picture->options->flags & HR_IMAGE_EXIF) jpeg_save_markers(jpeg, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(jpeg, TRUE);
    if (!has_end(jpeg->src)) return hr_fail(self->err, HR_DATA, "the JPEG is truncated");
    for (jpeg_saved_marker_ptr each = jpeg->marker_list; each && !picture->orientation;
         each = each->next)
        picture->orientation = hr_exif_orientation(each->data, each->data_length);
    picture->height = jpeg->image_height;
    picture->width = jpeg->image_width;
    picture->colours = jpeg->num_components == 1 ? HR_GREY : HR_RGB;
    if (jpeg->num_components == 4) picture->colours = HR_CMYK;
    picture->most_reduction = DCTSIZE;
    picture->decode = decode;
    return HR_OK;
}

hr_status hr_jpeg_measure(hr_picture *picture, hr_error *err) {
    return with_reader(picture, read_header, picture, err);
}
#endif
