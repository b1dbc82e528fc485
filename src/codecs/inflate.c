#include "codecs/inflate.h"

#ifdef HR_HAVE_LIBDEFLATE
#include <libdeflate.h>

static hr_status inflate_whole(bool is_gzip, void *to, size_t size, const void *from,
                               size_t from_size) {
    struct libdeflate_decompressor *state = libdeflate_alloc_decompressor();
    if (!state) return HR_NO_MEMORY;
    enum libdeflate_result result =
        is_gzip ? libdeflate_gzip_decompress(state, from, from_size, to, size, NULL)
                : libdeflate_zlib_decompress(state, from, from_size, to, size, NULL);
    libdeflate_free_decompressor(state);
    return result == LIBDEFLATE_SUCCESS ? HR_OK : HR_DATA;
}

static hr_status check_crc32(const void *data, size_t size, uint32_t sum) {
    return libdeflate_crc32(0, data, size) == sum ? HR_OK : HR_DATA;
}

#elif defined(HR_HAVE_ZLIB)
#define ZLIB_CONST
#include <zlib.h>

enum {
    GZIP_WRAPPER = 16, /* added to the bits of the window */
};

static hr_status inflate_whole(bool is_gzip, void *to, size_t size, const void *from,
                               size_t from_size) {
    z_stream stream = {
        .next_in = from, .avail_in = (uInt)from_size, .next_out = to, .avail_out = (uInt)size};
    if (inflateInit2(&stream, MAX_WBITS + (is_gzip ? GZIP_WRAPPER : 0)) != Z_OK)
        return HR_NO_MEMORY;
    int result = inflate(&stream, Z_FINISH);
    inflateEnd(&stream);
    if (result == Z_MEM_ERROR) return HR_NO_MEMORY;
    return result == Z_STREAM_END && stream.avail_out == 0 ? HR_OK : HR_DATA;
}

static hr_status check_crc32(const void *data, size_t size, uint32_t sum) {
    return crc32_z(0, data, size) == sum ? HR_OK : HR_DATA;
}

#else

static hr_status inflate_whole(bool is_gzip, void *to, size_t size, const void *from,
                               size_t from_size) {
    (void)is_gzip, (void)to, (void)size, (void)from, (void)from_size;
    return HR_INVALID;
}

static hr_status check_crc32(const void *data, size_t size, uint32_t sum) {
    (void)data, (void)size, (void)sum;
    return HR_INVALID;
}

#endif

static hr_status explain(hr_status status, const char *damage, hr_error *err) {
    switch (status) {
    case HR_OK: return HR_OK;
    case HR_NO_MEMORY: return hr_fail_memory(err, "inflating");
    case HR_DATA: return hr_fail(err, HR_DATA, "%s", damage);
    default:
        return hr_fail(err, HR_INVALID,
                       "this build cannot inflate; install libdeflate-dev or zlib1g-dev, and "
                       "build it again");
    }
}

hr_status hr_inflate(void *to, size_t size, const void *from, size_t from_size, hr_error *err) {
    return explain(inflate_whole(false, to, size, from, from_size), HR_DAMAGED_STREAM, err);
}

hr_status hr_gunzip(void *to, size_t size, const void *from, size_t from_size, hr_error *err) {
    return explain(inflate_whole(true, to, size, from, from_size), HR_DAMAGED_STREAM, err);
}

hr_status hr_check_crc32(const void *data, size_t size, uint32_t sum, hr_error *err) {
    return explain(check_crc32(data, size, sum), "its chunk is damaged: the CRC-32 does not match",
                   err);
}
