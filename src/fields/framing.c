#include "fields/framing.h"

#include "base/random.h"

#include <math.h>

enum {
    ATTEMPTS = 10,
    /* A reduced picture has at least this many pixels, on each axis, for each one in the batch. */
    OVERSAMPLING = 2,
};

/* Counters in a row's stream of random numbers. Each attempt has a shape of its own. */
enum {
    FOR_FLIP,
    FOR_TOP,
    FOR_LEFT,
    FOR_SHAPES,
};

static double uniform(uint64_t seed, uint64_t counter, double least, double most) {
    return least + (most - least) * ((double)(hr_random(seed, counter) >> 11) * 0x1p-53);
}

static void narrow(hr_axis *axis, double length, int64_t start) {
    axis->length = (int64_t)length;
    axis->start = start;
}

static void narrow_at_random(hr_axis *axis, double length, uint64_t random) {
    narrow(axis, length, (int64_t)(random % (uint64_t)(axis->length - (int64_t)length + 1)));
}

static void narrow_to_middle(hr_axis *axis, double length) {
    length = fmax(rint(length), 1);
    if (length < (double)axis->length) narrow(axis, length, (axis->length - (int64_t)length) / 2);
}

static void crop_at_random(hr_frame *frame, const hr_image_options *options, uint64_t seed) {
    const double *scale = options->scale;
    const double *ratio = options->ratio;
    double height = (double)frame->down.length;
    double width = (double)frame->across.length;
    for (uint64_t counter = FOR_SHAPES; counter < FOR_SHAPES + 2 * ATTEMPTS; counter += 2) {
        double area = height * width * uniform(seed, counter, scale[0], scale[1]);
        double aspect = exp(uniform(seed, counter + 1, log(ratio[0]), log(ratio[1])));
        double h = rint(sqrt(area / aspect));
        double w = rint(sqrt(area * aspect));
        if (h < 1 || h > height || w < 1 || w > width) continue;
        narrow_at_random(&frame->down, h, hr_random(seed, FOR_TOP));
        narrow_at_random(&frame->across, w, hr_random(seed, FOR_LEFT));
        return;
    }
    narrow_to_middle(&frame->down, width / ratio[0]);
    narrow_to_middle(&frame->across, height * ratio[1]);
}

static void fit(hr_axis *axis, const hr_image_options *options, int64_t size, int64_t shorter) {
    axis->resized = options->resize ? options->resize * axis->length / shorter : axis->length;
    axis->size = size ? size : axis->resized;
    if (options->crop != HR_CENTER_CROP) axis->resized = axis->size;
    int64_t excess = axis->resized - axis->size;
    axis->offset = excess < 0 ? excess / 2 : (int64_t)rint((double)excess / 2);
}

static void mirror(hr_axis *axis, int64_t extent) {
    axis->start = extent - axis->start - axis->length;
    axis->offset = axis->resized - axis->offset - axis->size;
    axis->is_reversed = !axis->is_reversed;
}

static bool can_reduce(const hr_axis *axis, int reduction) {
    return axis->length >= axis->resized * reduction * OVERSAMPLING;
}

hr_frame hr_frame_of(const hr_picture *picture, uint64_t seed) {
    const hr_image_options *options = picture->options;
    int turn = picture->orientation;
    hr_frame frame = {.is_transposed = turn >= 5, .reduction = 1};
    int64_t height = frame.down.length = frame.is_transposed ? picture->width : picture->height;
    int64_t width = frame.across.length = frame.is_transposed ? picture->height : picture->width;

    if (options->crop == HR_RANDOM_CROP) crop_at_random(&frame, options, seed);
    fit(&frame.down, options, options->height, height < width ? height : width);
    fit(&frame.across, options, options->width, height < width ? height : width);
    frame.across.is_reversed = (options->flags & HR_IMAGE_FLIP) && hr_random(seed, FOR_FLIP) >> 63;

    if (turn == 3 || turn == 4 || turn == 7 || turn == 8) mirror(&frame.down, height);
    if (turn == 2 || turn == 3 || turn == 6 || turn == 7) mirror(&frame.across, width);
    int most = options->flags & HR_IMAGE_EXACT ? 1 : picture->most_reduction;
    for (int by = 2; by <= most && can_reduce(&frame.down, by) && can_reduce(&frame.across, by);
         by *= 2)
        frame.reduction = by;
    return frame;
}
