#include "fields/steps.h"

#include "fields/categories.h"
#include "fields/columns.h"
#include "fields/convert.h"
#include "fields/field_options.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct planner {
    hr_steps *steps;
    hr_schema *schema;
    hr_columns columns;
    size_t n_stacked;
    bool keeps_nulls;
} planner;

/* What a column, or a member of a struct, hands down through its lists. */
typedef struct context {
    const char *name;
    const char *path;
    const hr_field_options *options;
    bool is_padded;     /* already, by an enclosing list */
    bool is_dictionary; /* these are its values */
} context;

static hr_status plan(planner *self, hr_step *step, context within, hr_error *err);

static bool is_as_stored(const context *within) {
    return within->options->flags & HR_FIELD_AS_STORED;
}

static hr_status add_field(planner *self, hr_step *step, const context *within, hr_field field,
                           hr_error *err) {
    step->field = hr_schema_size(self->schema);
    field.is_as_stored = is_as_stored(within);
    return hr_schema_add(self->schema, within->name, field, err);
}

static hr_status add_fixed_lists(planner *self, const char *name, int64_t width, hr_error *err) {
    char format[32];
    snprintf(format, sizeof format, "+w:%d", (int)width);
    hr_field lists = {.format = format, .n_buffers = 1, .n_children = 1, .width = width};
    return hr_schema_add(self->schema, name, lists, err);
}

static hr_status add_children(hr_step *step, size_t count, hr_error *err) {
    step->children = calloc(count + 1, sizeof *step->children);
    if (!step->children) return hr_fail_memory(err, "a table's fields");
    step->n_children = count;
    return HR_OK;
}

static hr_status plan_only_child(planner *self, hr_step *step, context within, hr_error *err) {
    HR_TRY(add_children(step, 1, err));
    step->children->from = step->from->children;
    return plan(self, step->children, within, err);
}

static hr_padding padding_of(const hr_field_options *options) {
    return (hr_padding){
        .on_left = options->flags & HR_FIELD_PAD_LEFT,
        .multiple_of = options->multiple_of ? options->multiple_of : 1,
        .max_length = options->max_length ? options->max_length : INT64_MAX,
    };
}

static void choose_fill(hr_step *step, const hr_field_options *options) {
    size_t size = hr_types[step->to].size;
    if (options->padding) memcpy(step->padding.value, options->padding, size);
    step->padding.value_size = size;
    double usual = step->action == HR_ENCODE ? -1 : NAN;
    if (options->fill) memcpy(step->fill, options->fill, size);
    step->fills_nan = options->fill;
    step->has_fill = options->fill || (!step->keeps_nulls && step->to != HR_BOOL &&
                                       hr_convert(step->fill, step->to, &usual, HR_FLOAT64, 1));
}

static hr_status plan_value(planner *self, hr_step *step, const context *within, hr_error *err) {
    const hr_field_options *options = within->options;
    const hr_arrow_type *from = step->from;
    bool encodes =
        (options->flags & HR_FIELD_CODES) ||
        (within->is_dictionary && !(options->flags & (HR_FIELD_DECODE | HR_FIELD_AS_STORED)));
    bool wants_numbers = options->type || options->fill || options->padding;
    if (options->padding && !within->is_padded)
        return hr_fail(err, HR_DATA, "it holds no lists, so it cannot be padded");
    if (!encodes && (options->category_offsets || options->unknown))
        return hr_fail(err, HR_DATA, "its categories and unknown need HR_FIELD_CODES");
    hr_type element =
        from->layout == HR_DECIMALS && is_as_stored(within) ? HR_BYTES : from->element;
    if (!encodes && hr_types[element].size == 0 && !(from->layout == HR_NULLS && wants_numbers)) {
        if (wants_numbers) return hr_fail(err, HR_DATA, "it holds no numbers; make codes of it");
        step->action = HR_COPY_BYTES;
        return add_field(self, step, within, hr_field_of(element), err);
    }
    step->action = encodes ? HR_ENCODE : HR_COPY_NUMBERS;
    step->to = encodes || from->layout == HR_NULLS ? HR_INT64 : from->element;
    if (options->type) step->to = options->type;
    step->guards_digits = from->layout == HR_DECIMALS && step->to == HR_FLOAT64 && !options->type;
    choose_fill(step, options);
    if (encodes) HR_TRY(hr_categories_take(step, options, err));
    hr_field field = hr_field_of(step->to);
    if (!encodes && !options->type && from->layout == HR_NUMBERS) field.format = from->format;
    return add_field(self, step, within, field, err);
}

