#include "batch/writer.h"

#include "base/copy.h"

#include <string.h>

enum {
    /* Growing by a little more than is needed buffer cache the next small addition a remapping. */
    MOST_SLACK = 256 << 10,
};

hr_status hr_writer_reserve(hr_writer *writer, size_t size, size_t *offset, hr_error *err) {
    *offset = hr_round_up(writer->outcome.used, HR_ALIGNMENT);
    if (size > SIZE_MAX / 4 - *offset)
        return hr_fail(err, HR_NO_MEMORY, "a batch of %zu bytes is too large", size);
    size_t end = *offset + size;
    if (end > writer->slab->memory.size) {
        size_t slack = end / 16 < MOST_SLACK ? end / 16 : MOST_SLACK;
        hr_status status = hr_region_grow(&writer->slab->memory, end + slack, err);
        if (status != HR_OK) return hr_context(err, status, "making room for %zu bytes", end);
    }
    writer->outcome.used = end;
    return HR_OK;
}

hr_status hr_writer_put(hr_writer *writer, const void *data, size_t size, hr_span *span,
                        hr_error *err) {
    *span = (hr_span){0};
    if (size == 0) return HR_OK;
    HR_TRY(hr_writer_reserve(writer, size, &span->offset, err));
    memcpy(hr_writer_memory(writer, span->offset), data, size);
    span->size = size;
    return HR_OK;
}

hr_status hr_writer_skip(hr_writer *writer, int64_t position, const char *reason, hr_error *err) {
    hr_error named;
    if (writer->part.name) {
        (void)hr_fail(&named, HR_DATA, "source '%.200s': %s", writer->part.name, reason);
        reason = named.message;
    }
    size_t length = strlen(reason) + 1;
    size_t size = hr_round_up(sizeof(hr_skip) + length, _Alignof(hr_skip));
    hr_skip *skip = hr_bytes_extend(&writer->skips, size);
    if (!skip) return hr_fail_memory(err, "the list of skipped rows");
    skip->position = hr_writer_position_in_task(writer, position);
    skip->size = size;
    memcpy(skip->reason, reason, length);
    return HR_OK;
}

bool hr_writer_has_skipped(const hr_writer *writer, size_t since, int64_t position) {
    position = hr_writer_position_in_task(writer, position);
    for (const hr_skip *skip; since < writer->skips.size; since += skip->size) {
        skip = (const hr_skip *)(writer->skips.data + since);
        if (skip->position == position) return true;
    }
    return false;
}

hr_status hr_writer_state(hr_writer *writer, const void *state, size_t size, const char *obstacle,
                          hr_error *err) {
    HR_TRY(hr_bytes_assign(&writer->state, state, size, err));
    writer->outcome.can_resume = !obstacle;
    return obstacle ? hr_fail(&writer->outcome.error, HR_OK, "%s", obstacle) : HR_OK;
}

void hr_writer_begin(hr_writer *writer, hr_slab *slab) {
    writer->slab = slab;
    memset(&writer->outcome, 0, offsetof(hr_outcome, error.message) + 1);
    writer->outcome.used = HR_TASK_OFFSET;
    writer->skips.size = 0;
    writer->state.size = 0;
}

hr_status hr_writer_flush(hr_writer *writer, hr_error *err) {
    hr_outcome *outcome = &writer->outcome;
    if (writer->skips.size > outcome->skips.size)
        HR_TRY(hr_writer_put(writer, writer->skips.data, writer->skips.size, &outcome->skips, err));
    if (writer->state.size > outcome->state.size)
        HR_TRY(hr_writer_put(writer, writer->state.data, writer->state.size, &outcome->state, err));
    return HR_OK;
}

void hr_writer_end(hr_writer *writer, hr_status status) {
    hr_outcome *outcome = &writer->outcome;
    if (status == HR_OK || status == HR_END) {
        hr_status flushed = hr_writer_flush(writer, &outcome->error);
        if (flushed != HR_OK) status = flushed;
    }
    hr_copy_fence(); /* or the store that publishes the batch could overtake its contents */
    outcome->status = status;
    outcome->timing = writer->stopwatch.timing;
    size_t size = offsetof(hr_outcome, error.message) + strlen(outcome->error.message) + 1;
    memcpy(hr_outcome_of(writer->slab), outcome, size);
    writer->slab = NULL;
}

void hr_writer_free(hr_writer *writer) {
    hr_bytes_free(&writer->skips);
    hr_bytes_free(&writer->state);
}

static bool lies_within(hr_span span, size_t used) {
    return span.offset <= used && span.size <= used - span.offset;
}

hr_status hr_outcome_receive(hr_slab *slab, hr_error *err) {
    const hr_outcome *outcome = hr_outcome_of(slab);
    size_t used = outcome->used;
    if (used < HR_TASK_OFFSET || !lies_within(outcome->root, used) ||
        !lies_within(outcome->state, used) || !lies_within(outcome->skips, used) ||
        !lies_within(outcome->warning, used) || outcome->timing.n_slowest > HR_MOST_SLOWEST)
        return hr_fail(err, HR_WORKER, "a worker wrote over its own batch");
    HR_TRY(hr_region_grow(&slab->memory, used, err));
    slab->used = used;
    return HR_OK;
}
