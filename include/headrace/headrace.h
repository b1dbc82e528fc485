/* headrace: a data loader for machine-learning training.
 *
 * A source provides rows. A loader makes batches of them on its workers. An iterator delivers the
 * batches of one epoch. All four are reference-counted, and may be released in any order.
 *
 * The comments use three words for ownership. "Borrowed": the library uses the pointer only during
 * the call. "Taken": the library releases it. "Returned owned": you must release it.
 *
 * An options struct starts with its own size. A member that is left at zero takes its default. */
#ifndef HEADRACE_H
#define HEADRACE_H

#include <headrace/batch.h>
#include <headrace/field.h>
#include <headrace/image.h>
#include <headrace/image_folder.h>
#include <headrace/image_ops.h>
#include <headrace/loader.h>
#include <headrace/mixture.h>
#include <headrace/source.h>
#include <headrace/sparse.h>
#include <headrace/stats.h>
#include <headrace/status.h>
#include <headrace/stored.h>
#include <headrace/table.h>
#include <headrace/tokens.h>

#endif
