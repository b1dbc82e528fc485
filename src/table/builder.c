#include "table/builder.h"

#include "base/refs.h"
#include "os/buffer_cache.h"

#include <stdlib.h>

/* An array's or a schema's children are followed by its dictionary, and then by their pointers.
 * A schema's format comes last. */

typedef struct array_parts {
    const void *buffers[3];
    hr_array children[];
} array_parts;

typedef struct shared_array {
    hr_refs refs;
    hr_array whole;
} shared_array;

static void release_array(hr_array *array) {
    array_parts *parts = array->private_data;
    for (int64_t i = 0; i <= array->n_children; i++)
        if (parts->children[i].release) parts->children[i].release(&parts->children[i]);
    for (int64_t i = 0; i < array->n_buffers; i++)
        hr_buffer_cache_return((void *)parts->buffers[i]);
    free(parts);
    array->release = NULL;
}

hr_status hr_array_make(hr_array *out, int64_t length, int n_buffers, size_t n_children,
                        hr_error *err) {
    *out = (hr_array){0};
    array_parts *parts =
        calloc(1, sizeof *parts + (n_children + 1) * (sizeof *out + sizeof(void *)));
    if (!parts) return hr_fail_memory(err, "an Arrow array");
    *out = (hr_array){
        .length = length,
        .n_buffers = n_buffers,
        .n_children = (int64_t)n_children,
        .buffers = parts->buffers,
        .children = (hr_array **)(parts->children + n_children + 1),
        .release = release_array,
        .private_data = parts,
    };
    for (size_t i = 0; i < n_children; i++) out->children[i] = &parts->children[i];
    return HR_OK;
}

void hr_array_give(hr_array *array, int buffer, void *memory) {
    free((void *)array->buffers[buffer]);
    array->buffers[buffer] = memory;
}

hr_array *hr_array_add_dictionary(hr_array *array) {
    return array->dictionary = &((array_parts *)array->private_data)->children[array->n_children];
}

static void release_share(hr_array *array) {
    shared_array *shared = array->private_data;
    array->release = NULL;
    if (!hr_refs_drop(&shared->refs)) return;
    shared->whole.release(&shared->whole);
    free(shared);
}

hr_status hr_array_share(hr_array *whole, hr_range elements, hr_array *part, hr_error *err) {
    if (whole->release != release_share) {
        shared_array *shared = malloc(sizeof *shared);
        if (!shared) return hr_fail_memory(err, "an Arrow array");
        *shared = (shared_array){.refs = 1, .whole = *whole};
        whole->release = release_share;
        whole->private_data = shared;
    }
    hr_refs_add(&((shared_array *)whole->private_data)->refs);
    *part = *whole;
    part->offset += elements.start;
    part->length = elements.count;
    if (part->null_count) part->null_count = -1;
    return HR_OK;
}

static void release_schema(struct ArrowSchema *schema) {
    struct ArrowSchema *children = schema->private_data;
    for (int64_t i = 0; i <= schema->n_children; i++)
        if (children[i].release) children[i].release(&children[i]);
    free(children);
    schema->release = NULL;
}

hr_status hr_arrow_schema_make(struct ArrowSchema *out, const char *format, const char *name,
                               size_t n_children, hr_error *err) {
    *out = (struct ArrowSchema){0};
    size_t size = (n_children + 1) * (sizeof *out + sizeof(void *));
    size_t format_size = strlen(format) + 1;
    struct ArrowSchema *children = calloc(1, size + format_size);
    if (!children) return hr_fail_memory(err, "an Arrow schema");
    *out = (struct ArrowSchema){
        .format = memcpy((char *)children + size, format, format_size),
        .name = name,
        .flags = ARROW_FLAG_NULLABLE,
        .n_children = (int64_t)n_children,
        .children = (struct ArrowSchema **)(children + n_children + 1),
        .release = release_schema,
        .private_data = children,
    };
    for (size_t i = 0; i < n_children; i++) out->children[i] = &children[i];
    return HR_OK;
}

struct ArrowSchema *hr_arrow_schema_add_dictionary(struct ArrowSchema *schema) {
    return schema->dictionary = (struct ArrowSchema *)schema->private_data + schema->n_children;
}