static hr_status add_mask(planner *self, hr_step *step, const char *name, hr_error *err) {
    step->mask = hr_schema_size(self->schema);
    hr_field list = {.format = "+L", .n_buffers = 2, .n_children = 1, .is_padded = true};
    HR_TRY(hr_schema_add(self->schema, name, list, err));
    return hr_schema_add(self->schema, "item", hr_field_of(HR_BOOL), err);
}

static hr_status plan_lists(planner *self, hr_step *step, context within, hr_error *err) {
    const hr_field_options *options = within.options;
    bool pads = options->padding && !within.is_padded;
    bool is_fixed = step->from->layout == HR_FIXED_LISTS && !pads;
    if (within.is_padded && !is_fixed)
        return hr_fail(err, HR_DATA, "only its outermost lists can be padded, and these hold more");
    char format[32] = "+L";
    hr_field field = {.format = format, .n_buffers = 2, .n_children = 1, .is_padded = pads};
    field.is_map = strcmp(step->from->format, "+m") == 0;
    step->action = pads ? HR_PAD_LISTS : HR_GATHER_LISTS;
    step->padding = padding_of(options);
    if (is_fixed) {
        step->action = HR_GATHER_FIXED_LISTS;
        field.n_buffers = 1;
        field.width = step->from->width;
        snprintf(format, sizeof format, "+w:%d", (int)field.width);
    }
    HR_TRY(add_field(self, step, &within, field, err));
    within = (context){"item", within.path, options, options->padding, false};
    HR_TRY(plan_only_child(self, step, within, err));
    return pads && options->mask ? add_mask(self, step, options->mask, err) : HR_OK;
}

static bool holds_sparse_rows(const hr_arrow_type *type) {
    if (type->layout != HR_LISTS && type->layout != HR_LIST_VIEWS) return false;
    const hr_arrow_type *pair = type->children;
    return pair->layout == HR_STRUCTS && pair->n_children == 2 &&
           pair->children[0].layout == HR_NUMBERS && pair->children[1].layout == HR_NUMBERS &&
           hr_types[pair->children[0].element].kind != 'f';
}

static hr_status plan_sparse(planner *self, hr_step *step, const context *within, hr_error *err) {
    const hr_field_options *options = within->options;
    if (!holds_sparse_rows(step->from))
        return hr_fail(err, HR_DATA,
                       "sparse rows are lists of an index and a value, and it is not");
    hr_sparse_rules *rules = &step->sparse;
    *rules = (hr_sparse_rules){options->width, options->type ? options->type : HR_FLOAT32,
                               options->normalize, options->flags & HR_FIELD_LOG1P};
    if (rules->type == HR_BOOL ||
        (hr_types[rules->type].kind != 'f' && (rules->total != 0 || rules->takes_log1p)))
        return hr_fail(err, HR_DATA, "these sparse rows cannot be %s", hr_types[rules->type].name);
    step->action = options->flags & HR_FIELD_SPARSE ? HR_GATHER_SPARSE : HR_DENSIFY;
    if (step->action == HR_DENSIFY) {
        step->field = hr_schema_size(self->schema);
        HR_TRY(add_fixed_lists(self, within->name, rules->width, err));
        return hr_schema_add(self->schema, "item", hr_field_of(rules->type), err);
    }
    hr_field rows = {.format = "+L", .n_buffers = 2, .n_children = 1, .is_sparse = true};
    HR_TRY(add_field(self, step, within, rows, err));
    hr_field pairs = {.format = "+s", .n_buffers = 1, .n_children = 2};
    HR_TRY(hr_schema_add(self->schema, "item", pairs, err));
    HR_TRY(hr_schema_add(self->schema, "index", hr_field_of(HR_INT32), err));
    return hr_schema_add(self->schema, "value", hr_field_of(rules->type), err);
}

