/* Makes options and an image of any bytes, and has every set of kernels write it, alike.
 *
 * The image is the rest of the input; or a sound JPEG or PNG, which may then be damaged. */
#include "input.h"
#include "target.h"

#include "../c/pictures.h"

#include "batch/types.h"
#include "fields/image.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_PIXELS = 1 << 20, /* more would only be slow */
    MOST_SIDE = 70,
};

int64_t fuzzed_batches;

static int draw_side(void) {
    size_t most = draw(3) ? MOST_SIDE : 4;
    return 1 + draw(most);
}

/* Of a format whose first three bytes are its height, width and colours. */
static hr_status decode_other(const hr_image_options *options, const void *data, size_t size,
                              hr_canvas *canvas, hr_error *err) {
    (void)options;
    const uint8_t *header = data;
    if (size < 3) return HR_DATA;
    hr_colours colours = (hr_colours)(HR_GREY + header[2] % HR_CMYK);
    uint8_t *pixels;
    HR_TRY(hr_canvas_pixels(canvas, header[0] / 4, header[1] / 4, colours, &pixels, err));
    for (int i = 0; i < header[0] / 4 * (header[1] / 4) * hr_channels_of(colours); i++)
        pixels[i] = header[(size_t)i % size];
    return HR_OK;
}

static void draw_options(hr_image_options *options) {
    static const hr_type types[] = {HR_UINT8, HR_FLOAT32, HR_FLOAT16, HR_BFLOAT16};
    static const double bounds[] = {1e-300, 0.01, 0.3, 1, 3, 1e300};
    *options = (hr_image_options){.struct_size = sizeof *options, .decoder = decode_other};
    options->flags = (uint64_t)draw((size_t)HR_IMAGE_EXACT * 2);
    options->mode = (hr_image_mode)draw(HR_MODE_KEPT + 1);
    options->type = types[draw(4)];
    for (int i = 0; i < HR_PIXEL && options->type != HR_UINT8; i++) {
        options->mean[i] = (float)draw(256) / 255;
        options->std[i] = (float)(draw(256) - 9) / 100;
    }
    if (draw(4)) {
        options->height = draw_side();
        options->width = draw(4) ? draw_side() : 32;
        options->crop = (hr_crop)draw(HR_RANDOM_CROP + 1);
    }
    if (options->crop != HR_RANDOM_CROP) {
        options->resize = draw(2) ? draw_side() : 0;
        return;
    }
    for (int i = 0; i < 2 && draw(2); i++) {
        double *range = i ? options->ratio : options->scale;
        int least = draw(6);
        range[0] = bounds[least];
        range[1] = bounds[least + draw(6 - (size_t)least)];
    }
}

static void damage(encoded *image) {
    for (int count = draw(4); count >= 0; count--) {
        size_t at = (size_t)draw(256);
        if (draw(2)) at = draw(2) ? at * image->size / 256 : image->size - 1 - at % 64;
        image->data[at % image->size] = (uint8_t)draw(256);
    }
    if (draw(4) == 3) image->size = image->size * (size_t)draw(256) / 256;
}

/* Its data ends where its allocation does. */
static encoded draw_image(bool *is_sound) {
    int kind = draw(8);
    encoded image = {0};
    *is_sound = kind && draw(3);
    if (kind) {
        int height = draw_side();
        int width = draw_side();
        unsigned variant = (unsigned)draw(256);
        image = (kind % 2 ? new_jpeg : new_png)(height, width, variant, draw(10));
        if (!*is_sound) damage(&image);
    }
    size_t size = kind ? image.size : left;
    uint8_t *exact = malloc(size + !size);
    require(exact, "out of memory");
    if (size) memcpy(exact, kind ? image.data : input, size);
    free(image.data);
    return (encoded){exact, size};
}

static bool is_too_large(const hr_image_plan *plan, encoded image) {
    hr_canvas canvas = {0};
    hr_picture picture = {image.data, image.size, &plan->options, .canvas = &canvas};
    bool is_measured = hr_picture_measure(&picture, NULL) == HR_OK;
    hr_bytes_free(&canvas.memory);
    if (!is_measured) return false;
    hr_frame frame = hr_frame_of(&picture, 0);
    return picture.height * picture.width > MOST_PIXELS ||
           frame.down.size * frame.across.size > MOST_PIXELS;
}

static void write_and_compare(const hr_image_scratch *scratch, hr_image_plan *plan) {
    size_t size = hr_types[plan->options.type].size;
    for (int axis = 0; axis < 3; axis++) size *= (size_t)scratch->shape[axis];
    void *best = NULL;
    char *scalar = malloc(size);
    require(scalar && posix_memalign(&best, 64, size) == 0, "out of memory");
    memset(best, 1, size);
    memset(scalar, 2, size);
    hr_image_write(scratch, plan, best, true);
    plan->kernels = &hr_pixel_kernels_scalar;
    hr_image_write(scratch, plan, scalar, false);
    require(memcmp(best, scalar, size) == 0, "the kernels differ, or left a gap");
    require(!hr_image_has_fixed_shape(plan) ||
                !memcmp(scratch->shape, plan->shape, sizeof plan->shape),
            "the shape is not the plan's");
    free(best);
    free(scalar);
    fuzzed_batches++;
}

static void try_image(void) {
    hr_image_options options;
    hr_image_plan plan;
    hr_error err;
    draw_options(&options);
    require(hr_image_plan_init(&plan, &options, &err) == HR_OK, err.message);
    uint64_t seed = (uint64_t)draw(256);
    bool is_sound;
    encoded image = draw_image(&is_sound);
    if (!is_too_large(&plan, image)) {
        hr_image_scratch scratch = {0};
        hr_status status = hr_image_decode(&scratch, &plan, image.data, image.size, seed, &err);
        require(status == HR_OK ||
                    (status == HR_DATA && (!is_sound || strstr(err.message, "kept"))),
                err.message);
        if (status == HR_OK) write_and_compare(&scratch, &plan);
        hr_image_scratch_free(&scratch);
    }
    free(image.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input = data;
    left = size;
    for (int i = 0; i < 3; i++) try_image();
    return 0;
}
