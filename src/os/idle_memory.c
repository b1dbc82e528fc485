#include "os/idle_memory.h"

#include "os/share.h"

#include <pthread.h>

enum {
    LEAST_BYTES = 64 << 20,
    LEAST_DESCRIPTORS = 16,
    PARTS_OF_SHARE = 8,
};

typedef struct amount {
    size_t bytes;
    size_t descriptors;
} amount;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static hr_idle *newest;

static void before_fork(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

/* The objects belong to the parent: the child has neither their mappings nor their descriptors. */
static void in_child(void) {
    newest = NULL;
    unlock();
}

static void register_fork_handlers(void) {
    pthread_atfork(before_fork, unlock, in_child);
}

static void lock(void) {
    pthread_once(&once, register_fork_handlers);
    pthread_mutex_lock(&mutex);
}

static void move(hr_idle **link, hr_idle **list) {
    hr_idle *idle = *link;
    *link = idle->older;
    idle->older = *list;
    *list = idle;
}

static void destroy_all(hr_idle *list) {
    for (hr_idle *next; list; list = next) {
        next = list->older;
        list->destroy(list);
    }
}

void hr_idle_put(hr_idle *idle) {
    lock();
    idle->older = newest;
    newest = idle;
    unlock();
}

hr_idle *hr_idle_take(void (*destroy)(hr_idle *idle),
                      bool (*is_wanted)(const hr_idle *idle, const void *context),
                      const void *context) {
    hr_idle *found = NULL;
    lock();
    for (hr_idle **link = &newest; *link; link = &(*link)->older) {
        if ((*link)->destroy != destroy || (is_wanted && !is_wanted(*link, context))) continue;
        move(link, &found);
        break;
    }
    unlock();
    return found;
}

/* Adds up the objects from `first` on: those of one owner, or with NULL those of all. */
static amount total_of(const hr_idle *first, const void *owner) {
    amount total = {0};
    for (const hr_idle *idle = first; idle; idle = idle->older) {
        if (owner && idle->owner != owner) continue;
        total.bytes += idle->bytes;
        total.descriptors += idle->has_descriptor;
    }
    return total;
}

static size_t larger(size_t a, size_t b) {
    return a > b ? a : b;
}

/* Loaders with batches of a similar size use the same slabs. The extra half is for one whose
 * batches are much smaller. */
static amount find_budget(size_t most_bytes) {
    amount budget = {LEAST_BYTES, LEAST_DESCRIPTORS};
    const void *measured = NULL;
    for (const hr_idle *idle = newest; idle; measured = idle->owner, idle = idle->older) {
        if (idle->owner == measured) continue;
        amount own = total_of(idle, idle->owner);
        budget.bytes = larger(budget.bytes, own.bytes + own.bytes / 2);
        budget.descriptors = larger(budget.descriptors, own.descriptors + own.descriptors / 2);
    }
    if (budget.bytes > most_bytes) budget.bytes = most_bytes;
    return budget;
}

static hr_idle **oldest_with_bytes(void) {
    hr_idle **found = NULL;
    for (hr_idle **link = &newest; *link; link = &(*link)->older)
        if ((*link)->bytes) found = link;
    return found;
}

/* It is the fastest to make again. */
static hr_idle **smallest_with_descriptor(void) {
    hr_idle **found = NULL;
    for (hr_idle **link = &newest; *link; link = &(*link)->older)
        if ((*link)->has_descriptor && (!found || (*link)->bytes <= (*found)->bytes)) found = link;
    return found;
}

void hr_idle_enforce_budget(void) {
    size_t most_bytes = (size_t)(hr_os_memory_share("") / PARTS_OF_SHARE);
    hr_idle *surplus = NULL;
    lock();
    amount budget = find_budget(most_bytes);
    for (amount total = total_of(newest, NULL);;) {
        hr_idle **link = total.bytes > budget.bytes ? oldest_with_bytes() : NULL;
        if (!link && total.descriptors > budget.descriptors) link = smallest_with_descriptor();
        if (!link) break;
        total.bytes -= (*link)->bytes;
        total.descriptors -= (*link)->has_descriptor;
        move(link, &surplus);
    }
    unlock();
    destroy_all(surplus);
}

void hr_idle_free(const void *owner) {
    hr_idle *owned = NULL;
    lock();
    for (hr_idle **link = &newest; *link;) {
        if ((*link)->owner == owner)
            move(link, &owned);
        else
            link = &(*link)->older;
    }
    unlock();
    destroy_all(owned);
}
