/* Memory that is not in use, and is kept because using it again is faster than making it again. The
 * process has one list of it, and one budget.
 *
 * The budget is one and a half times what the largest owner has in the list, and at least 64 MB and
 * 16 descriptors. But it is at most an eighth of hr_os_memory_share.
 *
 * Any thread may call these functions. A forked child starts with an empty list. */
#ifndef HR_OS_IDLE_MEMORY_H
#define HR_OS_IDLE_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

/* A member of the object that is kept. */
typedef struct hr_idle {
    const void *owner; /* usually a loader's hr_resources */
    size_t bytes;
    bool has_descriptor;
    /* Frees the object. It is called without the list's lock, perhaps on another loader's thread.
     */
    void (*destroy)(struct hr_idle *idle);
    struct hr_idle *older; /* set by the list */
} hr_idle;

/* Adds an object to the list. It frees nothing, so the caller may hold locks.
 * idle: taken, until hr_idle_take returns it. */
void hr_idle_put(hr_idle *idle);

/* Removes the newest object that has this `destroy` and is wanted, and returns it; or NULL.
 * is_wanted: is called with the list's lock held. NULL accepts every object. */
hr_idle *hr_idle_take(void (*destroy)(hr_idle *idle),
                      bool (*is_wanted)(const hr_idle *idle, const void *context),
                      const void *context);

/* Frees objects until the rest are within the budget. The caller must hold no lock that an object's
 * `destroy` could need. */
void hr_idle_enforce_budget(void);

/* Frees all of an owner's objects. */
void hr_idle_free(const void *owner);

#endif
