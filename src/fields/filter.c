#include "fields/filter.h"

#include <math.h>
#include <string.h>

/* An axis, in decoded pixels. */
typedef struct triangle {
    double origin;
    double step;
    double radius;
    int32_t least;
    int32_t end;
} triangle;

/* The decoded pixels whose centres lie under the triangle of a resized one. */
typedef struct reach {
    double centre; /* as an index */
    int32_t first;
    int32_t end;
} reach;

static reach reach_of(const triangle *shape, int64_t pixel) {
    double centre = shape->origin + ((double)pixel + 0.5) * shape->step - 0.5;
    double before = centre - shape->radius;
    int32_t first = before < shape->least ? shape->least : (int32_t)before + 1;
    double after = centre + shape->radius;
    int32_t end = (int32_t)after + ((int32_t)after < after);
    return (reach){centre, first, end < shape->end ? end : shape->end};
}

/* Rounding the running sum, and not each weight, keeps the total exact. */
static void weigh(hr_filter *filter, size_t pixel, reach under, double radius) {
    int32_t most = 2 * (int32_t)filter->pairs;
    if (under.end > under.first + most) under.end = under.first + most; /* by a rounding error */
    double total = 0;
    for (int32_t i = under.first; i < under.end; i++) total += radius - fabs(i - under.centre);
    double unit = (1 << HR_WEIGHT_BITS) / total;
    double sum = 0.5;
    for (int32_t i = under.first; i < under.end; i++) {
        int32_t before = (int32_t)sum;
        sum += (radius - fabs(i - under.centre)) * unit;
        size_t tap = (size_t)(i - under.first);
        hr_filter_pair(filter, pixel, tap / 2)[tap % 2] = (int16_t)((int32_t)sum - before);
    }
    filter->first[pixel] = under.first - filter->start;
}

static hr_status make_room(hr_filter *filter, hr_error *err) {
    size_t size = hr_round_up(filter->size, HR_GROUP);
    size_t bytes = size * (sizeof *filter->first + filter->pairs * 2 * sizeof *filter->weights);
    filter->memory.size = 0;
    filter->first = hr_bytes_extend(&filter->memory, bytes);
    if (!filter->first) return hr_fail_memory(err, "resizing an image");
    memset(filter->first, 0, bytes);
    filter->weights = (int16_t *)(filter->first + size);
    return HR_OK;
}

hr_status hr_filter_make(hr_filter *filter, const hr_axis *axis, int reduction, hr_error *err) {
    double step = (double)axis->length / (double)axis->resized / reduction;
    triangle shape = {
        .origin = (double)axis->start / reduction,
        .step = step,
        .radius = step > 1 ? step : 1,
        .least = (int32_t)(axis->start / reduction),
        .end = (int32_t)((axis->start + axis->length + reduction - 1) / reduction),
    };
    int64_t first = axis->offset > 0 ? axis->offset : 0;
    int64_t end = axis->offset + axis->size;
    if (end > axis->resized) end = axis->resized;
    filter->start = reach_of(&shape, first).first;
    filter->length = reach_of(&shape, end - 1).end - filter->start;
    filter->is_identity =
        axis->length == axis->resized && end - first == axis->size && !axis->is_reversed;
    filter->size = (size_t)axis->size;
    filter->pairs = (size_t)ceil(shape.radius);
    HR_TRY(make_room(filter, err));
    for (int64_t i = first; i < end; i++) {
        size_t pixel = (size_t)(i - axis->offset);
        weigh(filter, axis->is_reversed ? filter->size - 1 - pixel : pixel, reach_of(&shape, i),
              shape.radius);
    }
    return HR_OK;
}
