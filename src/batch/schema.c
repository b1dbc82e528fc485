#include "batch/schema.h"

#include <stdlib.h>
#include <string.h>

hr_status hr_schema_new(hr_schema **out, hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a schema");
    **out = (hr_schema){.refs = 1};
    return HR_OK;
}

static void free_field(const hr_field *field) {
    free((char *)field->name);
    free((char *)field->format);
}

hr_status hr_schema_add(hr_schema *schema, const char *name, hr_field field, hr_error *err) {
    field.name = strdup(name);
    field.format = strdup(field.format);
    if (field.name && field.format &&
        hr_bytes_append(&schema->fields, &field, sizeof field, NULL) == HR_OK)
        return HR_OK;
    free_field(&field);
    return hr_fail_memory(err, "a schema");
}

size_t hr_schema_after(const hr_schema *schema, size_t field) {
    for (size_t pending = 1; pending; pending--)
        pending += hr_schema_fields(schema)[field++].n_children;
    return field;
}

hr_status hr_schema_finish(hr_schema *schema, hr_error *err) {
    for (size_t field = 1; field < hr_schema_size(schema); field = hr_schema_after(schema, field))
        HR_TRY(hr_bytes_append(&schema->columns, &field, sizeof field, err));
    return HR_OK;
}

size_t hr_schema_find_column(const hr_schema *schema, const char *name) {
    const size_t *columns = (const size_t *)schema->columns.data;
    for (size_t i = 0; name && i < schema->columns.size / sizeof *columns; i++)
        if (strcmp(hr_schema_fields(schema)[columns[i]].name, name) == 0) return i;
    return HR_NO_COLUMN;
}

hr_schema *hr_schema_retain(hr_schema *schema) {
    if (schema) hr_refs_add(&schema->refs);
    return schema;
}

void hr_schema_release(hr_schema *schema) {
    if (!schema || !hr_refs_drop(&schema->refs)) return;
    for (size_t i = 0; i < hr_schema_size(schema); i++) free_field(&hr_schema_fields(schema)[i]);
    hr_bytes_free(&schema->fields);
    hr_bytes_free(&schema->columns);
    free(schema);
}
