/* One image: decoded from its bytes, and then written into a batch. */
#ifndef HR_FIELDS_IMAGE_H
#define HR_FIELDS_IMAGE_H

#include "fields/pixel_kernels.h"

/* The options, checked, and with their defaults. */
typedef struct hr_image_plan {
    hr_image_options options;
    hr_levels levels; /* unless the type is HR_UINT8 */
    int32_t shape[3]; /* if the shape is fixed */
    const hr_pixel_kernels *kernels;
} hr_image_plan;

hr_status hr_image_plan_init(hr_image_plan *plan, const hr_image_options *given, hr_error *err);

/* Whether every image has one shape. */
static inline bool hr_image_has_fixed_shape(const hr_image_plan *plan) {
    return plan->options.width && plan->options.mode != HR_MODE_KEPT;
}

/* Puts a size and a number of channels in the order of the plan's layout. */
void hr_image_shape(const hr_image_plan *plan, int32_t height, int32_t width, int channels,
                    int32_t shape[3]);

/* A worker's memory for one image after another. A zeroed one is ready. */
typedef struct hr_image_scratch {
    hr_bytes path;
    hr_bytes file;
    hr_canvas decoded;
    hr_canvas transposed;
    hr_bytes rows;

    /* Of the image that was decoded last. */
    hr_pixels pixels;
    hr_filter down;
    hr_filter across;
    int channels;
    int alpha; /* the channel by which the others have been multiplied; or 0 */
    int32_t shape[3];
} hr_image_scratch;

/* Decodes what the batch needs of an image, and finds the shape that it will have there. */
hr_status hr_image_decode(hr_image_scratch *scratch, const hr_image_plan *plan, const void *data,
                          size_t size, uint64_t seed, hr_error *err);

/* Resizes, normalises and writes the image that was decoded last.
 * streams: the batch is too large to stay in the cache. */
void hr_image_write(const hr_image_scratch *scratch, const hr_image_plan *plan, char *to,
                    bool streams);

/* Frees the memory that only an unusually large image needs. */
void hr_image_scratch_trim(hr_image_scratch *scratch);

void hr_image_scratch_free(hr_image_scratch *scratch);

#endif
