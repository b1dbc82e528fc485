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
    /* A state that the plan gave is where the lane starts, and so where it starts again. */
    hr_bytes *resume = &job->task.parts[HR_RESUME];
    if (!lane->must_resume && (lane->delivered || !resume->size)) return true;
    hr_bytes *to = resume->size ? &lane->state : resume;
    const hr_bytes *from = resume->size ? resume : &lane->state;
    lane->must_resume = false;
    hr_error err;
    if (hr_bytes_assign(to, from->data, from->size, &err) == HR_OK) return true;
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
    if (job->status != HR_OK || lane->is_broken) return;
    const hr_outcome *outcome = hr_outcome_of(job->slab);
    lane->doubt.size = 0;
    hr_bytes_print(&lane->doubt, "%s", outcome->error.message);
    hr_span state = outcome->can_resume ? outcome->state : (hr_span){0};
    /* Without the memory for it, the stream is merely one that cannot be resumed. */
    hr_bytes_assign(&lane->state, job->slab->memory.base + state.offset, state.size, NULL);
}

static void make_again(hr_pool *pool, hr_job *job) {
    hr_slab_release(job->slab);
    job->slab = NULL;
    job->state = HR_WAITING;
    job->status = HR_OK;
    job->report.size = 0;
    pool->has_backlog = true;
}

void hr_lane_rewind(hr_queue *queue, int worker, const hr_bytes *loss, const char *words) {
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
                       " batches, and starting again would repeat or lose rows. %s%s%s",
                       hr_bytes_text(loss), lane->delivered,
                       lane->doubt.size ? lane->doubt.data : "Its last batch brought no state.",
                       *words ? "\n" : "", words);
        return;
    }
    /* What is finished but not delivered is made again, since a new pass may differ. */
    lane->must_resume = true;
    for (hr_job *job = queue->jobs; job; job = job->next)
        if (job->task.worker == worker && job->state != HR_PROMISED &&
            job->task.sequence < lane->over_from)
            make_again(queue->pool, job);
}
