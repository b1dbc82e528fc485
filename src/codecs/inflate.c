#include "codecs/inflate.h"

#include "base/by_size.h"

#ifdef HR_HAVE_LIBDEFLATE
#include <libdeflate.h>

static hr_status inflate_whole(void *to, size_t size, const void *from, size_t from_size) {
    struct libdeflate_decompressor *state = libdeflate_alloc_decompressor();
    if (!state) return HR_NO_MEMORY;
    enum libdeflate_result result =
        libdeflate_zlib_decompress(state, from, from_size, to, size, NULL);
    libdeflate_free_decompressor(state);
    return result == LIBDEFLATE_SUCCESS ? HR_OK : HR_DATA;
}

#elif defined(HR_HAVE_ZLIB)
#include <zlib.h>

static hr_status inflate_whole(void *to, size_t size, const void *from, size_t from_size) {
    uLongf made = size;
    int result = uncompress(to, &made, from, from_size);
    if (result == Z_MEM_ERROR) return HR_NO_MEMORY;
    return result == Z_OK && made == size ? HR_OK : HR_DATA;
}

#else

static hr_status inflate_whole(void *to, size_t size, const void *from, size_t from_size) {
    (void)to, (void)size, (void)from, (void)from_size;
    return HR_INVALID;
}

#endif

hr_status hr_inflate(void *to, size_t size, const void *from, size_t from_size, hr_error *err) {
    switch (inflate_whole(to, size, from, from_size)) {
    case HR_OK: return HR_OK;
    case HR_NO_MEMORY: return hr_fail_memory(err, "inflating");
    case HR_DATA: return hr_fail(err, HR_DATA, "its compressed data is damaged");
    default:
        return hr_fail(err, HR_INVALID,
                       "this build cannot inflate; install libdeflate-dev or zlib1g-dev, and "
                       "build it again");
    }
}

/* Inlined with a constant size, this becomes a few vector shuffles. */
HR_ALWAYS_INLINE void interleave(char *restrict to, const char *restrict from, size_t total,
                                 size_t count, size_t size) {
    for (size_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < size; byte++) to[i * size + byte] = from[byte * total + i];
}

void hr_unshuffle(char *restrict to, const char *restrict from, size_t total, size_t first,
                  size_t count, size_t number_size) {
    HR_BY_SIZE(number_size, interleave, to, from + first, total, count);
}
