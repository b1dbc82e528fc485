/* A table as a source. If the table is lazy, each task owns the hr_chunk_set that it uses. */
#include "fields/table_source.h"

#include <headrace/loader.h>

#include "base/options.h"
#include "fields/categories.h"
#include "fields/gather.h"
#include "os/mapped_file.h"
#include "pool/source.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct table_source {
    hr_source source;
    hr_table *table;
    hr_steps steps;
    bool has_fields; /* or a choice of columns */
    uint64_t flags;
    const void *positions; /* or NULL */
    size_t position_width;
    hr_owned_ptr positions_owner;
    hr_bytes files; /* for each resident chunk, the hr_mapped_file * that it refers to, or NULL */
} table_source;

typedef struct worker {
    const table_source *source;
    bool is_consumer;
    hr_gatherer gatherer;
    hr_runs rows;
    hr_file_guard guard;
} worker;

static int64_t position_of(const table_source *self, int64_t row) {
    return self->position_width == sizeof(int32_t) ? ((const int32_t *)self->positions)[row]
                                                   : ((const int64_t *)self->positions)[row];
}

static hr_status report_failed_load(const hr_load_failure *failure, hr_error *err) {
    *err = failure->error;
    hr_name_chunks(err, failure->first_chunk, failure->last_chunk);
    return failure->error.status;
}

/* A failure is kept in the chunks, so that exactly the batches that hold them report it. */
static hr_status load(void *state, const hr_task *task, hr_error *err) {
    const worker *self = state;
    hr_chunk_set *chunk_set = task->owned.object;
    hr_read_result result;
    hr_status status = hr_chunk_set_read(chunk_set, self->source->table, &result, err);
    if (status == HR_OK) status = hr_chunk_set_fill(chunk_set, self->source->table, &result, err);
    if (status == HR_INTERRUPTED && self->is_consumer) return status;
    if (status != HR_OK) {
        status = hr_callback_failure(status, err);
        err->status = status;
        if (hr_chunk_set_fail(chunk_set, err)) status = HR_OK;
    }
    for (size_t i = 0; i < chunk_set->count; i++) chunk_set->chunks[i]->is_done = true;
    return status;
}

static hr_status find_row(worker *self, const table_source *source, const hr_task *task,
                          int64_t row, int32_t position, hr_error *err) {
    const hr_table *table = source->table;
    if (row < 0 || row >= source->source.rows)
        return hr_fail(err, HR_DATA, "index %" PRId64 " is not in a table of %" PRId64 " rows", row,
                       source->source.rows);
    const hr_chunk_set *held = table->resident ? NULL : task->owned.object;
    if (held && held->count && held->chunks[0]->number == HR_CHUNK_OF_BATCH) {
        hr_runs_add(&self->rows,
                    (hr_run){&held->chunks[0]->array, position, 1, position, HR_DATA_RUN});
        return HR_OK;
    }
    if (source->positions) row = position_of(source, row);
    int64_t number = hr_table_find(table, row);
    const hr_chunk *chunk = table->resident ? table->resident->chunks[number] : NULL;
    if (!chunk && task->owned.object) chunk = hr_chunk_set_find(task->owned.object, number);
    if (!chunk || !chunk->array.release)
        return hr_fail(err, HR_INVALID, "the chunk of row %" PRId64 " has not been loaded", row);
    row -= hr_table_starts(table)[number];
    hr_runs_add(&self->rows, (hr_run){&chunk->array, row, 1, position, HR_DATA_RUN});
    hr_mapped_file *file = table->resident ? ((hr_mapped_file **)source->files.data)[number] : NULL;
    return file ? hr_file_guard_add(&self->guard, file, err) : HR_OK;
}

static void leave_out_skipped(hr_runs *rows, const hr_writer *writer, size_t since) {
    hr_run *kept = (hr_run *)rows->list.data;
    const hr_run *end = hr_runs_end(rows);
    rows->total = 0;
    for (const hr_run *run = kept; run != end; run++)
        if (!hr_writer_has_skipped(writer, since, run->position)) kept[rows->total++] = *run;
    rows->list.size = (size_t)rows->total * sizeof *kept;
}

/* Begins again for as long as it finds rows to skip. */
static hr_status gather_good_rows(worker *self, bool is_validation_pass, hr_error *err) {
    hr_gatherer *gatherer = &self->gatherer;
    hr_writer *writer = gatherer->writer;
    gatherer->is_validation_pass = is_validation_pass;
    for (size_t used = writer->outcome.used; self->rows.total; writer->outcome.used = used) {
        size_t skipped = writer->skips.size;
        hr_status status = hr_gather(gatherer, &self->source->steps.root, &self->rows, err);
        if (status == HR_DATA && writer->may_skip) status = hr_gather_skip(gatherer, err);
        if (status == HR_DATA) hr_gather_name_fault(gatherer, err);
        HR_TRY(status);
        if (writer->skips.size == skipped) {
            if (is_validation_pass) writer->outcome.used = used;
            break;
        }
        leave_out_skipped(&self->rows, writer, skipped);
    }
    return HR_OK;
}

