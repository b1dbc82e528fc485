/* Batches of an iterable dataset. */
#include "digests.h"
#include "fetch.h"

enum {
    /* A stream that only fails is left for the consumer to judge. */
    MOST_SKIPS_IN_A_ROW = 1024,
    /* The StreamReader is called for each of these. */
    FIRST_ITEMS = 4,
};

static size_t count_streams(const fetcher *self) {
    return self->streams.size / sizeof(stream);
}

static stream *stream_of(const fetcher *self, uint64_t iterator) {
    stream *streams = (stream *)self->streams.data;
    for (size_t i = 0; i < count_streams(self); i++)
        if (streams[i].iterator == iterator) return &streams[i];
    return NULL;
}

static bool is_at(const stream *left, const hr_bytes *position) {
    PyObject *answer = PyObject_CallMethod(left->reader, "is_at", "y#", position->data,
                                           (Py_ssize_t)position->size);
    Py_XDECREF(answer);
    return answer == Py_True;
}

stream *find_stream(fetcher *self, const hr_task *task) {
    stream *found = stream_of(self, task->iterator);
    if (found) return found;
    /* The previous pass's leftover samples are still here, and need not be read again. */
    const hr_bytes *position = &task->parts[HR_RESUME];
    found = position->size ? stream_of(self, 0) : NULL;
    if (!found || found->pass_number != task->epoch - 1 || !is_at(found, position)) {
        if (PyErr_Occurred()) return NULL;
        found = hr_bytes_extend(&self->streams, sizeof *found);
        if (!found) return (stream *)PyErr_NoMemory();
        *found = (stream){0};
    }
    found->iterator = task->iterator;
    return found;
}

static void remove_stream(fetcher *self, stream *which) {
    if (!which) return;
    stream gone = *which;
    *which = ((stream *)self->streams.data)[count_streams(self) - 1];
    self->streams.size -= sizeof gone;
    Py_XDECREF(gone.items);
    Py_XDECREF(gone.reader);
    Py_XDECREF(gone.digests);
    Py_XDECREF(gone.skipped);
    window_free(&gone.window);
}

void forget_stream(fetcher *self, uint64_t iterator) {
    remove_stream(self, stream_of(self, 0));
    stream *found = stream_of(self, iterator);
    if (found && found->reader && !found->items && self->order.last_batch == HR_ROLL_OVER)
        found->iterator = 0;
    else
        remove_stream(self, found);
}

void forget_streams(fetcher *self) {
    while (count_streams(self)) remove_stream(self, (stream *)self->streams.data);
    hr_bytes_free(&self->streams);
}

int visit_streams(const fetcher *self, visitproc visit, void *arg) {
    for (size_t i = 0; i < count_streams(self); i++) {
        const stream *each = (const stream *)self->streams.data + i;
        PyObject *held[] = {each->reader, each->items, each->skipped, each->window.samples,
                            each->window.ready};
        for (size_t j = 0; j < sizeof held / sizeof *held; j++) Py_VISIT(held[j]);
    }
    return 0;
}

/* Depends on the position in the stream, and not on the task that happens to get there. */
static uint64_t key_of(const fetcher *self, const stream *from, const hr_task *task,
                       hr_purpose purpose) {
    uint64_t key = hr_random(hr_pass_key(task->seed, from->pass_number, purpose),
                             (uint64_t)self->worker_stream);
    return hr_random(key, (uint64_t)from->count);
}

static int begin_pass(fetcher *self, stream *from, const hr_task *task) {
    if (reseed(self, key_of(self, from, task, HR_FOR_DRAWS)) < 0) return -1;
    from->items =
        PyObject_CallMethod(from->reader, "begin_pass", "L", (long long)from->pass_number);
    return from->items ? 0 : -1;
}

