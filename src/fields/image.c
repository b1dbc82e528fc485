#include "fields/image.h"

#include "batch/types.h"

#include <string.h>

enum {
    MOST_KEPT = 128 << 20, /* bytes, of each buffer */
};

/* The layout of scratch->rows. It holds one row at each stage, so that the row stays in the cache.
 */
typedef struct stages {
    size_t stride; /* between the planes of samples */
    size_t pixels; /* an offset, as is `samples`; the result of resize_down comes first */
    size_t samples;
    size_t size;
} stages;

static stages stages_of(const hr_image_scratch *scratch) {
    const hr_filter *across = &scratch->across;
    size_t blended = ((size_t)across->length + 2 * across->pairs) * HR_PIXEL * sizeof(int16_t);
    stages all = {.stride = hr_round_up(across->size + HR_OVERREAD, HR_OVERREAD)};
    all.pixels = hr_round_up(blended + HR_OVERREAD, HR_OVERREAD);
    all.samples = all.pixels + HR_PIXEL * all.stride;
    all.size = all.samples + HR_PIXEL * all.stride;
    return all;
}

static bool blends_alpha(const hr_picture *picture, const hr_frame *frame) {
    if (frame->down.length == frame->down.resized && frame->across.length == frame->across.resized)
        return false;
    if (picture->options->mode != HR_MODE_KEPT) return picture->options->mode == HR_MODE_RGBA;
    return picture->colours == HR_GREY_ALPHA || picture->colours == HR_RGBA;
}

static hr_status decode_frame(hr_image_scratch *scratch, const hr_picture *picture,
                              const hr_frame *frame, hr_error *err) {
    HR_TRY(hr_filter_make(&scratch->down, &frame->down, frame->reduction, err));
    HR_TRY(hr_filter_make(&scratch->across, &frame->across, frame->reduction, err));
    const hr_filter *rows = frame->is_transposed ? &scratch->across : &scratch->down;
    const hr_filter *columns = frame->is_transposed ? &scratch->down : &scratch->across;
    hr_box box = {rows->start, columns->start, rows->length, columns->length};
    HR_TRY(picture->decode(picture, frame->reduction, box, &scratch->pixels, err));
    scratch->channels =
        hr_pixels_convert(&scratch->pixels, picture->colours, picture->options->mode);
    scratch->alpha = blends_alpha(picture, frame) ? scratch->channels - 1 : 0;
    if (scratch->alpha) hr_pixels_premultiply(&scratch->pixels, scratch->alpha);
    return frame->is_transposed ? hr_pixels_transpose(&scratch->pixels, &scratch->transposed, err)
                                : HR_OK;
}

hr_status hr_image_decode(hr_image_scratch *scratch, const hr_image_plan *plan, const void *data,
                          size_t size, uint64_t seed, hr_error *err) {
    hr_picture picture = {
        .data = data, .size = size, .options = &plan->options, .canvas = &scratch->decoded};
    HR_TRY(hr_picture_measure(&picture, err));
    hr_frame frame = hr_frame_of(&picture, seed);
    if (hr_check_image_size(frame.down.size, frame.across.size, err) != HR_OK)
        return hr_context(err, HR_DATA, "once it is resized");
    HR_TRY(decode_frame(scratch, &picture, &frame, err));
    hr_image_shape(plan, (int32_t)frame.down.size, (int32_t)frame.across.size, scratch->channels,
                   scratch->shape);
    scratch->rows.size = 0;
    return hr_bytes_extend(&scratch->rows, stages_of(scratch).size)
               ? HR_OK
               : hr_fail_memory(err, "resizing an image");
}

static void put(const hr_image_plan *plan, char *to, size_t at, hr_samples from, bool streams) {
    if (plan->options.type == HR_UINT8)
        memcpy(to + at, from.data, from.count);
    else
        plan->kernels->normalise(to + at * hr_types[plan->options.type].size, from, &plan->levels,
                                 streams);
}

void hr_image_write(const hr_image_scratch *scratch, const hr_image_plan *plan, char *to,
                    bool streams) {
    const hr_pixel_kernels *kernels = plan->kernels;
    stages at = stages_of(scratch);
    int16_t *blended = (int16_t *)scratch->rows.data;
    uint8_t *resized = (uint8_t *)scratch->rows.data + at.pixels;
    uint8_t *samples = (uint8_t *)scratch->rows.data + at.samples;
    size_t channels = (size_t)scratch->channels;
    size_t height = scratch->down.size;
    size_t width = scratch->across.size;
    for (size_t y = 0; y < height; y++) {
        const uint8_t *row = resized;
        if (scratch->down.is_identity && scratch->across.is_identity) {
            row = scratch->pixels.data + y * scratch->pixels.stride;
        } else {
            kernels->resize_down(blended, &scratch->pixels, &scratch->down, y);
            kernels->resize_across(resized, blended, &scratch->across);
            if (scratch->alpha) hr_pixels_unpremultiply(resized, width, scratch->alpha);
        }
        if (plan->options.flags & HR_IMAGE_CHANNELS_LAST) {
            kernels->squeeze(samples, channels, row, width);
            hr_samples all = {samples, width * channels, 0, channels};
            put(plan, to, y * all.count, all, streams);
            continue;
        }
        kernels->split(samples, at.stride, row, width);
        for (size_t i = 0; i < channels; i++)
            put(plan, to, (i * height + y) * width,
                (hr_samples){samples + i * at.stride, width, i, 1}, streams);
    }
}

static void free_above(hr_image_scratch *scratch, size_t most) {
    hr_bytes *all[] = {&scratch->path,           &scratch->file,
                       &scratch->decoded.memory, &scratch->transposed.memory,
                       &scratch->rows,           &scratch->down.memory,
                       &scratch->across.memory};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (all[i]->capacity > most) hr_bytes_free(all[i]);
}

void hr_image_scratch_trim(hr_image_scratch *scratch) {
    free_above(scratch, MOST_KEPT);
}

void hr_image_scratch_free(hr_image_scratch *scratch) {
    free_above(scratch, 0);
}
