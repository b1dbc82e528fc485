/* headrace: a data loader for machine-learning training.
 *
 * A source makes rows, a loader batches them on workers, an iterator delivers one epoch, and a
 * batch is read where it lies. All four are reference-counted and may be released in any order.
 *
 * In these headers a pointer is borrowed (for the call only), taken, or returned owned. An options
 * struct starts with its own size; a member left at zero takes its default. */
#ifndef HEADRACE_H
#define HEADRACE_H

#include <headrace/batch.h>
#include <headrace/field.h>
#include <headrace/image.h>
#include <headrace/image_folder.h>
#include <headrace/loader.h>
#include <headrace/source.h>
#include <headrace/sparse.h>
#include <headrace/stats.h>
#include <headrace/status.h>
#include <headrace/stored.h>
#include <headrace/table.h>

#endif
