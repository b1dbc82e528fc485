#include "os/buffer_cache.h"

#include "os/idle_memory.h"

#include <malloc.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
    HUGE_PAGE = 2 << 20,
    MIN_SIZE = 1 << 20,
    SIZE_CLASSES = 8, /* each is twice the one before; the unused part of a buffer costs nothing */
};

static atomic_int users; /* its address is the owner of the idle buffers */

/* For each class, how many buffers have been taken and not returned. Only so many are accepted
 * back. Otherwise buffers from plain malloc would pile up, although nobody takes their size. */
static atomic_int taken[SIZE_CLASSES];

static atomic_int *taken_of(size_t rounded) {
    return &taken[__builtin_ctzll(rounded / MIN_SIZE)];
}

static bool count_return(size_t rounded) {
    int count = *taken_of(rounded);
    while (count > 0)
        if (atomic_compare_exchange_weak(taken_of(rounded), &count, count - 1)) return true;
    return false;
}

static void *allocate(size_t size) {
    char *memory = malloc(size ? size : 1);
    size_t before = -(uintptr_t)memory % HUGE_PAGE;
    if (memory && size >= before + HUGE_PAGE)
        madvise(memory + before, (size - before) & ~(size_t)(HUGE_PAGE - 1), MADV_HUGEPAGE);
    return memory;
}

/* An idle buffer begins with its hr_idle. */
static void destroy(hr_idle *idle) {
    free(idle);
}

static bool has_size(const hr_idle *idle, const void *size) {
    return idle->bytes == *(const size_t *)size;
}

/* The size of the smallest class that holds `size` bytes, or 0 if it is not worth caching. */
static size_t class_size(size_t size) {
    for (int i = 0; size > MIN_SIZE / 2 && i < SIZE_CLASSES; i++)
        if (size <= (size_t)MIN_SIZE << i) return (size_t)MIN_SIZE << i;
    return 0;
}

void *hr_buffer_cache_take(size_t size) {
    size_t rounded = users ? class_size(size) : 0;
    if (!rounded) return allocate(size);
    void *memory = hr_idle_take(destroy, has_size, &rounded);
    if (!memory) memory = allocate(rounded);
    if (memory) ++*taken_of(rounded);
    return memory;
}

void hr_buffer_cache_return(void *memory) {
    size_t size = memory ? malloc_usable_size(memory) / MIN_SIZE * MIN_SIZE : 0;
    if (size == 0 || size != class_size(size) || !count_return(size) || !users) {
        free(memory);
        return;
    }
    *(hr_idle *)memory = (hr_idle){.owner = &users, .bytes = size, .destroy = destroy};
    hr_idle_put(memory);
    /* The last user has just left, and may have missed this buffer. */
    if (users == 0) hr_idle_free(&users);
}

void hr_buffer_cache_begin(void) {
    users++;
}

void hr_buffer_cache_end(void) {
    users--;
    hr_idle_free(&users);
}
