/* Framing: which part of a picture goes where in the batch. The rounding is torchvision's. */
#ifndef HR_FIELDS_FRAMING_H
#define HR_FIELDS_FRAMING_H

#include "codecs/picture.h"

/* Along one axis, a range of the stored pixels is resized, and the result is cropped. */
typedef struct hr_axis {
    int64_t start;
    int64_t length;
    int64_t resized;
    int64_t offset; /* of the crop, which is black where it reaches outside */
    int64_t size;   /* of the crop */
    bool is_reversed;
} hr_axis;

typedef struct hr_frame {
    hr_axis down; /* in the batch */
    hr_axis across;
    bool is_transposed; /* so `down` runs along the stored rows */
    int reduction;      /* at which the picture may be decoded */
} hr_frame;

/* The choices that a seed leads to are a stored format, and must never change. */
hr_frame hr_frame_of(const hr_picture *picture, uint64_t seed);

#endif
