/* A window: the samples that a stream has gathered, to be shuffled, bucketed and cut into batches.
 * For a plain stream it holds one batch. */
#ifndef HR_BINDING_WINDOW_H
#define HR_BINDING_WINDOW_H

#include "module.h"

#include "host/order.h"

typedef struct window {
    PyObject *samples;
    hr_bytes lengths; /* of double, if the samples are bucketed */
    PyObject *ready;  /* lists of samples; the next batch is the last */
} window;

int window_init(window *self);

/* length_of: gives a sample's length, or is NULL. */
int window_add(window *self, PyObject *sample, PyObject *length_of);

void window_discard_samples(window *self);

/* Divides the samples into batches. `ready` must be empty. The options say whether the samples of a
 * short last batch are delivered, dropped, or kept for the next window. `budget` is their
 * max_tokens. */
int window_cut(window *self, const hr_order_options *options, double budget, uint64_t key);

/* The next batch; returned owned. `ready` must not be empty. */
PyObject *window_take(window *self);

void window_free(window *self); /* accepts a zeroed one */

#endif
