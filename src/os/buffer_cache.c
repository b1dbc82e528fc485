#include "os/buffer_cache.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20,
    LEAST = 1 << 20,
    SIZES = 8, /* each twice the last; the part of a buffer that is not used costs nothing */
    SLOTS = 128,
    MOST_THAT_TEACHES = 31 << 20,
};

static _Atomic(void *) buffer_cache[SIZES][SLOTS];
static atomic_int keepers;

static void *allocate(size_t size) {
    char *memory = malloc(size ? size : 1);
    size_t before = -(uintptr_t)memory % HUGE_PAGE;
    if (memory && size >= before + HUGE_PAGE)
        madvise(memory + before, (size - before) & ~(size_t)(HUGE_PAGE - 1), MADV_HUGEPAGE);
    return memory;
}

void *hr_buffer_cache_take(size_t size) {
    int rank = 0;
    while (rank < SIZES && (size_t)LEAST << rank < size) rank++;
    if (size <= LEAST / 2 || rank == SIZES || keepers == 0) return allocate(size);
    for (int slot = 0; slot < SLOTS; slot++) {
        void *memory =
            buffer_cache[rank][slot] ? atomic_exchange(&buffer_cache[rank][slot], NULL) : NULL;
        if (memory) return memory;
    }
    return allocate((size_t)LEAST << rank);
}

static void free_all(void) {
    for (int rank = 0; rank < SIZES; rank++)
        for (int slot = 0; slot < SLOTS; slot++)
            if (buffer_cache[rank][slot]) free(atomic_exchange(&buffer_cache[rank][slot], NULL));
}

void hr_buffer_cache_return(void *memory) {
    size_t size = memory && keepers ? malloc_usable_size(memory) / LEAST : 0;
    for (int rank = 0; rank < SIZES; rank++) {
        for (int slot = 0; size == (size_t)1 << rank && slot < SLOTS; slot++) {
            if (!atomic_compare_exchange_strong(&buffer_cache[rank][slot], &(void *){NULL}, memory))
                continue;
            if (keepers == 0) free_all(); /* the last has just left, and may have missed it */
            return;
        }
    }
    free(memory);
}

void hr_buffer_cache_begin(void) {
    /* glibc learns how much free memory to keep from the largest block that it has seen freed. Ours
     * no longer are, and a format's library would pay for that with fresh pages in each read. */
    void *volatile lesson = malloc(MOST_THAT_TEACHES);
    free(lesson);
    keepers++;
}

void hr_buffer_cache_end(void) {
    if (--keepers == 0) free_all();
}
