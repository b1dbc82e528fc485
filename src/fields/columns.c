#include "fields/columns.h"

#include "base/options.h"
#include "fields/field_options.h"

#include <stdlib.h>

/* What the stacks mean for one of the table's columns. */
typedef struct stacking {
    bool is_stacked;
    size_t first_stack; /* 1 + the choice of the first stack that begins with it; or 0 */
} stacking;

static hr_value value_of(const char *text) {
    return text ? (hr_value){text, strlen(text)} : (hr_value){"", 0};
}

/* The number of the choice that has the path, or NULL. */
static const int64_t *choice_for(const hr_columns *self, const char *path) {
    return hr_vocabulary_find(&self->paths, value_of(path));
}

static bool is_stack(const hr_columns *self, const int64_t *number) {
    return number && self->choices[*number].options.stack;
}

hr_status hr_columns_find(const hr_columns *columns, const char *name, size_t *member,
                          hr_error *err) {
    const int64_t *found = hr_vocabulary_find(&columns->names, value_of(name));
    if (!found)
        return hr_fail(err, HR_INVALID, "the table has no column '%.200s'", value_of(name).data);
    *member = (size_t)*found;
    return HR_OK;
}

const hr_field_options *hr_columns_use(hr_columns *columns, const char *path) {
    static const hr_field_options none;
    const int64_t *number = choice_for(columns, path);
    if (!number || is_stack(columns, number)) return &none;
    hr_choice *choice = &columns->choices[*number];
    choice->is_used = true;
    return &choice->options;
}

static void add_stack(hr_columns *self, size_t number) {
    hr_choice *choice = &self->choices[number];
    self->chosen[self->n_chosen++] = (hr_batch_column){.stack = &choice->options};
    choice->is_used = true;
}

static hr_status choose_named(hr_columns *self, const hr_table_options *options, hr_error *err) {
    for (size_t i = 0; i < options->n_columns; i++) {
        const int64_t *number = choice_for(self, options->columns[i]);
        if (is_stack(self, number))
            add_stack(self, (size_t)*number);
        else
            HR_TRY(hr_columns_find(self, options->columns[i],
                                   &self->chosen[self->n_chosen++].member, err));
    }
    return HR_OK;
}

/* later: for each stack, as first_stack, the next that begins with the same column. */
static hr_status place_stacks(const hr_columns *self, stacking *table, size_t *later,
                              hr_error *err) {
    for (size_t i = self->n_choices; i--;) {
        const hr_field_options *field = &self->choices[i].options;
        size_t member = 0;
        if (!field->stack || (size_t)*choice_for(self, field->path) != i) continue;
        for (size_t k = field->stack->n_columns; k--;) {
            HR_TRY(hr_columns_find(self, field->stack->columns[k], &member, err));
            table[member].is_stacked = true;
        }
        if (hr_vocabulary_find(&self->names, value_of(field->path))) continue;
        later[i] = table[member].first_stack;
        table[member].first_stack = i + 1;
    }
    return HR_OK;
}

static hr_status choose_all(hr_columns *self, const hr_arrow_type *type, hr_error *err) {
    stacking *table = calloc(type->n_children + 1, sizeof *table);
    size_t *later = calloc(self->n_choices + 1, sizeof *later);
    hr_status status = table && later ? place_stacks(self, table, later, err)
                                      : hr_fail_memory(err, "a table's fields");
    for (size_t i = 0; status == HR_OK && i < type->n_children; i++) {
        for (size_t stack = table[i].first_stack; stack; stack = later[stack - 1])
            add_stack(self, stack - 1);
        const int64_t *own = choice_for(self, type->children[i].name);
        if (is_stack(self, own))
            add_stack(self, (size_t)*own);
        else if (own || !table[i].is_stacked)
            self->chosen[self->n_chosen++].member = i;
    }
    free(later);
    free(table);
    return status;
}

hr_status hr_columns_choose(hr_columns *columns, const hr_arrow_type *table,
                            const hr_table_options *options, hr_error *err) {
    *columns = (hr_columns){0};
    HR_TRY(hr_check_range("n_fields", (int64_t)options->n_fields, 0,
                          options->fields ? HR_MAX_FIELDS : 0, err));
    HR_TRY(hr_check_range("n_columns", (int64_t)options->n_columns, 0,
                          options->columns ? HR_MAX_FIELDS : 0, err));
    size_t most = options->columns ? options->n_columns : table->n_children + options->n_fields;
    columns->choices = calloc(options->n_fields + 1, sizeof *columns->choices);
    columns->chosen = calloc(most + 1, sizeof *columns->chosen);
    if (!columns->choices || !columns->chosen) return hr_fail_memory(err, "a table's fields");
    columns->n_choices = options->n_fields;
    for (size_t i = 0; i < columns->n_choices; i++) {
        hr_choice *choice = &columns->choices[i];
        hr_status status =
            hr_field_options_read(&choice->options, &choice->stack, options->fields[i], err);
        if (status != HR_OK) return hr_context(err, status, "fields[%zu]", i);
        HR_TRY(hr_vocabulary_add(&columns->paths, value_of(choice->options.path), (int64_t)i, err));
    }
    for (size_t i = 0; i < table->n_children; i++)
        HR_TRY(
            hr_vocabulary_add(&columns->names, value_of(table->children[i].name), (int64_t)i, err));
    return options->columns ? choose_named(columns, options, err) : choose_all(columns, table, err);
}

hr_status hr_columns_check_used(const hr_columns *columns, hr_error *err) {
    for (size_t i = 0; i < columns->n_choices; i++)
        if (!columns->choices[i].is_used)
            return hr_fail(err, HR_INVALID, "no column is left for the field '%.200s'",
                           columns->choices[i].options.path);
    return HR_OK;
}

void hr_columns_free(hr_columns *columns) {
    free(columns->choices);
    free(columns->chosen);
    hr_vocabulary_free(&columns->paths);
    hr_vocabulary_free(&columns->names);
    *columns = (hr_columns){0};
}
