/* Damaging the text of a saved state, and checking what loading it does. */
#ifndef TESTS_FUZZ_SAVED_STATE_H
#define TESTS_FUZZ_SAVED_STATE_H

#include "loader/schedule.h"

#include "input.h"
#include "target.h"

#include <string.h>

static inline void damage(hr_bytes *text) {
    static const char marks[] = "[]{},:\" 0129\\ud8c";
    if (draw(4) == 3) {
        text->size = 0;
        hr_bytes_print(text, "%s%.*s", draw(2) ? "{\"sources\": [[\"\\" : "", (int)left,
                       left ? (const char *)input : "");
    }
    for (int changes = draw(3); text->size && changes--;) {
        size_t at = (size_t)draw(256) * text->size / 256;
        text->data[at] = (char)(draw(2) ? marks[draw(sizeof marks)] : draw(256));
    }
}

static inline void read_epoch(hr_schedule *schedule, int64_t rows, int most_batches) {
    hr_plan *plan;
    require(hr_schedule_open(schedule, &plan, NULL) == HR_OK, "a loaded state gave no plan");
    for (int batch = 0; batch < most_batches; batch++) {
        hr_task task = {0};
        hr_status status = plan->ops->next(plan, &task, NULL);
        if (status == HR_END) break;
        require(status == HR_OK && hr_task_count(&task, HR_ROWS), "a batch failed, or is empty");
        for (size_t i = 0; i < hr_task_count(&task, HR_ROWS); i++)
            require((uint64_t)hr_task_numbers(&task, HR_ROWS)[i] < (uint64_t)rows,
                    "a row does not exist");
        plan->ops->delivered(plan, &task, status);
        hr_task_free(&task);
        fuzzed_batches++;
    }
    plan->ops->destroy(plan);
}

static inline char *copy_state(hr_schedule *schedule) {
    const char *state;
    require(hr_schedule_save(schedule, &state, NULL) == HR_OK, "no state could be saved");
    char *copy = strdup(state);
    require(copy, "no memory");
    return copy;
}

static inline void try_to_load(hr_schedule *schedule, int64_t rows, int most_batches,
                               const char *text) {
    char *before = copy_state(schedule);
    char *exact = strdup(text); /* so that a sanitizer sees any read past its end */
    require(exact, "no memory");
    hr_status status = hr_schedule_load(schedule, exact, true, NULL);
    char *after = copy_state(schedule);
    if (status == HR_OK) {
        require(hr_schedule_load(schedule, after, true, NULL) == HR_OK, "our state was refused");
        char *again = copy_state(schedule);
        require(strcmp(after, again) == 0, "loading our state changed it");
        free(again);
        /* A position may be so late that the epoch is out of reach. */
        if (draw(2))
            status = hr_schedule_set_epoch(schedule, schedule->start.epoch + draw(4), NULL);
        if (status == HR_OK) read_epoch(schedule, rows, most_batches);
    } else {
        require(status == HR_DATA && strcmp(before, after) == 0, "a refusal changed the state");
    }
    free(before);
    free(exact);
    free(after);
}

#endif
