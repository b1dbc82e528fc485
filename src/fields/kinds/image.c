/* A column of images: finds each image's bytes, decodes it, and writes it into the batch. */
#include "fields/image.h"
#include "base/copy.h"
#include "base/random.h"
#include "fields/kind.h"
#include "os/whole_file.h"

enum {
    MOST_QUOTED = 400,
};

/* The images that have been written to the batch so far. */
typedef struct progress {
    const hr_step *step;
    const hr_image_plan *plan;
    size_t count;
    size_t size; /* in numbers */
} progress;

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

static bool holds_images(const hr_arrow_type *type) {
    return holds_strings(type) || find_member(type, "bytes") || find_member(type, "path");
}

/* The result's data is NULL if the struct has no such member, or if the member is null. */
static hr_value read_member(const hr_arrow_type *type, const hr_array *structs, int64_t i,
                            const char *name) {
    const hr_arrow_type *member = find_member(type, name);
    const hr_array *values = member ? structs->children[member - type->children] : NULL;
    if (!member || hr_array_is_null(member, values, structs->offset + i)) return (hr_value){0};
    return hr_array_value(member, values, structs->offset + i);
}

static hr_status read_file(hr_image_scratch *scratch, hr_value path, hr_value *contents,
                           hr_error *err) {
    if (memchr(path.data, '\0', path.size)) return hr_fail(err, HR_DATA, "its path has a NUL");
    HR_TRY(hr_bytes_assign(&scratch->path, path.data, path.size, err));
    HR_TRY(hr_bytes_append(&scratch->path, "", 1, err));
    hr_status status =
        hr_read_whole_file(scratch->path.data, HR_MAX_IMAGE_BYTES, &scratch->file, err);
    if (status == HR_DATA && strstr(scratch->path.data, "://"))
        return hr_context(err, status, "an image's path must be local");
    HR_TRY(status);
    *contents = (hr_value){scratch->file.data, scratch->file.size};
    return HR_OK;
}

/* Of a long path, the message shows the end. */
static void name_path(hr_value path, hr_error *err) {
    size_t cut = path.size > MOST_QUOTED ? path.size - MOST_QUOTED : 0;
    hr_error_prefix(err, "'%s%.*s'", cut ? "..." : "", (int)(path.size - cut), path.data + cut);
}

static hr_status decode(hr_gatherer *self, const hr_step *step, const hr_run *run, int64_t i,
                        hr_error *err) {
    hr_image_scratch *scratch = hr_gather_scratch(self, step);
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
    hr_status status = bytes.data ? HR_OK : read_file(scratch, path, &bytes, err);
    if (status == HR_OK)
        status = hr_image_decode(scratch, step->plan, bytes.data, bytes.size, seed, err);
    if (status != HR_OK && path.data) name_path(path, err);
    return status;
}

static size_t numbers_in(const int32_t shape[3]) {
    return (size_t)shape[0] * (size_t)shape[1] * (size_t)shape[2];
}

static void *buffer_of(const hr_gatherer *self, size_t node) {
    return hr_writer_memory(self->writer, self->nodes[node].buffers[1]);
}

/* If the shape is fixed, the memory for all images is reserved at once. */
static hr_status begin_fixed(hr_gatherer *self, const hr_step *step, int64_t count, hr_error *err) {
    const hr_image_plan *plan = step->plan;
    hr_node *nodes = &self->nodes[step->node];
    for (int axis = 0; axis < 3; axis++) {
        if (count > (INT64_C(1) << 56) / plan->shape[axis]) return hr_fail_memory(err, "a batch");
        count *= plan->shape[axis];
        nodes[axis + 1] = (hr_node){.length = count};
    }
    size_t size = (size_t)count * hr_types[plan->options.type].size;
    return hr_gather_buffer(self, step->node + 3, 1, size, &(void *){NULL}, err);
}

/* image: NULL for a null. */
static void add_fixed(hr_gatherer *self, progress *all, const hr_image_scratch *image) {
    const hr_image_plan *plan = all->plan;
    size_t size = numbers_in(plan->shape) * hr_types[plan->options.type].size;
    char *to = (char *)buffer_of(self, all->step->node + 3) + all->count++ * size;
    bool streams = (size_t)self->nodes[all->step->node].length * size >= HR_BEYOND_CACHE;
    if (image)
        hr_image_write(image, plan, to, streams);
    else
        memset(to, 0, size);
}

/* The numbers come last in the slab, so that they can grow. */
static hr_status begin_ragged(hr_gatherer *self, const hr_step *step, int64_t count,
                              hr_error *err) {
    hr_node *nodes = &self->nodes[step->node];
    nodes[HR_IMAGE_DATA] = nodes[HR_IMAGE_SHAPES] = (hr_node){.length = count};
    nodes[HR_IMAGE_SIDES] = (hr_node){.length = 3 * count};
    nodes[HR_IMAGE_NUMBERS] = (hr_node){0};
    void *memory;
    HR_TRY(hr_gather_buffer(self, step->node + HR_IMAGE_DATA, 1,
                            (size_t)(count + 1) * sizeof(int64_t), &memory, err));
    *(int64_t *)memory = 0;
    HR_TRY(hr_gather_buffer(self, step->node + HR_IMAGE_SIDES, 1,
                            (size_t)count * 3 * sizeof(int32_t), &memory, err));
    return hr_gather_buffer(self, step->node + HR_IMAGE_NUMBERS, 1, 0, &memory, err);
}

