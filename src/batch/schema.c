#include "batch/schema.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

hr_status hr_schema_new(hr_schema **out, hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a schema");
    **out = (hr_schema){.refs = 1};
    return HR_OK;
}

hr_status hr_schema_add(hr_schema *schema, const char *name, const char *format, int n_buffers,
                        size_t n_children, hr_error *err) {
    char *copy = strdup(name);
    hr_field *field = copy ? hr_bytes_extend(&schema->fields, sizeof *field) : NULL;
    if (!field) {
        free(copy);
        return hr_fail_memory(err, "a schema");
    }
    *field = (hr_field){.name = copy, .n_buffers = n_buffers, .n_children = n_children};
    snprintf(field->format, sizeof field->format, "%s", format);
    return HR_OK;
}

size_t hr_schema_after(const hr_schema *schema, size_t field) {
    for (size_t pending = 1; pending; pending--)
        pending += hr_schema_fields(schema)[field++].n_children;
    return field;
}

hr_schema *hr_schema_retain(hr_schema *schema) {
    if (schema) hr_refs_add(&schema->refs);
    return schema;
}

void hr_schema_release(hr_schema *schema) {
    if (!schema || !hr_refs_drop(&schema->refs)) return;
    for (size_t i = 0; i < hr_schema_size(schema); i++) free(hr_schema_fields(schema)[i].name);
    hr_bytes_free(&schema->fields);
    free(schema);
}
