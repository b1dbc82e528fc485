#include "os/buffer_cache.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20,
    MIN_SIZE = 1 << 20,
    SIZE_CLASSES = 8, /* each is twice the one before; the unused part of a buffer costs nothing */
    BUFFERS_PER_CLASS = 128,
};

static _Atomic(void *) cache[SIZE_CLASSES][BUFFERS_PER_CLASS];
static atomic_int users;

static void *allocate(size_t size) {
    char *memory = malloc(size ? size : 1);
    size_t before = -(uintptr_t)memory % HUGE_PAGE;
    if (memory && size >= before + HUGE_PAGE)
        madvise(memory + before, (size - before) & ~(size_t)(HUGE_PAGE - 1), MADV_HUGEPAGE);
    return memory;
}

void *hr_buffer_cache_take(size_t size) {
    int size_class = 0;
    while (size_class < SIZE_CLASSES && (size_t)MIN_SIZE << size_class < size) size_class++;
    if (size <= MIN_SIZE / 2 || size_class == SIZE_CLASSES || users == 0) return allocate(size);
    for (int i = 0; i < BUFFERS_PER_CLASS; i++) {
        void *memory = cache[size_class][i] ? atomic_exchange(&cache[size_class][i], NULL) : NULL;
        if (memory) return memory;
    }
    return allocate((size_t)MIN_SIZE << size_class);
}

static void free_all(void) {
    for (int size_class = 0; size_class < SIZE_CLASSES; size_class++)
        for (int i = 0; i < BUFFERS_PER_CLASS; i++)
            if (cache[size_class][i]) free(atomic_exchange(&cache[size_class][i], NULL));
}

void hr_buffer_cache_return(void *memory) {
    size_t size = memory && users ? malloc_usable_size(memory) / MIN_SIZE : 0;
    for (int size_class = 0; size_class < SIZE_CLASSES; size_class++) {
        for (int i = 0; size == (size_t)1 << size_class && i < BUFFERS_PER_CLASS; i++) {
            if (!atomic_compare_exchange_strong(&cache[size_class][i], &(void *){NULL}, memory))
                continue;
            /* The last user has just left, and may have missed this buffer. */
            if (users == 0) free_all();
            return;
        }
    }
    free(memory);
}

void hr_buffer_cache_begin(void) {
    users++;
}

void hr_buffer_cache_end(void) {
    users--;
    free_all();
}