static hr_status add_ragged(hr_gatherer *self, progress *all, const hr_image_scratch *image,
                            hr_error *err) {
    static const int32_t nothing[3];
    const int32_t *shape = image ? image->shape : nothing;
    size_t node = all->step->node;
    size_t width = hr_types[all->plan->options.type].size;
    size_t start = all->size;
    all->size += numbers_in(shape);
    hr_node *numbers = &self->nodes[node + HR_IMAGE_NUMBERS];
    numbers->length = (int64_t)all->size;
    self->writer->outcome.used = numbers->buffers[1];
    void *memory;
    HR_TRY(hr_gather_buffer(self, node + HR_IMAGE_NUMBERS, 1, all->size * width, &memory, err));
    if (image) hr_image_write(image, all->plan, (char *)memory + start * width, false);
    memcpy((int32_t *)buffer_of(self, node + HR_IMAGE_SIDES) + 3 * all->count++, shape,
           sizeof nothing);
    ((int64_t *)buffer_of(self, node + HR_IMAGE_DATA))[all->count] = numbers->length;
    return HR_OK;
}

/* A bad image that may be skipped leaves a gap, so that one pass finds all of them. */
static hr_status add(hr_gatherer *self, progress *all, const hr_run *run, int64_t i,
                     hr_error *err) {
    const hr_step *step = all->step;
    bool is_fixed = hr_image_has_fixed_shape(all->plan);
    if (!hr_writer_at(self->writer, run->position)) return HR_INTERRUPTED;
    hr_status status = HR_OK;
    if (run->kind == HR_DATA_RUN)
        status = decode(self, step, run, i, err);
    else if (is_fixed && !step->keeps_nulls)
        status = hr_fail(err, HR_DATA, "it is null, which an array of images cannot hold");
    const hr_image_scratch *image =
        status == HR_OK && run->kind == HR_DATA_RUN ? hr_gather_scratch(self, step) : NULL;
    if (status == HR_DATA) {
        hr_gather_blame(self, step->path, run, status);
        if (self->writer->may_skip) status = hr_gather_skip(self, err);
    }
    HR_TRY(status);
    if (!is_fixed) return add_ragged(self, all, image, err);
    add_fixed(self, all, image);
    return HR_OK;
}

static hr_status gather(hr_gatherer *self, const hr_step *step, const hr_runs *runs,
                        hr_error *err) {
    if (self->is_validation_pass) return HR_OK;
    progress all = {.step = step, .plan = step->plan};
    hr_status status = hr_image_has_fixed_shape(all.plan)
                           ? begin_fixed(self, step, runs->total, err)
                           : begin_ragged(self, step, runs->total, err);
    for (const hr_run *run = hr_runs_begin(runs); run != hr_runs_end(runs); run++)
        for (int64_t i = 0; status == HR_OK && i < run->count; i++)
            status = add(self, &all, run, run->start + i, err);
    hr_image_scratch_trim(hr_gather_scratch(self, step));
    if (status == HR_OK) hr_writer_at(self->writer, HR_NO_SAMPLE);
    return status;
}

static hr_status check(hr_given_field *field, hr_error *err) {
    const hr_field_options *options = &field->options;
    if (options->image && !hr_field_has_only(options, (hr_field_options){.image = options->image}))
        return hr_fail(err, HR_INVALID, "a field with an image takes no other option");
    return HR_OK;
}

static bool applies(const hr_arrow_type *from, const hr_request *request) {
    (void)from;
    return request->options->image;
}

static hr_status plan_images(hr_planner *planner, hr_step *step, const hr_request *request,
                             hr_error *err) {
    if (!holds_images(step->from))
        return hr_fail(err, HR_DATA,
                       "images are bytes, paths, or structs of 'bytes' and 'path', and it holds "
                       "Arrow's format '%.40s'",
                       step->from->format);
    hr_image_plan *plan = step->plan;
    hr_status status = hr_image_plan_init(plan, request->options->image, err);
    if (status != HR_OK) return hr_context(err, status, "the field for '%.200s'", step->path);
    planner->steps->has_images = true;
    hr_schema *schema = planner->schema;
    hr_schema_node numbers = hr_schema_node_of(plan->options.type);
    if (hr_image_has_fixed_shape(plan)) {
        for (int axis = 0; axis < 3; axis++)
            HR_TRY(hr_planner_add_fixed_lists(planner, axis ? "item" : request->name,
                                              plan->shape[axis], err));
        return hr_schema_add(schema, "item", numbers, err);
    }
    step->has_bitmap = true;
    hr_schema_node images = {.format = "+s", .n_buffers = 1, .n_children = 2, .is_images = true};
    HR_TRY(hr_schema_add(schema, request->name, images, err));
    hr_schema_node data = {.format = "+L", .n_buffers = 2, .n_children = 1};
    HR_TRY(hr_schema_add(schema, "data", data, err));
    HR_TRY(hr_schema_add(schema, "item", numbers, err));
    HR_TRY(hr_planner_add_fixed_lists(planner, "shape", 3, err));
    return hr_schema_add(schema, "item", hr_schema_node_of(HR_INT32), err);
}

static void free_scratch(void *scratch) {
    hr_image_scratch_free(scratch);
}

const hr_field_kind hr_image_kind = {
    .check = check,
    .applies = applies,
    .plan = plan_images,
    .plan_size = sizeof(hr_image_plan),
    .gather = gather,
    .scratch_size = sizeof(hr_image_scratch),
    .free_scratch = free_scratch,
};
