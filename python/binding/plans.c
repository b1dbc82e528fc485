#include "plans.h"

#include "keys.h"
#include "source.h"

#include <stdlib.h>
#include <string.h>

/* PyTorch's order: what a Python iterator yields, with batch k for worker k mod W. */
typedef struct sampler_plan {
    hr_plan plan;
    module_state *state;
    PyObject *iterator; /* borrowed */
    int turns;          /* 0 if any worker will do */
    bool is_local;
    long long epoch;

    int batched; /* it yields a batch of keys, not one key */

    /* Or it yields runs of rows, which are cut into batches here. */
    Py_ssize_t batch_size;
    int drop_last;
    Py_buffer run;
    size_t taken;
} sampler_plan;

static hr_status finish(sampler_plan *self, hr_task *task, bool failed, hr_error *err) {
    task->epoch = self->epoch;
    if (self->turns) task->worker = (int32_t)(task->sequence % self->turns);
    if (!failed) return HR_OK;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return HR_INTERRUPTED;
    PyObject *failure = catch_failure(self->state, "");
    if (!failure) return HR_INTERRUPTED;
    task->parcel = (hr_parcel){failure, drop_object};
    return hr_fail(err, HR_INVALID, "the sampler failed");
}

static hr_status next_keys(hr_plan *plan, hr_task *task, hr_error *err) {
    sampler_plan *self = (sampler_plan *)plan;
    PyObject *keys = PyIter_Next(self->iterator);
    if (!keys && !PyErr_Occurred()) return HR_END;
    bool failed = !keys || put_keys(self->state, keys, self->batched, self->is_local, task) < 0;
    Py_XDECREF(keys);
    return finish(self, task, failed, err);
}

/* Returns 0 at the end. */
static int next_run(sampler_plan *self) {
    PyBuffer_Release(&self->run);
    self->run.len = 0;
    self->taken = 0;
    PyObject *run = PyIter_Next(self->iterator);
    if (!run) return PyErr_Occurred() ? -1 : 0;
    int result = PyObject_GetBuffer(run, &self->run, PyBUF_SIMPLE);
    Py_DECREF(run);
    return result < 0 ? -1 : 1;
}

/* The iterator is asked only when a row is lacking, as it may draw random numbers when it ends. */
static hr_status next_rows(hr_plan *plan, hr_task *task, hr_error *err) {
    sampler_plan *self = (sampler_plan *)plan;
    hr_bytes *rows = &task->parts[HR_ROWS];
    size_t wanted = (size_t)self->batch_size * sizeof(int64_t);
    int more = 1;
    while (more > 0 && rows->size < wanted) {
        size_t left = (size_t)self->run.len - self->taken;
        size_t size = left < wanted - rows->size ? left : wanted - rows->size;
        if (size == 0) {
            more = next_run(self);
        } else if (hr_bytes_append(rows, (char *)self->run.buf + self->taken, size, NULL) ==
                   HR_OK) {
            self->taken += size;
        } else {
            PyErr_NoMemory();
            more = -1;
        }
    }
    if (more == 0 && (rows->size == 0 || self->drop_last)) return HR_END;
    return finish(self, task, more < 0, err);
}

static void destroy(hr_plan *plan) {
    PyBuffer_Release(&((sampler_plan *)plan)->run);
    free(plan);
}

static hr_plan *new_sampler_plan(sampler_plan settings, PyObject *description, bool of_runs) {
    static const hr_plan_ops keys_ops = {.next = next_keys, .destroy = destroy};
    static const hr_plan_ops runs_ops = {.next = next_rows, .destroy = destroy};
    PyObject *kind;
    if (of_runs ? !PyArg_ParseTuple(description, "OLOnp", &kind, &settings.epoch,
                                    &settings.iterator, &settings.batch_size, &settings.drop_last)
                : !PyArg_ParseTuple(description, "OLOp", &kind, &settings.epoch, &settings.iterator,
                                    &settings.batched))
        return NULL;
    sampler_plan *self = malloc(sizeof *self);
    if (!self) return (hr_plan *)PyErr_NoMemory();
    *self = settings;
    self->plan.ops = of_runs ? &runs_ops : &keys_ops;
    return &self->plan;
}

hr_plan *new_plan(module_state *state, PyObject *description, const hr_pool_options *pool,
                  bool ordered) {
    PyObject *name = PyTuple_GetItem(description, 0);
    const char *kind = name ? PyUnicode_AsUTF8AndSize(name, NULL) : NULL;
    if (!kind) return NULL;
    if (strcmp(kind, "keys") == 0 || strcmp(kind, "runs") == 0) {
        sampler_plan settings = {
            .state = state,
            .turns = ordered && pool->launcher.kind == HR_PROCESS ? pool->workers : 0,
            .is_local = pool->launcher.kind != HR_PROCESS,
        };
        return new_sampler_plan(settings, description, kind[0] == 'r');
    }

    long long epoch;
    unsigned long long seed;
    hr_plan *plan;
    hr_error err;
    hr_status status;
    if (strcmp(kind, "stream") == 0) {
        if (!PyArg_ParseTuple(description, "OLK", &name, &epoch, &seed)) return NULL;
        status = hr_plan_stream(pool->workers, ordered, seed, epoch, &plan, &err);
    } else {
        long long rows;
        long long batch_size;
        int shuffle;
        int drop_last;
        if (!PyArg_ParseTuple(description, "OLKLLpp", &name, &epoch, &seed, &rows, &batch_size,
                              &shuffle, &drop_last))
            return NULL;
        hr_order_options options = {rows, batch_size, seed, shuffle, drop_last};
        status = hr_plan_order(&options, epoch, &plan, &err);
    }
    return status == HR_OK ? plan : (hr_plan *)raise_error(state, status, &err);
}
