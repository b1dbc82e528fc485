/* What an iterator reports besides batches: warnings, skipped samples and slow samples. */
#include "loader/iter_state.h"

static hr_status report_event(hr_iter *iter, const hr_event *event) {
    const hr_listener *listener = &iter->options.listener;
    if (listener->on_event) listener->on_event(listener->context, event);
    return listener->check ? listener->check(listener->context) : HR_OK;
}

hr_status hr_iter_report_warnings(hr_iter *iter) {
    for (bool is_stall; hr_pool_take_warning(iter->pool, &is_stall, &iter->text);) {
        hr_event_kind kind = is_stall ? HR_EVENT_STALLED : HR_EVENT_RECOVERED;
        HR_TRY(report_event(iter, &(hr_event){kind, -1, hr_bytes_text(&iter->text)}));
    }
    hr_bytes *warning = &iter->plan->warning;
    if (warning->size == 0) return HR_OK;
    warning->size = 0;
    return report_event(iter, &(hr_event){HR_EVENT_UNEVEN, -1, warning->data});
}

static hr_status report_skips(hr_iter *iter, const hr_job *job) {
    hr_span records = hr_outcome_of(job->slab)->skips;
    while (iter->skips_told < records.size) {
        const hr_skip *skip =
            (const hr_skip *)(job->slab->memory.base + records.offset + iter->skips_told);
        iter->skips_told += skip->size;
        iter->call.skipped++;
        bool lethal = hr_task_omits(&job->task, skip->position);
        iter->skips_in_a_row += lethal ? MOST_SKIPS_IN_A_ROW / HR_MAX_CRASHING_SAMPLES : 1;
        iter->last_skip.size = 0;
        hr_source_name(hr_pool_source(iter->pool), &job->task, skip->position, &iter->last_skip);
        hr_bytes_print(&iter->last_skip, " is left out: %s", skip->reason);
        bool is_row = (size_t)skip->position < hr_task_count(&job->task, HR_ROWS);
        int64_t index = is_row ? hr_task_numbers(&job->task, HR_ROWS)[skip->position] : -1;
        hr_event event = {HR_EVENT_SKIPPED, index, hr_bytes_text(&iter->last_skip)};
        HR_TRY(report_event(iter, &(hr_skip_event){event, &job->task, skip->position}.event));
    }
    return HR_OK;
}

static hr_status list_slow_samples(hr_iter *iter, const hr_job *job) {
    const hr_timing *timing = &hr_outcome_of(job->slab)->timing;
    const hr_listener *listener = &iter->options.listener;
    while (iter->slowest_told < timing->n_slowest) {
        hr_sample_time slow = timing->slowest[iter->slowest_told++];
        if (!hr_statistics_is_slow(iter->statistics, slow.time)) break;
        hr_slow sample = {.index = slow.position, .worker = job->made_by, .time = slow.time};
        sample.is_item = hr_pool_source(iter->pool)->is_stream;
        bool is_row = (size_t)slow.position < hr_task_count(&job->task, HR_ROWS);
        if (is_row) sample.index = hr_task_numbers(&job->task, HR_ROWS)[slow.position];
        if (is_row || sample.is_item ||
            (listener->identify &&
             listener->identify(listener->context, &job->task, slow.position, &sample)))
            hr_statistics_add_slow(iter->statistics, sample);
        if (listener->check) HR_TRY(listener->check(listener->context));
    }
    return HR_OK;
}

/* The part of this call that passed before the job's worker was ready. */
static void note_start(hr_iter *iter, const hr_job *job) {
    int64_t starting =
        hr_outcome_of(job->slab)->timing.ready_at - iter->call.began_at - iter->call.sampling;
    if (starting > iter->call.starting) iter->call.starting = starting;
}

hr_status hr_iter_review(hr_iter *iter, const hr_job *job) {
    note_start(iter, job);
    HR_TRY(report_skips(iter, job));
    return list_slow_samples(iter, job);
}
