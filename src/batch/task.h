/* A task: one piece of work, as a plan describes it and a worker receives it. */
#ifndef HR_BATCH_TASK_H
#define HR_BATCH_TASK_H

#include "base/bytes.h"

#include <stdbool.h>
#include <stdint.h>

enum {
    HR_ANY_WORKER = -1,
};

/* An object that is passed by pointer between the consumer and a worker in the same process. */
typedef struct hr_owned_ptr {
    void *object;
    void (*drop)(void *object); /* called with none of our locks held */
} hr_owned_ptr;

typedef enum hr_task_kind {
    HR_TASK_BATCH,
    HR_TASK_LOAD,     /* make a chunk resident; for workers in this process only */
    HR_TASK_VALIDATE, /* give a digest of `test_sample`, or of all, under fixed seeds */
    HR_TASK_FORGET,   /* the iterator has gone: drop its stream */
} hr_task_kind;

/* The members that vary in size. */
typedef enum hr_task_part {
    HR_ROWS,          /* int64_t: the rows to fetch */
    HR_DRAWS,         /* int64_t: for each row, 0 or what tells this draw of it from its others */
    HR_KEYS,          /* or keys that only the plan and the source understand */
    HR_NEEDS,         /* int64_t: loads, planned earlier, that must be done first */
    HR_OMITTED,       /* int64_t: positions not to fetch, since they kill workers */
    HR_RESUME,        /* the state from which a stream resumes */
    HR_CHUNK_SOURCES, /* int64_t: in a mixture, the source of each chunk that the task owns */
    HR_TASK_PARTS,
} hr_task_part;

typedef struct hr_task {
    hr_task_kind kind;
    int32_t worker;  /* or HR_ANY_WORKER */
    int32_t attempt; /* how many workers have died on it */
    uint32_t tag;    /* from the plan to the source */
    uint64_t iterator;
    int64_t sequence; /* among the iterator's batches */
    int64_t epoch;
    int64_t dataset_epoch; /* from the iterator's options to the source */
    uint64_t seed;         /* the same for all of an epoch's rows */
    uint64_t batch_seed;   /* the same for any worker and any attempt */
    uint64_t digest;       /* of its keys; the plan reads it when the batch is delivered */
    int64_t chunk;         /* identifies a load */
    int64_t test_sample;   /* for HR_TASK_VALIDATE */
    hr_owned_ptr owned;
    hr_bytes parts[HR_TASK_PARTS];
} hr_task;

static inline const int64_t *hr_task_numbers(const hr_task *task, hr_task_part part) {
    return (const int64_t *)task->parts[part].data;
}

static inline size_t hr_task_count(const hr_task *task, hr_task_part part) {
    return task->parts[part].size / sizeof(int64_t);
}

/* The seed for the random choices of the task's i-th row. */
uint64_t hr_task_row_seed(const hr_task *task, size_t i);

/* Room for `count` more rows; NULL if memory ran out. */
int64_t *hr_task_add_rows(hr_task *task, size_t count);

bool hr_task_omits(const hr_task *task, int64_t position);

/* A task travels as hr_task_size bytes. Reading or copying reuses the memory of `task`, and only
 * borrows the owned pointer. */
size_t hr_task_size(const hr_task *task);
void hr_task_write(const hr_task *task, char *to);
hr_status hr_task_read(hr_task *task, const char *from, hr_error *err);
hr_status hr_task_copy(hr_task *task, const hr_task *original, hr_error *err);

void hr_task_free(hr_task *task);
void hr_owned_ptr_drop(hr_owned_ptr *owned);

#endif
