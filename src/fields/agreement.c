#include "fields/agreement.h"

#include "fields/categories.h"
#include "fields/table_source.h"

#include <inttypes.h>
#include <stdio.h>

typedef struct matcher {
    hr_named_source first;
    hr_named_source other;
    size_t *other_nodes;
} matcher;

typedef struct description {
    char text[200];
} description;

static const hr_schema_node *nodes_of(hr_named_source each) {
    return hr_schema_nodes(each.source->schema);
}

static const char *kind_of(const hr_schema_node *node) {
    if (node->is_images) return "images of any size";
    if (node->is_views) return "views of images";
    if (node->is_sparse) return "sparse rows";
    if (hr_schema_node_is_struct(node)) return node->is_as_stored ? "dicts" : "structs";
    if (node->is_map) return "maps of ";
    if (node->is_padded && !node->is_other_axis) return "padded lists of ";
    return node->type ? hr_types[node->type].name : "lists of ";
}

/* For example "lists of 3 x int64". */
static description describe(const hr_schema_node *node) {
    hr_bytes text = {0};
    for (bool is_list = true; is_list; node++) {
        is_list = !node->type && !node->is_sparse && !hr_schema_node_is_struct(node);
        if (is_list && node->n_buffers == 1)
            hr_bytes_print(&text, "%" PRId64 " x ", node->width);
        else
            hr_bytes_print(&text, "%s", kind_of(node));
        if (node->type && strcmp(node->format, hr_types[node->type].format) != 0)
            hr_bytes_print(&text, " (Arrow's '%s')", node->format);
    }
    description result;
    snprintf(result.text, sizeof result.text, "%s", hr_bytes_text(&text));
    hr_bytes_free(&text);
    return result;
}

static bool are_alike(const hr_schema_node *a, const hr_schema_node *b) {
    return strcmp(a->format, b->format) == 0 && a->type == b->type &&
           a->is_padded == b->is_padded && a->is_other_axis == b->is_other_axis &&
           a->is_sparse == b->is_sparse && a->is_images == b->is_images &&
           a->is_views == b->is_views && a->is_map == b->is_map &&
           a->is_as_stored == b->is_as_stored;
}

/* Returns the node of a struct's member, or 0.
 * guess: the node to try first, or 0. */
static size_t find_member(const hr_schema *schema, size_t node, const char *name, size_t guess) {
    const hr_schema_node *nodes = hr_schema_nodes(schema);
    if (guess && strcmp(nodes[guess].name, name) == 0) return guess;
    for (size_t i = 0, member = node + 1; i < nodes[node].n_children; i++) {
        if (strcmp(nodes[member].name, name) == 0) return member;
        member = hr_schema_after(schema, member);
    }
    return 0;
}

/* Fails for a member that the struct of `has` has, and that of `lacks` does not. */
static hr_status fail_lacking(hr_named_source has, size_t has_node, hr_named_source lacks,
                              size_t lacks_node, hr_error *err) {
    size_t member = has_node + 1;
    for (size_t i = 1; i < nodes_of(has)[has_node].n_children; i++) {
        if (!find_member(lacks.source->schema, lacks_node, nodes_of(has)[member].name, 0)) break;
        member = hr_schema_after(has.source->schema, member);
    }
    return hr_fail(err, HR_DATA,
                   "source '%.200s' has the %s '%.200s', and source '%.200s' does not; select the "
                   "same columns of each source, or add it to the other",
                   has.name, has_node ? "member" : "column", nodes_of(has)[member].name,
                   lacks.name);
}

static hr_status match_member(const matcher *self, size_t ours, size_t theirs, hr_error *err);

static hr_status match_members(const matcher *self, size_t ours, size_t theirs, hr_error *err) {
    const hr_schema *other = self->other.source->schema;
    const hr_schema_node *nodes = nodes_of(self->first);
    size_t count = nodes_of(self->other)[theirs].n_children;
    if (count > nodes[ours].n_children)
        return fail_lacking(self->other, theirs, self->first, ours, err);
    size_t member = ours + 1;
    for (size_t i = 0, beside = theirs + 1; i < nodes[ours].n_children; i++) {
        size_t found = find_member(other, theirs, nodes[member].name, i < count ? beside : 0);
        if (!found) return fail_lacking(self->first, ours, self->other, theirs, err);
        hr_status status = match_member(self, member, found, err);
        if (status != HR_OK)
            return hr_context(err, status, "%s '%.200s'", ours ? "member" : "column",
                              nodes[member].name);
        member = hr_schema_after(self->first.source->schema, member);
        if (i < count) beside = hr_schema_after(other, beside);
    }
    return HR_OK;
}

static hr_status match_member(const matcher *self, size_t ours, size_t theirs, hr_error *err) {
    const hr_schema_node *a = nodes_of(self->first) + ours;
    const hr_schema_node *b = nodes_of(self->other) + theirs;
    for (size_t i = 0; are_alike(a + i, b + i); i++) {
        self->other_nodes[ours + i] = theirs + i;
        if (hr_schema_node_is_struct(a + i)) return match_members(self, ours + i, theirs + i, err);
        if (a[i].type) return HR_OK;
    }
    return hr_fail(err, HR_DATA,
                   "source '%.200s' gives %s, and source '%.200s' gives %s; give it fields that "
                   "make the same type and shape",
                   self->first.name, describe(a).text, self->other.name, describe(b).text);
}

hr_status hr_match_nodes(hr_named_source first, hr_named_source other, size_t *other_nodes,
                         hr_error *err) {
    other_nodes[0] = 0;
    return match_members(&(matcher){first, other, other_nodes}, 0, 0, err);
}

static bool have_same_codes(const hr_vocabulary *ours, const hr_vocabulary *theirs) {
    for (const hr_word *word = NULL; (word = hr_vocabulary_next(ours, word));) {
        const int64_t *code = hr_vocabulary_find(theirs, (hr_value){word->data, word->size});
        if (!code || *code != word->code) return false;
    }
    return ours->count == theirs->count;
}

/* A step that has found categories which the other steps have not; or NULL. */
static const hr_step *find_other_categories(const hr_step *step, const hr_steps *other) {
    if (step->categories) {
        const hr_categories *theirs = hr_step_categories(&other->root, step->path);
        return theirs && have_same_codes(&step->categories->codes, &theirs->codes) ? NULL : step;
    }
    const hr_step *found = NULL;
    for (size_t i = 0; !found && i < step->n_children; i++)
        found = find_other_categories(&step->children[i], other);
    return found;
}

hr_status hr_match_categories(hr_named_source first, hr_named_source other, hr_error *err) {
    const hr_steps *ours = hr_source_steps(first.source);
    const hr_steps *theirs = hr_source_steps(other.source);
    const hr_step *step = find_other_categories(&ours->root, theirs);
    if (!step) step = find_other_categories(&theirs->root, ours);
    if (!step) return HR_OK;
    return hr_fail(err, HR_DATA,
                   "column '%.200s': source '%.200s' and source '%.200s' have different "
                   "categories; give its field the same categories in each",
                   step->path, first.name, other.name);
}
