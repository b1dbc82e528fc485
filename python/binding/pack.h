/* Sending batches between processes. The batch is pickled with a number instead of each array. The
 * arrays stay in the slab, and are not copied. */
#ifndef HR_BINDING_PACK_H
#define HR_BINDING_PACK_H

#include "module.h"

#include "loader/host.h"

/* A pair of objects with which one worker packs one batch at a time. */
PyObject *new_packer(module_state *state);

/* Writes the batch as the writer's root. Arrays that are views of its slab stay where they are, but
 * must not be read afterwards, since the slab may move. */
int pack(PyObject *pair, PyObject *batch, hr_writer *writer);

PyObject *unpack(module_state *state, hr_iter *iter, hr_job *job);

#endif