static hr_status plan_images(planner *self, hr_step *step, const context *within, hr_error *err) {
    if (!hr_holds_images(step->from))
        return hr_fail(err, HR_DATA,
                       "images are bytes, paths, or structs of 'bytes' and 'path', and it holds "
                       "Arrow's format '%.40s'",
                       step->from->format);
    if (!(step->image = malloc(sizeof *step->image)))
        return hr_fail_memory(err, "a table's fields");
    hr_status status = hr_image_plan_init(step->image, within->options->image, err);
    if (status != HR_OK) return hr_context(err, status, "the field for '%.200s'", step->path);
    step->action = HR_DECODE_IMAGES;
    step->field = hr_schema_size(self->schema);
    self->steps->has_images = true;
    hr_field numbers = hr_field_of(step->image->options.type);
    if (hr_image_plan_is_even(step->image)) {
        for (int axis = 0; axis < 3; axis++)
            HR_TRY(
                add_fixed_lists(self, axis ? "item" : within->name, step->image->shape[axis], err));
        return hr_schema_add(self->schema, "item", numbers, err);
    }
    hr_field images = {.format = "+s", .n_buffers = 1, .n_children = 2, .is_images = true};
    HR_TRY(hr_schema_add(self->schema, within->name, images, err));
    hr_field data = {.format = "+L", .n_buffers = 2, .n_children = 1};
    HR_TRY(hr_schema_add(self->schema, "data", data, err));
    HR_TRY(hr_schema_add(self->schema, "item", numbers, err));
    HR_TRY(add_fixed_lists(self, "shape", 3, err));
    return hr_schema_add(self->schema, "item", hr_field_of(HR_INT32), err);
}

static hr_status plan_member(planner *self, hr_step *step, const context *parent, bool is_column,
                             hr_error *err) {
    const char *name = step->from->name;
    size_t size = strlen(parent->path) + strlen(name) + 2;
    char *path = malloc(size);
    if (!path) return hr_fail_memory(err, "a table's fields");
    snprintf(path, size, "%s%s%s", parent->path, is_column ? "" : ".", name);
    const hr_field_options *options =
        is_as_stored(parent) ? parent->options : hr_columns_use(&self->columns, path);
    hr_status status = plan(self, step, (context){name, path, options, false, false}, err);
    free(path);
    return status;
}

static hr_status plan_stack(planner *self, hr_step *step, const hr_field_options *options,
                            hr_error *err) {
    if ((self->n_stacked += options->stack->n_columns) > HR_MAX_STACKED)
        return hr_fail(err, HR_INVALID, "the stacks have over %d columns", HR_MAX_STACKED);
    step->action = HR_STACK;
    step->number = self->steps->count++;
    step->to = options->type ? options->type : HR_FLOAT32;
    HR_TRY(add_children(step, options->stack->n_columns, err));
    for (size_t i = 0; i < step->n_children; i++) {
        hr_step *column = &step->children[i];
        HR_TRY(hr_columns_find(&self->columns, options->stack->columns[i], &column->member, err));
        const hr_arrow_type *from = column->from = &step->from->children[column->member];
        if (from->layout != HR_NUMBERS && from->layout != HR_BITS && from->layout != HR_DECIMALS &&
            from->layout != HR_NULLS)
            return hr_fail(err, HR_DATA, "it cannot stack '%.200s', which holds no plain numbers",
                           from->name);
        if (!(column->path = strdup(from->name))) return hr_fail_memory(err, "a table's fields");
        column->action = HR_COPY_NUMBERS;
        column->to = step->to;
        choose_fill(column, options);
    }
    step->field = hr_schema_size(self->schema);
    HR_TRY(add_fixed_lists(self, options->path, (int64_t)step->n_children, err));
    return hr_schema_add(self->schema, "item", hr_field_of(step->to), err);
}

