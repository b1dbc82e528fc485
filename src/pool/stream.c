/* Streams, whose position lives in the worker and dies with it. */
#include "pool/internal.h"

#include <inttypes.h>

bool hr_worker_stream_prepare(hr_queue *queue, hr_job *job) {
    if (job->task.kind != HR_TASK_BATCH) return true;
    hr_worker_stream *worker_stream = &queue->worker_streams[job->task.worker];
    if (job->task.sequence >= worker_stream->over_from) {
        job->state = HR_FINISHED;
        job->status = worker_stream->is_broken ? HR_WORKER : HR_END;
        if (worker_stream->is_broken)
            hr_bytes_print(&job->report, "%s", hr_bytes_text(&worker_stream->failure));
        worker_stream->is_broken = false;
        return false;
    }
    /* A state that the plan gave is where the worker's stream starts, and so where it starts again.
     */
    hr_bytes *resume = &job->task.parts[HR_RESUME];
    if (!worker_stream->must_resume && (worker_stream->delivered || !resume->size)) return true;
    hr_bytes *to = resume->size ? &worker_stream->state : resume;
    const hr_bytes *from = resume->size ? resume : &worker_stream->state;
    worker_stream->must_resume = false;
    hr_error err;
    if (hr_bytes_assign(to, from->data, from->size, &err) == HR_OK) return true;
    worker_stream->over_from = job->task.sequence;
    hr_job_fail(job, &err);
    return false;
}

void hr_worker_stream_deliver(hr_queue *queue, const hr_job *job) {
    if (job->task.worker == HR_ANY_WORKER) return;
    hr_worker_stream *worker_stream = &queue->worker_streams[job->task.worker];
    worker_stream->delivered++;
    worker_stream->state.size = 0;
    if (job->status == HR_END && job->task.sequence < worker_stream->over_from)
        worker_stream->over_from = job->task.sequence;
    if (job->status != HR_OK || worker_stream->is_broken) return;
    const hr_outcome *outcome = hr_outcome_of(job->slab);
    worker_stream->doubt.size = 0;
    hr_bytes_print(&worker_stream->doubt, "%s", outcome->error.message);
    hr_span state = outcome->can_resume ? outcome->state : (hr_span){0};
    /* Without the memory for it, the stream is merely one that cannot be resumed. */
    hr_bytes_assign(&worker_stream->state, job->slab->memory.base + state.offset, state.size, NULL);
}

static void make_again(hr_pool *pool, hr_job *job) {
    hr_slab_release(job->slab);
    job->slab = NULL;
    job->state = HR_WAITING;
    job->status = HR_OK;
    job->report.size = 0;
    pool->has_backlog = true;
}

void hr_worker_stream_rewind(hr_queue *queue, int worker, const hr_bytes *loss, const char *words) {
    hr_worker_stream *worker_stream = &queue->worker_streams[worker];
    bool has_work = worker_stream->over_from == INT64_MAX;
    for (const hr_job *job = queue->jobs; job; job = job->next) {
        if (job->task.worker != worker || job->task.sequence >= worker_stream->over_from) continue;
        has_work |= job->state == HR_WAITING;
        if (job->state == HR_WAITING || job->status != HR_END) continue;
        worker_stream->over_from = job->task.sequence; /* it had published all that there was */
        return;
    }
    if (!has_work) return;

    if (worker_stream->delivered && worker_stream->state.size == 0) {
        worker_stream->over_from = 0;
        worker_stream->is_broken = true;
        hr_bytes_print(&worker_stream->failure,
                       "%s. Its stream cannot be resumed: it has delivered %" PRId64
                       " batches, and starting again would repeat or lose rows. %s%s%s",
                       hr_bytes_text(loss), worker_stream->delivered,
                       worker_stream->doubt.size ? worker_stream->doubt.data
                                                 : "Its last batch brought no state.",
                       *words ? "\n" : "", words);
        return;
    }
    /* What is finished but not delivered is made again, since a new pass may differ. */
    worker_stream->must_resume = true;
    for (hr_job *job = queue->jobs; job; job = job->next)
        if (job->task.worker == worker && job->state != HR_PROMISED &&
            job->task.sequence < worker_stream->over_from)
            make_again(queue->pool, job);
}
