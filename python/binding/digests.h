/* Digests of a stream's items, field by field. They show whether a resumed stream gives the same
 * items again, and whether two workers give the same ones.
 *
 * A digest is the same in every process, and is part of the stored state of a stream. It reads
 * only a sample of a large value, so that every item can have one. */
#ifndef HR_BINDING_DIGESTS_H
#define HR_BINDING_DIGESTS_H

#include "module.h"

/* object: of the Digests type. position: of the item in its pass. */
int add_item(PyObject *object, PyObject *item, int64_t position);

#endif