static hr_status gather_guarded(worker *self, hr_error *err) {
    HR_TRY(hr_file_guard_begin(&self->guard, err));
    hr_status status = HR_OK;
    if (self->gatherer.writer->may_skip && self->source->steps.has_images)
        status = gather_good_rows(self, true, err);
    if (status == HR_OK) status = gather_good_rows(self, false, err);
    hr_status files_status = hr_file_guard_end(&self->guard, err);
    return files_status == HR_OK || status == HR_INTERRUPTED ? status : files_status;
}

static hr_status find_row_of(worker *self, const hr_source *whole, const hr_task *task,
                             int32_t position, hr_error *err) {
    int64_t row = hr_task_numbers(task, HR_ROWS)[position];
    if (!whole->mixture)
        return find_row(self, (const table_source *)whole, task, row, position, err);
    size_t i = hr_mixture_source_of(whole->mixture, row);
    return find_row(self, (const table_source *)whole->parts[i], task,
                    row - whole->mixture->sources[i].first_row, position, err);
}

hr_status hr_table_fill_from(void *state, const hr_source *whole, const hr_task *task,
                             hr_writer *writer, hr_error *err) {
    worker *self = state;
    hr_gatherer *gatherer = &self->gatherer;
    size_t count = hr_task_count(task, HR_ROWS);
    if (count == 0 || count > INT32_MAX)
        return hr_fail(err, HR_INVALID, "a table's batch needs from 1 to %d row numbers",
                       INT32_MAX);
    if (!hr_writer_at(writer, HR_NO_SAMPLE)) return HR_INTERRUPTED;
    const hr_load_failure *failure =
        self->source->table->resident ? NULL : hr_chunk_set_failure(task->owned.object);
    if (failure) return report_failed_load(failure, err);
    hr_runs_clear(&self->rows);
    self->guard.files.size = 0;
    bool omits = hr_task_count(task, HR_OMITTED) > 0;
    for (int32_t i = 0; i < (int32_t)count; i++)
        if (!omits || !hr_task_omits(task, i)) HR_TRY(find_row_of(self, whole, task, i, err));
    if (self->rows.is_too_big) return hr_fail_memory(err, "a batch");
    gatherer->task = task;
    gatherer->writer = writer;
    HR_TRY(gather_guarded(self, err));
    if (self->rows.total == 0) return HR_OK;
    writer->outcome.rows = self->rows.total;
    writer->outcome.has_nodes = true;
    size_t size = hr_schema_size(self->source->source.schema) * sizeof(hr_node);
    return hr_writer_put(writer, gatherer->nodes, size, &writer->outcome.root, err);
}

static hr_status fill(void *state, const hr_task *task, hr_writer *writer, hr_error *err) {
    return hr_table_fill_from(state, &((worker *)state)->source->source, task, writer, err);
}

static void close_worker(void *state) {
    worker *self = state;
    hr_gatherer_free(&self->gatherer);
    hr_bytes_free(&self->rows.list);
    hr_file_guard_free(&self->guard);
    free(self);
}

static hr_status open_worker(hr_source *source, const hr_identity *identity, void **state,
                             hr_error *err) {
    const table_source *ours = (const table_source *)source;
    worker *self = malloc(sizeof *self);
    if (!self) return hr_fail_memory(err, "a worker's state");
    *self = (worker){.source = ours, .is_consumer = identity->kind == HR_INLINE};
    hr_status status = hr_gatherer_init(&self->gatherer, &ours->steps, source->schema, err);
    if (status == HR_OK)
        *state = self;
    else
        close_worker(self);
    return status;
}

static void destroy(hr_source *source) {
    table_source *self = (table_source *)source;
    hr_steps_free(&self->steps);
    hr_owned_ptr_drop(&self->positions_owner);
    hr_bytes_free(&self->files);
    hr_table_release(self->table);
    free(self);
}

hr_status hr_source_borrow_positions(hr_source *source, const void *positions, int64_t count,
                                     size_t width, hr_owned_ptr owner, hr_error *err) {
    table_source *self = (table_source *)source;
    self->positions = positions;
    self->position_width = width;
    self->positions_owner = owner;
    for (int64_t i = 0; i < count; i++)
        if (position_of(self, i) < 0 || position_of(self, i) >= source->rows)
            return hr_fail(err, HR_INVALID,
                           "position %" PRId64 " is not in a table of %" PRId64 " rows",
                           position_of(self, i), source->rows);
    source->rows = count;
    return HR_OK;
}

