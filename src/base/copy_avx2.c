#include "base/copy.h"

#include "base/cpu.h"

#ifdef __x86_64__
#include <immintrin.h>
#include <string.h>

enum {
    LINE = 64,
    READ_AHEAD = 1024,
    LEAST = 1024, /* of a smaller piece, too much is in the partial lines at its ends */
};

HR_AVX2 void hr_copy_streaming_avx2(void *to, const void *from, size_t size) {
    if (size < LEAST) {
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
        const __m256i *source = (const __m256i *)(in + done);
        __m256i *target = (__m256i *)(out + done);
        _mm256_stream_si256(target, _mm256_loadu_si256(source));
        _mm256_stream_si256(target + 1, _mm256_loadu_si256(source + 1));
    }
    memcpy(out + done, in + done, size - done);
}
#endif
