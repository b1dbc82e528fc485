/* Filling a mixture's batch. Each source makes a batch of its own rows, with its own fields, in the
 * worker's scratch slab. Those batches are then merged into the task's slab.
 *
 * Tables that are all alike, as packed corpora are, are gathered straight into the task's slab. */
#include "base/options.h"
#include "base/random.h"
#include "fields/merge.h"
#include "fields/table_source.h"
#include "loader/mixture_source.h"
#include "os/fork.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    /* A table's worker keeps buffers, such as an image's. Beyond this many, it is closed again. */
    MOST_OPEN_TABLES = 32,
    NONE = -1,
};

/* What a worker has for one source. */
typedef struct part {
    void *state; /* NULL unless it is open */
    /* Its rows of the batch, as a list through `next`. `first` is NONE between batches. */
    int32_t first;
    int32_t last;
    int64_t merged; /* how many of those rows */
    size_t root;    /* of its batch, in the scratch slab */
    hr_merge_input input;
} part;

typedef struct batch_row {
    int32_t source;
    int32_t next; /* the position of the source's next row, or NONE */
} batch_row;

typedef struct worker {
    const mixture_source *source;
    hr_identity identity;
    size_t n_open;
    hr_slab *scratch;
    hr_merger merger;
    hr_bytes rows;      /* of batch_row; the source is NONE for a row that is left out */
    hr_task task;       /* of one source */
    hr_bytes positions; /* of int32_t: of its rows, in the whole task */
    hr_bytes chunks;    /* its hr_chunk_set */
    hr_bytes pieces;
    part parts[];
} worker;

static hr_status open_part(worker *self, size_t i, hr_error *err) {
    if (self->parts[i].state) return HR_OK;
    hr_source *source = self->source->source.parts[i];
    void *state;
    HR_TRY(source->ops->open(source, &self->identity, &state, err));
    self->parts[i].state = state;
    self->n_open++;
    return HR_OK;
}

static void close_part(worker *self, size_t i) {
    if (!self->parts[i].state) return;
    self->source->source.parts[i]->ops->close(self->parts[i].state);
    self->parts[i].state = NULL;
    self->n_open--;
}

static hr_status end_call(worker *self, size_t i, hr_status status, hr_error *err) {
    const hr_source *whole = &self->source->source;
    if (self->n_open > MOST_OPEN_TABLES && hr_source_steps(whole->parts[i])) close_part(self, i);
    if (status == HR_OK || status == HR_INTERRUPTED) return status;
    return hr_context(err, status, "source '%.200s'", whole->mixture->sources[i].name);
}

hr_status hr_mixture_worker_load(void *state, const hr_task *task, hr_error *err) {
    worker *self = state;
    size_t i = (size_t)hr_task_numbers(task, HR_CHUNK_SOURCES)[0];
    hr_status status = open_part(self, i, err);
    if (status == HR_OK)
        status = self->source->source.parts[i]->ops->load(self->parts[i].state, task, err);
    return end_call(self, i, status, err);
}

static hr_status list_rows(worker *self, const hr_task *task, hr_error *err) {
    const hr_source *whole = &self->source->source;
    const int64_t *numbers = hr_task_numbers(task, HR_ROWS);
    int64_t count = (int64_t)hr_task_count(task, HR_ROWS);
    HR_TRY(hr_check_range("the number of rows in a batch", count, 1, INT32_MAX, err));
    self->rows.size = 0;
    batch_row *rows = hr_bytes_extend(&self->rows, (size_t)count * sizeof *rows);
    if (!rows) return hr_fail_memory(err, "a batch");
    for (int64_t i = 0; i < count; i++) {
        if (numbers[i] < 0 || numbers[i] >= whole->rows)
            return hr_fail(err, HR_DATA, "index %" PRId64 " is not among %" PRId64 " rows",
                           numbers[i], whole->rows);
        rows[i] = (batch_row){(int32_t)hr_mixture_source_of(whole->mixture, numbers[i]), NONE};
        if (hr_task_omits(task, i)) rows[i].source = NONE;
    }
    return HR_OK;
}

/* Gives each source the list of its rows. */
static void link_rows(worker *self) {
    batch_row *rows = (batch_row *)self->rows.data;
    for (int32_t i = 0; (size_t)i < self->rows.size / sizeof *rows; i++) {
        if (rows[i].source == NONE) continue;
        part *own = &self->parts[rows[i].source];
        *(own->first == NONE ? &own->first : &rows[own->last].next) = i;
        own->last = i;
    }
}

