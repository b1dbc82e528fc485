/* The steps that have children. */
#include "fields/gather.h"

#include <inttypes.h>
#include <stdlib.h>

static hr_runs *for_children(hr_gatherer *self, const hr_step *step) {
    return hr_runs_clear(&self->spare[2 * step->number + 1]);
}

static hr_status write_validity(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                                hr_error *err) {
    hr_node *node = &self->nodes[step->field];
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++)
        if (run->kind == HR_NULL_RUN) node->null_count += run->count;
    if (node->null_count == 0) return HR_OK;
    void *bits;
    size_t size = (size_t)(runs->total + 7) / 8;
    HR_TRY(hr_gather_buffer(self, step->field, 0, size, &bits, err));
    memset(bits, 0xff, size);
    int64_t at = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); at += run++->count)
        for (int64_t i = at; run->kind == HR_NULL_RUN && i < at + run->count; i++)
            ((uint8_t *)bits)[i / 8] &= (uint8_t)~(1 << i % 8);
    return HR_OK;
}

static hr_status gather_structs(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                                hr_error *err) {
    for (size_t i = 0; i < step->n_children; i++) {
        if (step->children[i].action == HR_STACK) {
            HR_TRY(hr_gather(self, &step->children[i], runs, err));
            continue;
        }
        hr_runs *members = for_children(self, step);
        for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
            hr_run member = *run;
            if (run->kind == HR_DATA_RUN) {
                member.array = run->array->children[step->children[i].member];
                member.start += run->array->offset;
            }
            hr_runs_add(members, member);
        }
        HR_TRY(hr_gather(self, &step->children[i], members, err));
    }
    return HR_OK;
}

static hr_status gather_fixed_lists(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                                    hr_error *err) {
    hr_runs *elements = for_children(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_run theirs = *run;
        elements->is_too_big |=
            __builtin_mul_overflow(run->count, step->from->width, &theirs.count);
        if (elements->is_too_big) break;
        if (run->kind == HR_DATA_RUN) {
            theirs.array = run->array->children[0];
            theirs.start = hr_array_range(step->from, run->array, run->start).start;
        }
        hr_runs_add(elements, theirs);
    }
    return hr_gather(self, step->children, elements, err);
}

static hr_status look_up(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                         hr_error *err) {
    hr_runs *values = for_children(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        if (run->kind != HR_DATA_RUN) hr_runs_add(values, *run);
        for (int64_t i = 0; run->kind == HR_DATA_RUN && i < run->count; i++) {
            const hr_array *dictionary = run->array->dictionary;
            int64_t index = hr_array_index(step->from, run->array, run->start + i);
            if (index < 0 || index >= dictionary->length)
                return hr_gather_blame(self, step, run,
                                       hr_fail(err, HR_DATA,
                                               "its index %" PRId64
                                               " is not in a dictionary of %" PRId64,
                                               index, dictionary->length));
            hr_runs_add(values, (hr_run){dictionary, index, 1, run->position, HR_DATA_RUN});
        }
    }
    return hr_gather(self, step->children, values, err);
}

/* The elements of one of the run's lists. A null has none. */
static hr_run elements_of(const hr_step *step, const hr_run *run, int64_t i) {
    if (run->kind != HR_DATA_RUN) return (hr_run){.position = run->position};
    hr_range range = hr_array_range(step->from, run->array, run->start + i);
    return (hr_run){run->array->children[0], range.start, range.count, run->position, HR_DATA_RUN};
}

static hr_status offsets_for(hr_gatherer *self, size_t field, int64_t lists, int64_t **offsets,
                             hr_error *err) {
    void *memory;
    HR_TRY(hr_gather_buffer(self, field, 1, (size_t)(lists + 1) * sizeof **offsets, &memory, err));
    *offsets = memory;
    **offsets = 0;
    return HR_OK;
}

static hr_status gather_lists(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                              hr_error *err) {
    int64_t *offset;
    HR_TRY(offsets_for(self, step->field, runs->total, &offset, err));
    hr_runs *elements = for_children(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        for (int64_t i = 0; i < run->count; i++) {
            hr_runs_add(elements, elements_of(step, run, i));
            *++offset = elements->total;
        }
    }
    return hr_gather(self, step->children, elements, err);
}

