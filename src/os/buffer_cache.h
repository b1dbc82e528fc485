/* A cache of large buffers. Touching a new page costs more than reading a file into it, and the C
 * library returns one shuffle window's buffers to the system just before the next window needs
 * them. The cached buffers are idle memory, within its budget.
 *
 * Any thread may call these functions. */
#ifndef HR_OS_BUFFER_CACHE_H
#define HR_OS_BUFFER_CACHE_H

#include <stddef.h>

/* Like malloc, for memory that is about to be filled. */
void *hr_buffer_cache_take(size_t size);

/* Like free. It accepts any pointer from malloc. */
void hr_buffer_cache_return(void *memory);

/* Buffers are cached only between these two calls. Several such pairs may overlap. Each end frees
 * the buffers that are cached at that time. */
void hr_buffer_cache_begin(void);
void hr_buffer_cache_end(void);

#endif