/* Lends the source's task its part of the whole task's chunks. */
static hr_status lend_chunks(worker *self, const hr_task *task, size_t source, hr_error *err) {
    const int64_t *sources = hr_task_numbers(task, HR_CHUNK_SOURCES);
    size_t end = hr_task_count(task, HR_CHUNK_SOURCES);
    size_t first = 0;
    for (size_t high = end; first < high;) {
        size_t middle = first + (high - first) / 2;
        if ((size_t)sources[middle] < source)
            first = middle + 1;
        else
            high = middle;
    }
    size_t count = 0;
    while (first + count < end && (size_t)sources[first + count] == source) count++;
    self->chunks.size = 0;
    hr_chunk_set *own = hr_bytes_extend(&self->chunks, sizeof *own + count * sizeof(hr_chunk *));
    if (!own) return hr_fail_memory(err, "a batch");
    for (own->count = 0; own->count < count; own->count++)
        own->chunks[own->count] = ((hr_chunk_set *)task->owned.object)->chunks[first + own->count];
    self->task.owned = (hr_owned_ptr){.object = own};
    return HR_OK;
}

static hr_status describe_task(worker *self, const hr_task *task, size_t i, hr_error *err) {
    const hr_mixed_source *source = &self->source->source.mixture->sources[i];
    hr_bytes *parts = self->task.parts;
    memcpy(&self->task, task, offsetof(hr_task, parts));
    self->task.owned = (hr_owned_ptr){0};
    self->task.seed = hr_random(task->seed, source->key);
    parts[HR_ROWS].size = parts[HR_DRAWS].size = self->positions.size = 0;
    const batch_row *rows = (const batch_row *)self->rows.data;
    for (int32_t at = self->parts[i].first; at != NONE; at = rows[at].next) {
        int64_t row = hr_task_numbers(task, HR_ROWS)[at] - source->first_row;
        HR_TRY(hr_bytes_append(&parts[HR_ROWS], &row, sizeof row, err));
        HR_TRY(hr_bytes_append(&self->positions, &at, sizeof at, err));
        if ((size_t)at < hr_task_count(task, HR_DRAWS))
            HR_TRY(hr_bytes_append(&parts[HR_DRAWS], hr_task_numbers(task, HR_DRAWS) + at,
                                   sizeof row, err));
    }
    return self->source->source.parts[i]->lazy_table ? lend_chunks(self, task, i, err) : HR_OK;
}

static hr_status fill_part(worker *self, const hr_task *task, size_t i, hr_writer *writer,
                           hr_error *err) {
    const hr_source *whole = &self->source->source;
    part *own = &self->parts[i];
    HR_TRY(describe_task(self, task, i, err));
    HR_TRY(open_part(self, i, err));
    writer->part =
        (hr_writer_part){whole->mixture->sources[i].name, (const int32_t *)self->positions.data};
    hr_status status = whole->parts[i]->ops->fill(own->state, &self->task, writer, err);
    writer->part = (hr_writer_part){0};
    own->root = writer->outcome.root.offset;
    own->merged = 0;
    return status;
}

/* Sends the sources' batches to the scratch slab. Their skips and times stay with the writer. */
static hr_status fill_parts(worker *self, const hr_task *task, hr_writer *writer, hr_error *err) {
    hr_slab *slab = writer->slab;
    size_t used = writer->outcome.used;
    writer->slab = self->scratch;
    hr_status status = HR_OK;
    const batch_row *rows = (const batch_row *)self->rows.data;
    for (size_t at = 0; at < self->rows.size / sizeof *rows; at++) {
        size_t i = (size_t)rows[at].source;
        if (rows[at].source == NONE || self->parts[i].first == NONE) continue;
        if (status == HR_OK) status = end_call(self, i, fill_part(self, task, i, writer, err), err);
        self->parts[i].first = NONE;
    }
    writer->slab = slab;
    writer->outcome.used = used;
    writer->outcome.rows = 0;
    writer->outcome.root = (hr_span){0};
    writer->outcome.has_nodes = false;
    return status;
}

/* Also moves the rows that remain to the front of the list, and counts them. */
static hr_status list_pieces(worker *self, const hr_writer *writer, int64_t *count, hr_error *err) {
    batch_row *rows = (batch_row *)self->rows.data;
    self->pieces.size = 0;
    *count = 0;
    for (size_t at = 0; at < self->rows.size / sizeof *rows; at++) {
        if (rows[at].source == NONE || hr_writer_has_skipped(writer, 0, (int64_t)at)) continue;
        part *own = &self->parts[rows[at].source];
        own->input.memory = self->scratch->memory.base;
        own->input.nodes = (const hr_node *)(own->input.memory + own->root);
        HR_TRY(hr_pieces_add(&self->pieces, (hr_piece){&own->input, own->merged++, 1, NULL}, err));
        rows[(*count)++] = rows[at];
    }
    return HR_OK;
}

