/* An image field's options, with a decoder in Python for the formats that C lacks. */
#ifndef HR_BINDING_IMAGES_H
#define HR_BINDING_IMAGES_H

#include "module.h"

#include <headrace/image.h>

/* description: see _table/images.py. It must outlast whatever uses the options. */
bool read_image_options(PyObject *description, hr_image_options *out);

#endif
