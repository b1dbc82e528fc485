/* Decoding in Python, for the image formats that the C library does not support. */
#ifndef HR_BINDING_IMAGES_H
#define HR_BINDING_IMAGES_H

#include "module.h"

#include <headrace/image.h>

/* function: takes an image's bytes, and returns its height, width, hr_colours and pixels.
 * Borrowed: it must outlive every use of the options. */
void use_python_decoder(hr_image_options *options, PyObject *function);

#endif
