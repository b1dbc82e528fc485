/* The step for a column of images: finding each one's bytes, and its place in the batch. */
#include "base/copy.h"
#include "base/random.h"
#include "fields/gather.h"
#include "os/whole_file.h"

enum {
    MOST_QUOTED = 400,
};

/* The batch's images, so far. */
typedef struct gallery {
    const hr_step *step;
    size_t count;
    size_t size; /* in numbers */
} gallery;

static bool holds_strings(const hr_arrow_type *type) {
    return type->layout == HR_VARYING_BYTES || type->layout == HR_BYTE_VIEWS ||
           type->layout == HR_FIXED_BYTES || type->layout == HR_NULLS;
}

static const hr_arrow_type *find_member(const hr_arrow_type *type, const char *name) {
    for (size_t i = 0; type->layout == HR_STRUCTS && i < type->n_children; i++)
        if (strcmp(type->children[i].name, name) == 0 && holds_strings(&type->children[i]))
            return &type->children[i];
    return NULL;
}

bool hr_holds_images(const hr_arrow_type *type) {
    return holds_strings(type) || find_member(type, "bytes") || find_member(type, "path");
}

/* Its data is NULL if the struct has no such member, or a null there. */
static hr_value read_member(const hr_arrow_type *type, const hr_array *structs, int64_t i,
                            const char *name) {
    const hr_arrow_type *member = find_member(type, name);
    const hr_array *values = member ? structs->children[member - type->children] : NULL;
    if (!member || hr_array_is_null(member, values, structs->offset + i)) return (hr_value){0};
    return hr_array_value(member, values, structs->offset + i);
}

static hr_status read_file(hr_image_scratch *image_scratch, hr_value path, hr_value *contents,
                           hr_error *err) {
    if (memchr(path.data, '\0', path.size)) return hr_fail(err, HR_DATA, "its path has a NUL");
    HR_TRY(hr_bytes_assign(&image_scratch->path, path.data, path.size, err));
    HR_TRY(hr_bytes_append(&image_scratch->path, "", 1, err));
    hr_status status =
        hr_read_whole_file(image_scratch->path.data, HR_MAX_IMAGE_BYTES, &image_scratch->file, err);
    if (status == HR_DATA && strstr(image_scratch->path.data, "://"))
        return hr_context(err, status, "an image's path must be local");
    HR_TRY(status);
    *contents = (hr_value){image_scratch->file.data, image_scratch->file.size};
    return HR_OK;
}

/* Of a long one, the end says most. */
static void name_path(hr_value path, hr_error *err) {
    size_t cut = path.size > MOST_QUOTED ? path.size - MOST_QUOTED : 0;
    hr_error_prefix(err, "'%s%.*s'", cut ? "..." : "", (int)(path.size - cut), path.data + cut);
}

static hr_status decode(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                        hr_error *err) {
    hr_value bytes = {0};
    hr_value path = {0};
    if (step->from->layout == HR_STRUCTS) {
        bytes = read_member(step->from, run->array, i, "bytes");
        path = read_member(step->from, run->array, i, "path");
    } else {
        *(step->from->element == HR_UTF8 ? &path : &bytes) =
            hr_array_value(step->from, run->array, i);
    }
    if (!bytes.data && !path.data) return hr_fail(err, HR_DATA, "it has neither bytes nor a path");
    int64_t row = hr_task_numbers(self->task, HR_ROWS)[run->position];
    uint64_t seed = hr_random(self->task->seed, (uint64_t)row);
    hr_status status = bytes.data ? HR_OK : read_file(&self->image_scratch, path, &bytes, err);
    if (status == HR_OK)
        status =
            hr_image_decode(&self->image_scratch, step->image, bytes.data, bytes.size, seed, err);
    if (status != HR_OK && path.data) name_path(path, err);
    return status;
}

static size_t numbers_in(const int32_t shape[3]) {
    return (size_t)shape[0] * (size_t)shape[1] * (size_t)shape[2];
}

static void *buffer_of(const hr_gatherer *self, size_t field) {
    return hr_writer_memory(self->writer, self->nodes[field].buffers[1]);
}

/* Where the shape is known, all the room is made at once. */
static hr_status begin_even(hr_gatherer *self, const hr_step *step, int64_t count, hr_error *err) {
    hr_node *nodes = &self->nodes[step->field];
    for (int axis = 0; axis < 3; axis++) {
        if (count > (INT64_C(1) << 56) / step->image->shape[axis])
            return hr_fail_memory(err, "a batch");
        count *= step->image->shape[axis];
        nodes[axis + 1] = (hr_node){.length = count};
    }
    size_t size = (size_t)count * hr_types[step->image->options.type].size;
    return hr_gather_buffer(self, step->field + 3, 1, size, &(void *){NULL}, err);
}