/* Adds the column of codes to the merger's nodes, and makes them the batch. */
static hr_status finish(worker *self, hr_writer *writer, int64_t count, hr_error *err) {
    size_t last = self->source->n_nodes;
    hr_gatherer *gatherer = &self->merger.gatherer;
    void *codes;
    gatherer->nodes[0] = gatherer->nodes[last] = (hr_node){.length = count};
    HR_TRY(hr_gather_buffer(gatherer, last, 1, (size_t)count * sizeof(int64_t), &codes, err));
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)codes)[i] = ((const batch_row *)self->rows.data)[i].source;
    writer->outcome.rows = count;
    writer->outcome.has_nodes = true;
    return hr_writer_put(writer, gatherer->nodes, (last + 1) * sizeof(hr_node),
                         &writer->outcome.root, err);
}

static hr_status fill_and_merge(worker *self, const hr_task *task, hr_writer *writer,
                                hr_error *err) {
    if (!self->scratch || self->scratch->fork_depth != hr_os_fork_depth()) {
        hr_slab_release(self->scratch); /* a forked child does not inherit its memory */
        HR_TRY(hr_slab_new(HR_TASK_OFFSET, false, &self->scratch, err));
    }
    int64_t count;
    link_rows(self);
    HR_TRY(fill_parts(self, task, writer, err));
    HR_TRY(list_pieces(self, writer, &count, err));
    if (count == 0) return HR_OK;
    const hr_schema *schema = self->source->source.schema;
    for (size_t node = 1; node < self->source->n_nodes; node = hr_schema_after(schema, node)) {
        hr_status status = hr_merge(&self->merger, node, &self->pieces, err);
        if (status != HR_OK)
            return hr_context(err, status, "column '%.200s'", hr_schema_nodes(schema)[node].name);
    }
    return finish(self, writer, count, err);
}

static hr_status fill_at_once(worker *self, const hr_task *task, hr_writer *writer, hr_error *err) {
    HR_TRY(open_part(self, 0, err));
    bool may_skip = writer->may_skip;
    writer->may_skip = false;
    hr_status status =
        hr_table_fill_from(self->parts->state, &self->source->source, task, writer, err);
    writer->may_skip = may_skip;
    HR_TRY(status);
    hr_span root = writer->outcome.root;
    memcpy(self->merger.gatherer.nodes, hr_writer_memory(writer, root.offset), root.size);
    return finish(self, writer, writer->outcome.rows, err);
}

hr_status hr_mixture_worker_fill(void *state, const hr_task *task, hr_writer *writer,
                                 hr_error *err) {
    worker *self = state;
    self->merger.gatherer.writer = writer;
    HR_TRY(list_rows(self, task, err));
    if (self->source->are_alike && hr_task_count(task, HR_OMITTED) == 0) {
        size_t used = writer->outcome.used;
        hr_status status = fill_at_once(self, task, writer, err);
        if (status != HR_DATA) return status;
        writer->outcome.used = used; /* each source names or skips its own bad rows */
    }
    return fill_and_merge(self, task, writer, err);
}

void hr_mixture_worker_close(void *state) {
    worker *self = state;
    for (size_t i = 0; i < self->source->source.mixture->n_sources; i++) close_part(self, i);
    hr_slab_release(self->scratch);
    hr_merger_free(&self->merger);
    hr_task_free(&self->task);
    hr_bytes_free(&self->rows);
    hr_bytes_free(&self->positions);
    hr_bytes_free(&self->chunks);
    hr_bytes_free(&self->pieces);
    free(self);
}

/* A table is opened when it is first needed. The open of other sources is the user's code. */
hr_status hr_mixture_worker_open(hr_source *source, const hr_identity *identity, void **state,
                                 hr_error *err) {
    const mixture_source *ours = (const mixture_source *)source;
    worker *self = calloc(1, sizeof *self + source->mixture->n_sources * sizeof(part));
    if (!self) return hr_fail_memory(err, "a worker's state");
    self->source = ours;
    self->identity = *identity;
    hr_status status = hr_merger_init(&self->merger, source->schema, err);
    for (size_t i = 0; status == HR_OK && i < source->mixture->n_sources; i++) {
        self->parts[i] = (part){.first = NONE,
                                .input = {.schema_nodes = hr_schema_nodes(source->parts[i]->schema),
                                          .node_of = ours->node_of + i * ours->n_nodes}};
        if (!hr_source_steps(source->parts[i]))
            status = end_call(self, i, open_part(self, i, err), err);
    }
    if (status == HR_OK)
        *state = self;
    else
        hr_mixture_worker_close(self);
    return status;
}