/* result: taken. */
static int discard(PyObject *result) {
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* Starts the reader's next attempt to reach its position. If none is left, the stream is over. */
static int start(fetcher *self, stream *from, const hr_task *task) {
    Py_CLEAR(from->items);
    Py_CLEAR(from->skipped);
    Py_CLEAR(from->digests);
    window_free(&from->window);
    from->taken = from->made = 0;
    PyObject *plan =
        window_init(&from->window) == 0 ? PyObject_CallMethod(from->reader, "start", NULL) : NULL;
    PyObject *digests;
    int is_over = 0;
    if (plan &&
        PyArg_ParseTuple(plan, "O!LLLLp", self->state->digests_type, &digests, &from->pass_number,
                         &from->count, &from->items_to_skip, &from->batches_to_skip, &is_over))
        from->digests = Py_NewRef(digests);
    Py_XDECREF(plan);
    if (from->digests && (is_over || begin_pass(self, from, task) == 0)) return 0;
    if (!from->digests || from->batches_to_skip) Py_CLEAR(from->reader);
    return -1;
}

static int begin(fetcher *self, stream *from, const hr_task *task, hr_writer *writer) {
    const hr_bytes *position = &task->parts[HR_RESUME];
    from->has_begun = true;
    PyObject *memo =
        PyMemoryView_FromMemory((char *)writer->recovery_data,
                                HR_RECOVERY_WORDS * sizeof *writer->recovery_data, PyBUF_WRITE);
    from->reader =
        PyObject_CallMethod(self->context, "begin_stream", "KLy#KN", (unsigned long long)task->seed,
                            (long long)task->epoch, position->size ? position->data : NULL,
                            (Py_ssize_t)position->size, (unsigned long long)task->iterator, memo);
    return from->reader ? start(self, from, task) : -1;
}

/* Takes one item into the window. Returns 1 if it was skipped instead. */
static int take(fetcher *self, stream *from, hr_writer *writer) {
    PyObject *sample = PyIter_Next(from->items);
    if (!sample && !PyErr_Occurred()) {
        hr_stopwatch_cancel_sample(&writer->stopwatch);
        Py_CLEAR(from->items);
        return discard(PyObject_CallMethod(from->reader, "end_pass", NULL));
    }
    int64_t position = from->count++;
    Py_CLEAR(from->skipped);
    if (!sample) {
        from->skipped = take_exception();
        restore_exception(Py_NewRef(from->skipped));
    } else if (add_item(from->digests, sample, position) < 0 ||
               (from->taken++ < FIRST_ITEMS &&
                discard(PyObject_CallMethod(from->reader, "note_item", NULL)) < 0)) {
        Py_DECREF(sample);
        Py_CLEAR(from->items); /* the rest cannot be trusted, so this is no item to skip */
        return -1;
    }
    bool taken = sample && window_add(&from->window, sample, self->length_of) == 0;
    Py_XDECREF(sample);
    if (taken) return 0;
    if (skip_sample(writer, position)) return 1;
    Py_CLEAR(from->skipped);
    return -1;
}

/* True once the window is full, the items have run out, or `limit` of them have been taken. */
static bool fill_window(fetcher *self, stream *from, int64_t limit, const hr_task *task,
                        hr_writer *writer) {
    if (reseed(self, key_of(self, from, task, HR_FOR_ROWS)) < 0) return false;
    for (int skips = 0; from->items && from->count < limit &&
                        PyList_Size(from->window.samples) < self->order.rows;) {
        if (skips == MOST_SKIPS_IN_A_ROW || !hr_writer_at(writer, from->count)) return false;
        int result = take(self, from, writer);
        /* In PyTorch an error takes its batch with it. A larger window must not go that way. */
        if (result < 0 && self->order.rows == self->order.batch_size) {
            PyObject *pending = take_exception();
            window_discard_samples(&from->window);
            restore_exception(pending);
        }
        if (result < 0) return false;
        skips = result ? skips + 1 : 0;
    }
    hr_stopwatch_begin_sample(&writer->stopwatch, HR_NO_SAMPLE);
    return true;
}

/* False if there is no pass to go on with. A generator that has raised is finished, so an end that
 * follows a skip may hide lost rows: then the error is raised after all. */
static bool next_pass(fetcher *self, stream *from, const hr_task *task, hr_writer *writer) {
    if (from->skipped) {
        hr_writer_at(writer, from->count - 1);
        restore_exception(from->skipped);
        from->skipped = NULL;
        return false;
    }
    if (from->pass_number >= task->epoch) return false;
    from->pass_number++;
    from->count = from->items_to_skip = 0;
    return begin_pass(self, from, task) == 0;
}

/* Stale items are read in the windows that they first came in, and so under the same seeds. Samples
 * that had rolled over made the first of those short. */
static int64_t replay_limit(const fetcher *self, const stream *from) {
    int64_t first = from->items_to_skip % self->order.rows;
    bool is_short = self->order.last_batch == HR_ROLL_OVER && from->count < first;
    return is_short ? first : from->items_to_skip;
}

static PyObject *next_samples(fetcher *self, stream *from, const hr_task *task, hr_writer *writer) {
    while (PyList_Size(from->window.ready) == 0) {
        if (!from->items && !next_pass(self, from, task, writer)) return NULL;
        bool is_replay = from->count < from->items_to_skip;
        if (!is_replay && PyList_Size(from->window.samples) == 0 &&
            discard(PyObject_CallMethod(from->reader, "begin_window", "LLL", (long long)from->count,
                                        (long long)from->taken, (long long)from->made)) < 0)
            return NULL;
        if (!fill_window(self, from, is_replay ? replay_limit(self, from) : INT64_MAX, task,
                         writer))
            return NULL;
        if (is_replay) {
            window_discard_samples(&from->window);
            writer->skips.size = 0;
        } else if (window_cut(&from->window, &self->order, self->max_tokens,
                              key_of(self, from, task, HR_FOR_WINDOWS)) < 0) {
            return NULL;
        }
    }
    from->made++;
    return window_take(&from->window);
}

/* Makes the batches that were delivered before, and has the StreamReader compare their items with
 * those that came then. False if the stream has yet to reach its position. */
static bool catch_up(fetcher *self, stream *from, const hr_task *task, hr_writer *writer) {
    while (from->batches_to_skip) {
        PyObject *samples = next_samples(self, from, task, writer);
        writer->skips.size = 0;
        if (!samples && (PyErr_Occurred() || from->items)) return false;
        from->batches_to_skip = samples ? from->batches_to_skip - 1 : 0;
        Py_XDECREF(samples);
        if (from->batches_to_skip) continue;
        PyObject *is_same =
            PyObject_CallMethod(from->reader, "verify", "L", (long long)from->count);
        Py_XDECREF(is_same);
        if (!is_same || (is_same == Py_False && start(self, from, task) < 0)) {
            Py_CLEAR(from->reader);
            return false;
        }
    }
    return true;
}

/* Sends, with the batch, the position from which another worker would continue after it. */
static int save(const stream *from, hr_writer *writer) {
    PyObject *answer =
        PyObject_CallMethod(from->reader, "report_position", "LLL", (long long)from->count,
                            (long long)from->taken, (long long)from->made);
    const char *position;
    Py_ssize_t size;
    const char *obstacle;
    if (answer && PyArg_ParseTuple(answer, "y#z", &position, &size, &obstacle) &&
        hr_writer_state(writer, position, (size_t)size, obstacle, NULL) != HR_OK)
        PyErr_NoMemory();
    Py_XDECREF(answer);
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *fetch_stream(fetcher *self, stream *from, const hr_task *task, hr_writer *writer) {
    if (!from->has_begun && begin(self, from, task, writer) < 0) return NULL;
    if (!from->reader) Py_CLEAR(from->items);
    if (!from->reader || !catch_up(self, from, task, writer)) return NULL;
    PyObject *samples = next_samples(self, from, task, writer);
    if (!samples) return NULL;
    writer->outcome.rows = PyList_Size(samples);
    uint64_t key = hr_random(key_of(self, from, task, HR_FOR_BATCHES),
                             (uint64_t)PyList_Size(from->window.ready));
    bool is_ours = (PyObject *)Py_TYPE(self->collate) == self->state->collator_type &&
                   !((collator *)self->collate)->whole;
    PyObject *batch = NULL;
    if (save(from, writer) == 0 && (is_ours || reseed(self, key) == 0))
        batch = finish_batch(self, samples, writer);
    Py_DECREF(samples);
    return batch;
}
