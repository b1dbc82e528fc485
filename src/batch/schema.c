#include "batch/schema.h"

#include <stdlib.h>
#include <string.h>

hr_status hr_schema_new(hr_schema **out, hr_error *err) {
    *out = malloc(sizeof **out);
    if (!*out) return hr_fail_memory(err, "a schema");
    **out = (hr_schema){.refs = 1};
    return HR_OK;
}

static void free_node(const hr_schema_node *node) {
    free((char *)node->name);
    free((char *)node->format);
}

hr_status hr_schema_add(hr_schema *schema, const char *name, hr_schema_node node, hr_error *err) {
    node.name = strdup(name);
    node.format = strdup(node.format);
    if (node.name && node.format &&
        hr_bytes_append(&schema->nodes, &node, sizeof node, NULL) == HR_OK)
        return HR_OK;
    free_node(&node);
    return hr_fail_memory(err, "a schema");
}

size_t hr_schema_after(const hr_schema *schema, size_t node) {
    for (size_t pending = 1; pending; pending--)
        pending += hr_schema_nodes(schema)[node++].n_children;
    return node;
}

hr_status hr_schema_finish(hr_schema *schema, hr_error *err) {
    for (size_t node = 1; node < hr_schema_size(schema); node = hr_schema_after(schema, node))
        HR_TRY(hr_bytes_append(&schema->columns, &node, sizeof node, err));
    return HR_OK;
}

size_t hr_schema_find_column(const hr_schema *schema, const char *name) {
    const size_t *columns = (const size_t *)schema->columns.data;
    for (size_t i = 0; name && i < schema->columns.size / sizeof *columns; i++)
        if (strcmp(hr_schema_nodes(schema)[columns[i]].name, name) == 0) return i;
    return HR_NO_COLUMN;
}

hr_schema *hr_schema_retain(hr_schema *schema) {
    if (schema) hr_refs_add(&schema->refs);
    return schema;
}

void hr_schema_release(hr_schema *schema) {
    if (!schema || !hr_refs_drop(&schema->refs)) return;
    for (size_t i = 0; i < hr_schema_size(schema); i++) free_node(&hr_schema_nodes(schema)[i]);
    hr_bytes_free(&schema->nodes);
    hr_bytes_free(&schema->columns);
    free(schema);
}