static hr_status plan_struct(planner *self, hr_step *step, const context *within, hr_error *err) {
    if (hr_field_options_have_values(within->options))
        return hr_fail(err, HR_DATA, "it holds structs; give the field to their members");
    step->action = HR_GATHER_STRUCTS;
    HR_TRY(add_field(self, step, within, (hr_field){.format = "+s", .n_buffers = 1}, err));
    bool is_root = step->number == 0;
    HR_TRY(add_children(step, is_root ? self->columns.n_chosen : step->from->n_children, err));
    for (size_t i = 0; i < step->n_children; i++) {
        hr_batch_column chosen = is_root ? self->columns.chosen[i] : (hr_batch_column){.member = i};
        hr_step *child = &step->children[i];
        child->member = chosen.member;
        child->from = chosen.stack ? step->from : &step->from->children[chosen.member];
        size_t first = hr_schema_size(self->schema);
        hr_status status = chosen.stack ? plan_stack(self, child, chosen.stack, err)
                                        : plan_member(self, child, within, is_root, err);
        if (status == HR_DATA)
            hr_error_prefix(err, "%s '%.200s'", is_root ? "column" : "member",
                            chosen.stack ? chosen.stack->path : child->from->name);
        HR_TRY(status);
        hr_field *field = (hr_field *)self->schema->fields.data + step->field;
        for (; first < hr_schema_size(self->schema); first = hr_schema_after(self->schema, first))
            field->n_children++; /* a mask makes it two */
    }
    return HR_OK;
}

static const char *name_of_other(const char *format) {
    if (strncmp(format, "+u", 2) == 0) return "unions";
    if (strncmp(format, "ti", 2) == 0) return "intervals";
    if (strcmp(format, "+r") == 0) return "run-end encoded values";
    return format[0] == '+' ? "values that are nested over 64 deep" : "values of an unknown type";
}

static hr_status plan(planner *self, hr_step *step, context within, hr_error *err) {
    step->number = self->steps->count++;
    step->keeps_nulls = self->keeps_nulls || is_as_stored(&within);
    step->path = strdup(within.path);
    if (!step->path) return hr_fail_memory(err, "a table's fields");
    if (within.options->width) return plan_sparse(self, step, &within, err);
    switch (step->from->layout) {
    case HR_OTHER_LAYOUT:
        return hr_fail(err, HR_DATA,
                       "it holds %s (Arrow format '%.40s'), which cannot be batched; select the "
                       "other columns, or convert it first",
                       name_of_other(step->from->format), step->from->format);
    case HR_DICTIONARY:
        step->action = HR_LOOK_UP;
        within.is_dictionary = true;
        return plan_only_child(self, step, within, err);
    case HR_LISTS:
    case HR_LIST_VIEWS:
    case HR_FIXED_LISTS: return plan_lists(self, step, within, err);
    default: break;
    }
    if (within.options->image) return plan_images(self, step, &within, err);
    return step->from->layout == HR_STRUCTS ? plan_struct(self, step, &within, err)
                                            : plan_value(self, step, &within, err);
}

hr_status hr_steps_plan(hr_steps *steps, const hr_table *table, const hr_table_options *options,
                        hr_schema *schema, hr_error *err) {
    *steps = (hr_steps){.root.from = &table->type};
    planner self = {steps, schema, .keeps_nulls = options->flags & HR_TABLE_KEEP_NULLS};
    context root = {"", "", &(hr_field_options){0}, false, false};
    hr_status status = hr_columns_choose(&self.columns, &table->type, options, err);
    if (status == HR_OK) status = plan(&self, &steps->root, root, err);
    if (status == HR_OK) status = hr_columns_check_used(&self.columns, err);
    if (status == HR_OK) status = hr_schema_finish(schema, err);
    hr_columns_free(&self.columns);
    return status == HR_OK ? hr_categories_collect(&steps->root, table, err) : status;
}

static void free_step(hr_step *step) {
    for (size_t i = 0; i < step->n_children; i++) free_step(&step->children[i]);
    free(step->children);
    free(step->path);
    free(step->image);
    hr_vocabulary_free(&step->vocabulary);
}

void hr_steps_free(hr_steps *steps) {
    free_step(&steps->root);
    *steps = (hr_steps){0};
}
