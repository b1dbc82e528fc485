/* Large buffers that are used again. To touch a fresh page costs more than to read a file into it,
 * and the C library gives a window's buffers back to the system just before the next needs them.
 *
 * Any thread may call these, and none of them waits, not even after a fork. */
#ifndef HR_OS_BUFFER_CACHE_H
#define HR_OS_BUFFER_CACHE_H

#include <stddef.h>

/* As malloc, for memory that is about to be filled. */
void *hr_buffer_cache_take(size_t size);

/* As free, for anything from malloc. */
void hr_buffer_cache_return(void *memory);

/* Buffers are kept only between such a pair of calls, which may overlap with others. */
void hr_buffer_cache_begin(void);
void hr_buffer_cache_end(void);

#endif
