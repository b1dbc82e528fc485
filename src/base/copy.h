/* Copying rows into a batch. */
#ifndef HR_BASE_COPY_H
#define HR_BASE_COPY_H

#include <stddef.h>
#include <stdint.h>

enum {
    HR_MAX_DIMS = 32,
    /* A copy of more bytes than this is evicted from the CPU cache before it is read. Loading each
     * cache line only to overwrite it would waste a third of the memory traffic. */
    HR_BEYOND_CACHE = 4 << 20,
};

/* An array in memory. Strides count bytes, and may be zero or negative. */
typedef struct hr_strided {
    const char *data;
    size_t item_size;
    int ndim;
    int64_t shape[HR_MAX_DIMS];
    int64_t strides[HR_MAX_DIMS];
} hr_strided;

typedef void hr_copy_fn(void *to, const void *from, size_t size);

/* Returns the fastest function, on this CPU, for copying pieces that add up to `total` bytes. The
 * function may bypass the cache, so call hr_copy_fence before another thread reads the copies. */
hr_copy_fn *hr_copier(size_t total);

/* Copies, and sets the source to zero. One loop is faster than a copy followed by a memset. */
typedef void hr_drain_fn(void *to, void *from, size_t size);
hr_drain_fn hr_drain_plain;

/* Like hr_copier, but returns an hr_drain_fn. */
hr_drain_fn *hr_drainer(size_t total);

/* Makes copies that bypassed the cache visible to other threads. It takes as long as copying
 * several pages, so call it once, at the end of a batch. */
void hr_copy_fence(void);

size_t hr_strided_size(const hr_strided *array);

/* Copies the array's elements to `to`, in row-major order. */
void hr_copy_strided(void *to, const hr_strided *array, hr_copy_fn *copy);

/* Copies the given rows (indices along the first dimension), which must be in range. It calls
 * hr_copier itself. */
void hr_copy_rows(void *to, const hr_strided *array, const int64_t *rows, size_t count);

#ifdef __x86_64__
/* These bypass the cache, and need AVX2. */
hr_copy_fn hr_copy_streaming_avx2;
hr_drain_fn hr_drain_streaming_avx2;
#endif

#endif