/* image: NULL for a null. */
static void add_even(hr_gatherer *self, gallery *all, const hr_image_scratch *image) {
    const hr_image_plan *plan = all->step->image;
    size_t size = numbers_in(plan->shape) * hr_types[plan->options.type].size;
    char *to = (char *)buffer_of(self, all->step->field + 3) + all->count++ * size;
    bool streams = (size_t)self->nodes[all->step->field].length * size >= HR_BEYOND_CACHE;
    if (image)
        hr_image_write(image, plan, to, streams);
    else
        memset(to, 0, size);
}

/* The numbers come last in the slab, so that they can grow. */
static hr_status begin_ragged(hr_gatherer *self, const hr_step *step, int64_t count,
                              hr_error *err) {
    hr_node *nodes = &self->nodes[step->field];
    nodes[HR_IMAGE_DATA] = nodes[HR_IMAGE_SHAPES] = (hr_node){.length = count};
    nodes[HR_IMAGE_SIDES] = (hr_node){.length = 3 * count};
    nodes[HR_IMAGE_NUMBERS] = (hr_node){0};
    void *memory;
    HR_TRY(hr_gather_buffer(self, step->field + HR_IMAGE_DATA, 1,
                            (size_t)(count + 1) * sizeof(int64_t), &memory, err));
    *(int64_t *)memory = 0;
    HR_TRY(hr_gather_buffer(self, step->field + HR_IMAGE_SIDES, 1,
                            (size_t)count * 3 * sizeof(int32_t), &memory, err));
    return hr_gather_buffer(self, step->field + HR_IMAGE_NUMBERS, 1, 0, &memory, err);
}

static hr_status add_ragged(hr_gatherer *self, gallery *all, const hr_image_scratch *image,
                            hr_error *err) {
    static const int32_t nothing[3];
    const int32_t *shape = image ? image->shape : nothing;
    size_t field = all->step->field;
    size_t width = hr_types[all->step->image->options.type].size;
    size_t start = all->size;
    all->size += numbers_in(shape);
    hr_node *numbers = &self->nodes[field + HR_IMAGE_NUMBERS];
    numbers->length = (int64_t)all->size;
    self->writer->outcome.used = numbers->buffers[1];
    void *memory;
    HR_TRY(hr_gather_buffer(self, field + HR_IMAGE_NUMBERS, 1, all->size * width, &memory, err));
    if (image) hr_image_write(image, all->step->image, (char *)memory + start * width, false);
    memcpy((int32_t *)buffer_of(self, field + HR_IMAGE_SIDES) + 3 * all->count++, shape,
           sizeof nothing);
    ((int64_t *)buffer_of(self, field + HR_IMAGE_DATA))[all->count] = numbers->length;
    return HR_OK;
}

/* A bad image that may be skipped leaves a gap, so that one pass finds all of them. */
static hr_status add(hr_gatherer *self, gallery *all, const hr_run *run, int64_t i, hr_error *err) {
    const hr_step *step = all->step;
    bool is_even = hr_image_plan_is_even(step->image);
    if (!hr_writer_at(self->writer, run->position)) return HR_INTERRUPTED;
    hr_status status = HR_OK;
    if (run->kind == HR_DATA_RUN)
        status = decode(self, step, run, i, err);
    else if (is_even && !step->keeps_nulls)
        status = hr_fail(err, HR_DATA, "it is null, which an array of images cannot hold");
    const hr_image_scratch *image =
        status == HR_OK && run->kind == HR_DATA_RUN ? &self->image_scratch : NULL;
    if (status == HR_DATA) {
        hr_gather_blame(self, step, run, status);
        if (self->writer->may_skip) status = hr_gather_skip(self, err);
    }
    HR_TRY(status);
    if (!is_even) return add_ragged(self, all, image, err);
    add_even(self, all, image);
    return HR_OK;
}

hr_status hr_gather_images(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                           hr_error *err) {
    if (self->is_validation_pass) return HR_OK;
    gallery all = {.step = step};
    hr_status status = hr_image_plan_is_even(step->image)
                           ? begin_even(self, step, runs->total, err)
                           : begin_ragged(self, step, runs->total, err);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++)
        for (int64_t i = 0; status == HR_OK && i < run->count; i++)
            status = add(self, &all, run, run->start + i, err);
    hr_image_scratch_trim(&self->image_scratch);
    if (status == HR_OK) hr_writer_at(self->writer, HR_NOWHERE);
    return status;
}
