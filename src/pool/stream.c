/* Recovery for streams. A stream's position is kept in its worker, and is lost with it. */
#include "pool/internal.h"

#include <inttypes.h>

bool hr_stream_prepare(hr_queue *queue, hr_job *job) {
    if (job->task.kind != HR_TASK_BATCH) return true;
    hr_worker_stream *stream = &queue->streams[job->task.worker];
    if (job->task.sequence >= stream->end_sequence) {
        job->state = HR_FINISHED;
        job->status = stream->is_broken ? HR_WORKER : HR_END;
        if (stream->is_broken) hr_bytes_print(&job->report, "%s", hr_bytes_text(&stream->failure));
        stream->is_broken = false;
        return false;
    }
    /* A state from the plan is where the worker's stream starts, so it is also where the stream
     * restarts. */
    hr_bytes *resume = &job->task.parts[HR_RESUME];
    if (!stream->must_resume && (stream->delivered || !resume->size)) return true;
    hr_bytes *to = resume->size ? &stream->state : resume;
    const hr_bytes *from = resume->size ? resume : &stream->state;
    stream->must_resume = false;
    hr_error err;
    if (hr_bytes_assign(to, from->data, from->size, &err) == HR_OK) return true;
    stream->end_sequence = job->task.sequence;
    hr_job_fail(job, &err);
    return false;
}

void hr_stream_deliver(hr_queue *queue, const hr_job *job) {
    if (job->task.worker == HR_ANY_WORKER) return;
    hr_worker_stream *stream = &queue->streams[job->task.worker];
    stream->delivered++;
    stream->state.size = 0;
    if (job->status == HR_END && job->task.sequence < stream->end_sequence)
        stream->end_sequence = job->task.sequence;
    if (job->status != HR_OK || stream->is_broken) return;
    const hr_outcome *outcome = hr_outcome_of(job->slab);
    stream->no_state_reason.size = 0;
    hr_bytes_print(&stream->no_state_reason, "%s", outcome->error.message);
    hr_span state = outcome->can_resume ? outcome->state : (hr_span){0};
    /* If there is no memory for the state, the stream just cannot be resumed. */
    hr_bytes_assign(&stream->state, job->slab->memory.base + state.offset, state.size, NULL);
}

static void make_again(hr_pool *pool, hr_job *job) {
    hr_slab_release(job->slab);
    job->slab = NULL;
    job->state = HR_WAITING;
    job->status = HR_OK;
    job->report.size = 0;
    pool->has_backlog = true;
}

void hr_stream_rewind(hr_queue *queue, int worker, const hr_bytes *loss, const char *output) {
    hr_worker_stream *stream = &queue->streams[worker];
    bool has_work = stream->end_sequence == INT64_MAX;
    for (const hr_job *job = queue->jobs; job; job = job->next) {
        if (job->task.worker != worker || job->task.sequence >= stream->end_sequence) continue;
        has_work |= job->state == HR_WAITING;
        if (job->state == HR_WAITING || job->status != HR_END) continue;
        stream->end_sequence = job->task.sequence; /* the worker had already finished its stream */
        return;
    }
    if (!has_work) return;

    if (stream->delivered && stream->state.size == 0) {
        stream->end_sequence = 0;
        stream->is_broken = true;
        hr_bytes_print(&stream->failure,
                       "%s. Its stream cannot be resumed: it has delivered %" PRId64
                       " batches, and starting again would repeat or lose rows. %s%s%s",
                       hr_bytes_text(loss), stream->delivered,
                       stream->no_state_reason.size ? stream->no_state_reason.data
                                                    : "It saved no state with its last batch.",
                       *output ? "\n" : "", output);
        return;
    }
    /* Finished but undelivered batches are made again, because the new worker's may differ. */
    stream->must_resume = true;
    for (hr_job *job = queue->jobs; job; job = job->next)
        if (job->task.worker == worker && job->state != HR_DELIVERED &&
            job->task.sequence < stream->end_sequence)
            make_again(queue->pool, job);
}
