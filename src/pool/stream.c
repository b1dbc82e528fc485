/* Streams, whose position lives in the worker and dies with it. */
#include "pool/internal.h"

#include <inttypes.h>

bool hr_lane_prepare(hr_queue *queue, hr_job *job) {
    if (job->task.kind != HR_TASK_BATCH) return true;
    hr_lane *lane = &queue->lanes[job->task.worker];
    if (job->task.sequence >= lane->over_from) {
        job->state = HR_FINISHED;
        job->status = lane->is_broken ? HR_WORKER : HR_END;
        if (lane->is_broken) hr_bytes_print(&job->report, "%s", hr_bytes_text(&lane->failure));
        lane->is_broken = false;
        return false;
    }
    if (!lane->must_resume) return true;
    hr_error err;
    lane->must_resume = false;
    if (hr_bytes_assign(&job->task.parts[HR_RESUME], lane->state.data, lane->state.size, &err) ==
        HR_OK)
        return true;
    lane->over_from = job->task.sequence;
    hr_job_fail(job, &err);
    return false;
}

void hr_lane_deliver(hr_queue *queue, const hr_job *job) {
    if (job->task.worker == HR_ANY_WORKER) return;
    hr_lane *lane = &queue->lanes[job->task.worker];
    lane->delivered++;
    lane->state.size = 0;
    if (job->status == HR_END && job->task.sequence < lane->over_from)
        lane->over_from = job->task.sequence;
    if (job->status != HR_OK) return;
    hr_span state = hr_outcome_of(job->slab)->state;
    /* Without the memory for it, the stream is merely one that cannot be resumed. */
    hr_bytes_assign(&lane->state, job->slab->memory.base + state.offset, state.size, NULL);
}

static void make_again(hr_pool *pool, hr_job *job) {
    hr_slab_release(job->slab);
    job->slab = NULL;
    job->state = HR_WAITING;
    job->status = HR_OK;
    job->report.size = 0;
    job->task.parts[HR_RESUME].size = 0;
    pool->has_backlog = true;
}

void hr_lane_rewind(hr_queue *queue, int worker, const hr_bytes *loss) {
    hr_lane *lane = &queue->lanes[worker];
    bool has_work = lane->over_from == INT64_MAX;
    for (const hr_job *job = queue->jobs; job; job = job->next) {
        if (job->task.worker != worker || job->task.sequence >= lane->over_from) continue;
        has_work |= job->state == HR_WAITING;
        if (job->state == HR_WAITING || job->status != HR_END) continue;
        lane->over_from = job->task.sequence; /* it had published all that there was */
        return;
    }
    if (!has_work) return;

    if (lane->delivered && lane->state.size == 0) {
        lane->over_from = 0;
        lane->is_broken = true;
        hr_bytes_print(&lane->failure,
                       "%s. Its stream cannot be resumed: it has delivered %" PRId64
                       " batches, and starting again would repeat or lose rows. An iterable "
                       "dataset is resumed if it has state_dict() and load_state_dict().",
                       hr_bytes_text(loss), lane->delivered);
        return;
    }
    /* What is finished but not delivered is made again, since a new pass may differ. */
    lane->must_resume = true;
    for (hr_job *job = queue->jobs; job; job = job->next)
        if (job->task.worker == worker && job->state != HR_PROMISED &&
            job->task.sequence < lane->over_from)
            make_again(queue->pool, job);
}