static hr_status take_positions(table_source *self, const hr_table_options *options,
                                hr_error *err) {
    self->source.rows = hr_table_rows(self->table);
    if (!options->positions) return HR_OK;
    if (!self->table->resident)
        return hr_fail(err, HR_INVALID,
                       "a lazy table does not support positions; make a table whose reader returns "
                       "only the rows that you want");
    HR_TRY(hr_check_range("n_positions", options->n_positions, 0, HR_MAX_ROWS, err));
    hr_bytes copy = {0};
    HR_TRY(hr_bytes_assign(&copy, options->positions,
                           (size_t)options->n_positions * sizeof(int64_t), err));
    return hr_source_borrow_positions(&self->source, copy.data, options->n_positions,
                                      sizeof(int64_t), (hr_owned_ptr){copy.data, free}, err);
}

/* A reader that maps files gives each its own chunk, whose views have it as their first buffer. */
static hr_status find_mapped_files(table_source *self, hr_error *err) {
    const hr_table *table = self->table;
    for (int64_t number = 0; table->resident && number < table->n_chunks; number++) {
        hr_mapped_file *file = NULL;
        for (size_t i = 0; !file && i < table->type.n_children; i++) {
            const hr_array *column = table->resident->chunks[number]->array.children[i];
            if (table->type.children[i].layout == HR_BYTE_VIEWS)
                file = hr_mapped_file_at(column->buffers[2]);
        }
        HR_TRY(hr_bytes_append(&self->files, (const void *)&file, sizeof(hr_mapped_file *), err));
    }
    return HR_OK;
}

hr_status hr_source_from_table(hr_table *table, const hr_table_options *options, hr_source **out,
                               hr_error *err) {
    static const hr_source_ops resident_ops = {
        .open = open_worker, .fill = fill, .close = close_worker, .destroy = destroy};
    static const hr_source_ops lazy_ops = {
        .open = open_worker, .fill = fill, .load = load, .close = close_worker, .destroy = destroy};
    if (out) *out = NULL;
    if (!table || !out) return hr_fail(err, HR_INVALID, "hr_source_from_table needs table and out");
    hr_table_options ours = {0};
    if (options) HR_TRY(hr_options_read(&ours, sizeof ours, options, "hr_table_options", err));
    if (ours.flags & ~(uint64_t)HR_TABLE_KEEP_NULLS)
        return hr_fail(err, HR_INVALID, "the table's flags have a bit that is not known");
    table_source *self = malloc(sizeof *self);
    if (!self) return hr_fail_memory(err, "a source");
    *self = (table_source){
        .source = {.ops = table->resident ? &resident_ops : &lazy_ops,
                   .refs = 1,
                   .lazy_table = table->resident ? NULL : table},
        .table = hr_table_retain(table),
        .has_fields = ours.n_fields || ours.columns,
        .flags = ours.flags,
    };
    hr_status status = take_positions(self, &ours, err);
    if (status == HR_OK) status = find_mapped_files(self, err);
    if (status == HR_OK) status = hr_schema_new(&self->source.schema, err);
    if (status == HR_OK)
        status = hr_steps_plan(&self->steps, table, &ours, self->source.schema, err);
    if (status == HR_OK)
        *out = &self->source;
    else
        hr_source_release(&self->source);
    return status;
}

const hr_steps *hr_source_steps(const hr_source *source) {
    return source->ops->destroy == destroy ? &((const table_source *)source)->steps : NULL;
}

bool hr_table_can_fill_from(const hr_source *source, const hr_source *other) {
    if (!hr_source_steps(source) || !hr_source_steps(other)) return false;
    const table_source *a = (const table_source *)source;
    const table_source *b = (const table_source *)other;
    return a->table->resident && b->table->resident && !a->has_fields && !b->has_fields &&
           a->flags == b->flags && hr_arrow_type_equals(&a->table->type, &b->table->type);
}

hr_status hr_source_categories(const hr_source *source, const char *path, struct ArrowArray *array,
                               struct ArrowSchema *schema, hr_error *err) {
    if (array) array->release = NULL;
    if (schema) schema->release = NULL;
    if (!source || !path || !array || !schema)
        return hr_fail(err, HR_INVALID,
                       "hr_source_categories needs source, path, array and schema");
    const hr_steps *steps = hr_source_steps(source);
    if (!steps) return hr_fail(err, HR_INVALID, "only the source of a table has categories");
    const hr_categories *found = hr_step_categories(&steps->root, path);
    if (found) return hr_categories_export(found, array, schema, err);
    return hr_fail(err, HR_INVALID,
                   "no categories were found for '%.200s': the source has no such column of codes, "
                   "or the column's field gives the categories",
                   path);
}
