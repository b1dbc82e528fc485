/* Copying rows into a batch. */
#ifndef HR_BASE_COPY_H
#define HR_BASE_COPY_H

#include <stddef.h>
#include <stdint.h>

enum {
    HR_MAX_DIMS = 32,
    /* More bytes than this would leave the cache before they are read, so fetching each line only
     * to overwrite it wastes a third of the memory traffic. */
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

/* The quickest way, on this CPU, to copy pieces that add up to `total` bytes. It may write
 * around the cache, and then another thread can rely on the copies only after hr_copy_fence. */
hr_copy_fn *hr_copier(size_t total);

/* To drain is to copy, and leave zeros behind. One pass is quicker than a copy and a memset. */
typedef void hr_drain_fn(void *to, void *from, size_t size);
hr_drain_fn hr_drain_plain;

/* As hr_copier. */
hr_drain_fn *hr_drainer(size_t total);

/* It takes as long as copying several pages, so it is for the end of a batch. */
void hr_copy_fence(void);

size_t hr_strided_size(const hr_strided *array);

/* Copies the array's elements to `to`, in row-major order. */
void hr_copy_strided(void *to, const hr_strided *array, hr_copy_fn *copy);

/* Likewise for the given rows (indices along the first dimension), which must be in range.
 * It chooses a copier itself. */
void hr_copy_rows(void *to, const hr_strided *array, const int64_t *rows, size_t count);

#ifdef __x86_64__
/* These write around the cache, and need AVX2. */
hr_copy_fn hr_copy_streaming_avx2;
hr_drain_fn hr_drain_streaming_avx2;
#endif

#endif
