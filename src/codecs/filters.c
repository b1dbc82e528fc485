#include "codecs/filters.h"

#include "base/by_size.h"
#include "codecs/inflate.h"

#ifdef HR_HAVE_ZSTD
#include <zstd.h>
#include <zstd_errors.h>
#endif
#ifdef HR_HAVE_BLOSC
#include <blosc.h>
#endif

static hr_status undo_zstd(const hr_bytes *packed, hr_bytes *plain) {
#ifdef HR_HAVE_ZSTD
    size_t made = ZSTD_decompress(plain->data, plain->size, packed->data, packed->size);
    if (ZSTD_getErrorCode(made) == ZSTD_error_memory_allocation) return HR_NO_MEMORY;
    return made == plain->size ? HR_OK : HR_DATA;
#else
    (void)packed, (void)plain;
    return HR_INVALID;
#endif
}

/* Blosc compresses a chunk in blocks, so only those that are wanted need be decompressed. */
static hr_status undo_blosc(const hr_bytes *packed, hr_bytes *plain, hr_byte_span *wanted) {
#ifdef HR_HAVE_BLOSC
    size_t size;
    size_t packed_size;
    size_t block;
    size_t item;
    int flags;
    if (blosc_cbuffer_validate(packed->data, packed->size, &size) != 0 || size != plain->size)
        return HR_DATA;
    blosc_cbuffer_sizes(packed->data, &size, &packed_size, &block);
    blosc_cbuffer_metainfo(packed->data, &item, &flags);
    if (block == 0 || block > size || item == 0) return HR_DATA;
    size_t first = wanted->first / block * block;
    size_t end = (wanted->end + block - 1) / block * block;
    if (end > size) end = size;
    if (end - first == size || size % item || block % item) {
        *wanted = (hr_byte_span){0, size};
        int made = blosc_decompress_ctx(packed->data, plain->data, size, 1);
        return made == (int)size ? HR_OK : HR_DATA;
    }
    *wanted = (hr_byte_span){first, end};
    int made = blosc_getitem(packed->data, (int)(first / item), (int)((end - first) / item),
                             plain->data + first);
    return made == (int)(end - first) ? HR_OK : HR_DATA;
#else
    (void)packed, (void)plain, (void)wanted;
    return HR_INVALID;
#endif
}

static hr_status explain(hr_status status, const char *package, hr_error *err) {
    switch (status) {
    case HR_OK: return HR_OK;
    case HR_NO_MEMORY: return hr_fail_memory(err, "decompressing");
    case HR_DATA: return hr_fail(err, HR_DATA, HR_DAMAGED_STREAM);
    default:
        return hr_fail(err, HR_INVALID,
                       "this build cannot decode the chunk; install %s, and build it again",
                       package);
    }
}

hr_status hr_decompress(uint64_t compressor, const hr_bytes *packed, hr_bytes *plain,
                        hr_byte_span *wanted, hr_error *err) {
    if (compressor == HR_BLOSC)
        return explain(undo_blosc(packed, plain, wanted), "libblosc-dev", err);
    *wanted = (hr_byte_span){0, plain->size};
    if (compressor == HR_ZSTD) return explain(undo_zstd(packed, plain), "libzstd-dev", err);
    if (compressor == HR_GZIP)
        return hr_gunzip(plain->data, plain->size, packed->data, packed->size, err);
    return hr_inflate(plain->data, plain->size, packed->data, packed->size, err);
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
