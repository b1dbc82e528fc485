#include "base/copy.h"

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

enum {
    LINE = 64,
    READ_AHEAD = 1024,
    MIN_PIECE = 1024, /* a smaller piece has too many of its bytes in partial cache lines */
};

HR_AVX2 static inline void stream_line(char *to, const char *from) {
    const __m256i *source = (const __m256i *)from;
    __m256i *target = (__m256i *)to;
    _mm256_stream_si256(target, _mm256_loadu_si256(source));
    _mm256_stream_si256(target + 1, _mm256_loadu_si256(source + 1));
}

HR_AVX2 void hr_copy_streaming_avx2(void *to, const void *from, size_t size) {
    if (size < MIN_PIECE) {
        memcpy(to, from, size);
        return;
    }
    char *out = to;
    const char *in = from;
    size_t done = -(uintptr_t)to % LINE;
    memcpy(out, in, done);
    for (; done + LINE <= size; done += LINE) {
        /* The hardware's own prefetching stops at each page boundary. */
        if (done + READ_AHEAD < size) __builtin_prefetch(in + done + READ_AHEAD);
        stream_line(out + done, in + done);
    }
    memcpy(out + done, in + done, size - done);
}

HR_AVX2 void hr_drain_streaming_avx2(void *to, void *from, size_t size) {
    char *out = to;
    char *in = from;
    size_t done = size < MIN_PIECE ? size : -(uintptr_t)to % LINE;
    if (done) hr_drain_plain(out, in, done);
    for (; done + LINE <= size; done += LINE) {
        stream_line(out + done, in + done);
        _mm256_storeu_si256((__m256i *)(in + done), _mm256_setzero_si256());
        _mm256_storeu_si256((__m256i *)(in + done) + 1, _mm256_setzero_si256());
    }
    if (done < size) hr_drain_plain(out + done, in + done, size - done);
}
#endif