static hr_status write_even_offsets(hr_gatherer *self, size_t field, int64_t lists, int64_t width,
                                    hr_error *err) {
    int64_t *offsets;
    self->nodes[field] = (hr_node){.length = lists};
    HR_TRY(offsets_for(self, field, lists, &offsets, err));
    for (int64_t i = 1; i <= lists; i++) offsets[i] = i * width;
    return HR_OK;
}

static hr_status write_mask(hr_gatherer *self, size_t field, const hr_runs *elements,
                            hr_error *err) {
    void *mask;
    self->nodes[field] = (hr_node){.length = elements->total};
    HR_TRY(hr_gather_buffer(self, field, 2, (size_t)elements->total, &mask, err));
    char *at = mask;
    for (const hr_run *run = hr_runs_begin(elements); run != hr_runs_end(elements);
         at += run++->count)
        memset(at, run->kind == HR_DATA_RUN, (size_t)run->count);
    return hr_gather_bits(self, field, err);
}

static hr_status pad_lists(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                           hr_error *err) {
    int64_t longest = 0;
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        hr_runs_prefetch(runs, run, step->from);
        for (int64_t i = 0; i < run->count; i++) {
            int64_t length = elements_of(step, run, i).count;
            if (length > longest) longest = length;
        }
    }
    int64_t width = hr_pad_width(&step->padding, longest);
    hr_runs *elements = for_children(self, step);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++) {
        for (int64_t i = 0; i < run->count; i++) {
            hr_run own = elements_of(step, run, i);
            own.count = hr_pad_length(&step->padding, own.count);
            hr_run rest = {.count = width - own.count, .kind = HR_PADDING_RUN};
            hr_runs_add(elements, step->padding.on_left ? rest : own);
            hr_runs_add(elements, step->padding.on_left ? own : rest);
        }
    }
    HR_TRY(hr_gather(self, step->children, elements, err));
    HR_TRY(write_even_offsets(self, step->field, runs->total, width, err));
    if (!step->mask) return HR_OK;
    HR_TRY(write_even_offsets(self, step->mask, runs->total, width, err));
    return write_mask(self, step->mask + 1, elements, err);
}

static bool has_bitmap(const hr_step *step) {
    if (step->action == HR_COPY_BYTES || step->action == HR_GATHER_LISTS) return true;
    if (step->action == HR_DECODE_IMAGES && !hr_image_plan_is_even(step->image)) return true;
    return step->keeps_nulls && step->number && !step->has_fill && step->action != HR_PAD_LISTS;
}

hr_status hr_gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs, hr_error *err) {
    runs = hr_runs_without_nulls(runs, step->from, &self->spare[2 * step->number]);
    if (runs->is_too_big) return hr_fail_memory(err, "a batch");
    if (step->action == HR_LOOK_UP) return look_up(self, step, runs, err);
    self->nodes[step->field] = (hr_node){.length = runs->total};
    if (has_bitmap(step)) HR_TRY(write_validity(self, step, runs, err));
    switch (step->action) {
    case HR_GATHER_STRUCTS: return gather_structs(self, step, runs, err);
    case HR_GATHER_FIXED_LISTS: return gather_fixed_lists(self, step, runs, err);
    case HR_GATHER_LISTS: return gather_lists(self, step, runs, err);
    case HR_PAD_LISTS: return pad_lists(self, step, runs, err);
    case HR_COPY_BYTES: return hr_gather_bytes(self, step, runs, err);
    case HR_STACK: return hr_gather_stack(self, step, runs, err);
    case HR_DENSIFY: return hr_gather_dense(self, step, runs, err);
    case HR_GATHER_SPARSE: return hr_gather_sparse(self, step, runs, err);
    case HR_DECODE_IMAGES: return hr_gather_images(self, step, runs, err);
    default: return hr_gather_numbers(self, step, runs, err);
    }
}

void hr_gather_name_fault(const hr_gatherer *self, hr_error *err) {
    hr_error_prefix(err, "column '%.200s', row %" PRId64, self->bad_step->path,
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
    self->nodes = calloc(hr_schema_size(schema), sizeof(hr_node));
    self->spare = calloc(2 * steps->count, sizeof(hr_runs));
    return self->nodes && self->spare ? HR_OK : hr_fail_memory(err, "a worker's state");
}

void hr_gatherer_free(hr_gatherer *self) {
    for (size_t i = 0; self->spare && i < 2 * self->steps->count; i++)
        hr_bytes_free(&self->spare[i].list);
    hr_sparse_scratch_free(&self->sparse);
    hr_image_scratch_free(&self->image_scratch);
    free(self->spare);
    free(self->nodes);
}
