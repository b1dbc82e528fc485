/* Chunks as the real libraries compress them. */
#ifndef TESTS_FUZZ_COMPRESSED_H
#define TESTS_FUZZ_COMPRESSED_H

#include <headrace/stored.h>

#include <blosc.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>
#include <zstd.h>

typedef struct packing {
    uint64_t compressor; /* one of hr_chunk_filters, or 0 */

    /* For Blosc. */
    const char *inner;
    int level;
    int shuffle;
    size_t item_size;
    size_t block_size;
} packing;

static inline size_t deflated(int window_bits, char *to, size_t room, const char *from,
                              size_t size) {
    z_stream stream = {.next_in = (Bytef *)from,
                       .avail_in = (uInt)size,
                       .next_out = (Bytef *)to,
                       .avail_out = (uInt)room};
    if (deflateInit2(&stream, 1, Z_DEFLATED, window_bits, 1, Z_DEFAULT_STRATEGY) != Z_OK ||
        deflate(&stream, Z_FINISH) != Z_STREAM_END)
        abort();
    deflateEnd(&stream);
    return stream.total_out;
}

/* Returns the size of what it has written. `to` must have room for 2 * n_bytes + 128. */
static inline size_t compress_chunk(packing how, char *to, const char *from, size_t n_bytes) {
    size_t room = 2 * n_bytes + 128;
    switch (how.compressor) {
    case HR_DEFLATED: return deflated(9, to, room, from, n_bytes);
    case HR_GZIP: return deflated(16 + 9, to, room, from, n_bytes);
    case HR_ZSTD: return ZSTD_compress(to, room, from, n_bytes, 1);
    case HR_BLOSC:
        return (size_t)blosc_compress_ctx(how.level, how.shuffle, how.item_size, n_bytes, from, to,
                                          room, how.inner, how.block_size, 1);
    default: memcpy(to, from, n_bytes); return n_bytes;
    }
}

#endif
