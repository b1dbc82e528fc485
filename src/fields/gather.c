#include "fields/gather.h"

#include "fields/kind.h"

#include <inttypes.h>
#include <stdlib.h>

static hr_status write_validity(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                                hr_error *err) {
    hr_node *node = &self->nodes[step->node];
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++)
        if (run->kind == HR_NULL_RUN) node->null_count += run->count;
    if (node->null_count == 0) return HR_OK;
    void *bits;
    size_t size = (size_t)(runs->total + 7) / 8;
    HR_TRY(hr_gather_buffer(self, step->node, 0, size, &bits, err));
    memset(bits, 0xff, size);
    int64_t at = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); at += run++->count)
        for (int64_t i = at; run->kind == HR_NULL_RUN && i < at + run->count; i++)
            ((uint8_t *)bits)[i / 8] &= (uint8_t)~(1 << i % 8);
    return HR_OK;
}

hr_status hr_gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs, hr_error *err) {
    const hr_field_kind *kind = step->kind;
    hr_step_memory *memory = &self->memory[step->number];
    if (kind->scratch_size && !memory->scratch) {
        memory->scratch = calloc(1, kind->scratch_size);
        if (!memory->scratch) return hr_fail_memory(err, "a worker's state");
        memory->free_scratch = kind->free_scratch;
    }
    runs = hr_runs_without_nulls(runs, step->from, &memory->split);
    if (runs->is_too_big) return hr_fail_memory(err, "a batch");
    self->nodes[step->node] = (hr_node){.length = runs->total};
    if (step->has_bitmap) HR_TRY(write_validity(self, step, runs, err));
    return kind->gather(self, step, runs, err);
}

hr_status hr_gather_offsets(hr_gatherer *self, size_t node, int64_t count, int64_t **offsets,
                            hr_error *err) {
    void *memory;
    HR_TRY(hr_gather_buffer(self, node, 1, (size_t)(count + 1) * sizeof **offsets, &memory, err));
    *offsets = memory;
    **offsets = 0;
    return HR_OK;
}

hr_status hr_gather_begin_numbers(hr_gatherer *self, size_t node, hr_type type, int64_t count,
                                  char **numbers, hr_error *err) {
    void *memory;
    self->nodes[node].length = count;
    HR_TRY(hr_gather_buffer(self, node, type == HR_BOOL ? 2 : 1,
                            (size_t)count * hr_types[type].size, &memory, err));
    *numbers = memory;
    return HR_OK;
}

hr_status hr_gather_end_numbers(hr_gatherer *self, size_t node, hr_type type, hr_error *err) {
    if (type != HR_BOOL) return HR_OK;
    size_t count = (size_t)self->nodes[node].length;
    void *bits;
    HR_TRY(hr_gather_buffer(self, node, 1, (count + 7) / 8, &bits, err));
    const uint8_t *bytes = hr_writer_memory(self->writer, self->nodes[node].buffers[2]);
    for (size_t at = 0; at < count; at += 8) {
        uint64_t eight = 0;
        if (count - at >= 8)
            memcpy(&eight, bytes + at, 8);
        else
            memcpy(&eight, bytes + at, count - at);
        /* The product's top byte collects the lowest bit of each of the eight bytes. */
        ((uint8_t *)bits)[at / 8] = (uint8_t)(eight * 0x0102040810204080U >> 56);
    }
    return HR_OK;
}

void hr_gather_name_fault(const hr_gatherer *self, hr_error *err) {
    hr_error_prefix(err, "column '%.200s', row %" PRId64, self->bad_path,
                    hr_task_numbers(self->task, HR_ROWS)[self->bad_position]);
}

hr_status hr_gather_skip(hr_gatherer *self, hr_error *err) {
    if (hr_writer_has_skipped(self->writer, 0, self->bad_position)) return HR_OK;
    hr_gather_name_fault(self, err);
    return hr_writer_skip(self->writer, self->bad_position, err->message, err);
}

hr_status hr_gatherer_init(hr_gatherer *self, const hr_steps *steps, const hr_schema *schema,
                           hr_error *err) {
    *self = (hr_gatherer){.steps = steps};
    self->nodes = calloc(hr_schema_size(schema), sizeof *self->nodes);
    self->memory = calloc(steps->count, sizeof *self->memory);
    return self->nodes && self->memory ? HR_OK : hr_fail_memory(err, "a worker's state");
}

void hr_gatherer_free(hr_gatherer *self) {
    for (size_t i = 0; self->memory && i < self->steps->count; i++) {
        hr_step_memory *memory = &self->memory[i];
        hr_bytes_free(&memory->split.list);
        hr_bytes_free(&memory->child_runs.list);
        if (memory->free_scratch) memory->free_scratch(memory->scratch);
        free(memory->scratch);
    }
    free(self->memory);
    free(self->nodes);
}
