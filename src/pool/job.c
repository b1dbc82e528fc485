#include "pool/job.h"

#include <stdlib.h>

hr_status hr_job_new(hr_job **out, hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a task");
    **out = (hr_job){.refs = 1, .task.worker = HR_ANY_WORKER};
    return HR_OK;
}

void hr_job_fail(hr_job *job, const hr_error *err) {
    job->state = HR_FINISHED;
    job->status = err->status;
    job->os_error = err->os_error;
    job->report.size = 0;
    hr_bytes_print(&job->report, "%s", err->message);
}

const char *hr_job_report(const hr_job *job) {
    return job->report.size ? job->report.data
                            : "a batch failed, and there was no memory to store the error";
}

hr_job *hr_job_retain(hr_job *job) {
    hr_refs_add(&job->refs);
    return job;
}

void hr_job_release(hr_job *job) {
    if (!job || !hr_refs_drop(&job->refs)) return;
    hr_task_free(&job->task);
    hr_owned_ptr_drop(&job->owned);
    hr_slab_release(job->slab);
    hr_bytes_free(&job->report);
    hr_bytes_free(&job->loss);
    free(job);
}
